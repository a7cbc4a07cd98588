"""Which split a file is in, by a word in its path."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import TypeVar

TRAIN_AND_VAL = "trainval"
_SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    TRAIN_AND_VAL: TRAIN_AND_VAL,
}
_FILLER = re.compile(r"(?:(?:data)?set|data|images?|imgs?|labels?|masks?|annot(?:ation)?s?|list)$")

Item = TypeVar("Item")


def _parse(name: str) -> tuple[str | None, tuple[str, ...]]:
    """The split of the last word that names one, and the other words that say anything."""
    words = [bare for word in re.findall(r"[a-z]+", name.lower()) if (bare := _FILLER.sub("", word))]
    for at in reversed(range(len(words))):
        if words[at] in _SPLIT_OF_WORD:
            return _SPLIT_OF_WORD[words[at]], (*words[:at], *words[at + 1 :])
    return None, tuple(words)


def split_of(name: str) -> str | None:
    """The split that a name mentions: ``instances_val2017.json`` and ``ValImages`` give "val"."""
    return _parse(name)[0]


def is_split_name(name: str) -> bool:
    """Whether the name is a split's and nothing more, unlike the class "bullet train"."""
    split, others = _parse(name)
    return bool(split and not others)


class SplitNames:
    """For the folders of one data set. ``seg_train`` names a split beside ``seg_test``; ``test tubes`` never does."""

    def __init__(self, root: str, folders: Collection[str]) -> None:
        paths = {folder: folder[len(root) + 1 :].split("/") for folder in folders}
        parsed = {name: _parse(name) for names in paths.values() for name in names}
        rivals = defaultdict(set)
        for split, others in parsed.values():
            rivals[others].add(split)
        named = {
            name: split for name, (split, others) in parsed.items() if not others or len(rivals[others] - {None}) > 1
        }
        self._by_folder = {
            folder: next(filter(None, map(named.get, reversed(names))), None) for folder, names in paths.items()
        }
        self._wrappers = {
            root,
            *(folder for folder in folders if all(f"{other}/".startswith(f"{folder}/") for other in folders)),
        }

    def of_file(self, file: str) -> str | None:
        """By its folders, the innermost first."""
        return self._by_folder.get(file.rpartition("/")[0])

    def of_collection(self, file: str) -> str | None:
        """For a file that labels many images, where a mention in its own name or its folder's is enough."""
        folder, _, name = file.rpartition("/")
        mentioned = None if folder in self._wrappers else split_of(folder.rpartition("/")[2])
        return split_of(name) or self.of_file(file) or mentioned


def choose_split(candidates: Iterable[tuple[str | None, Item]], split: str) -> tuple[list[Item], bool]:
    """Of things and the splits that they are named for, those to read; and whether there is no validation split.

    The training split then serves for both. Failing one, those named for no split do; a test split never does.
    """
    groups = defaultdict(list)
    for name, item in candidates:
        groups[name].append(item)
    unsplit = not groups["val"] and split != "test"
    if split != "train" and not unsplit:
        return groups[split], False
    if groups.keys() <= {"train", "val", None} and unsplit and len(groups[None]) > len(groups["train"]) > 1:
        return groups[None] + groups["train"], True  # a folder of trains, among buses and cars
    return groups["train"] or groups[TRAIN_AND_VAL] or groups[None], unsplit
