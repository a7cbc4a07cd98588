"""A word in a file's path, such as "train" or "valid", says which split the file is in."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

TRAIN_AND_VAL = "trainval"
_SPLIT_OF_WORD = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
    TRAIN_AND_VAL: TRAIN_AND_VAL,
}
# These endings say nothing about a split: "trainset" and "ValImages" are just "train" and "val".
_FILLER = re.compile(r"(?:(?:data)?set|data|images?|imgs?|labels?|masks?|annot(?:ation)?s?|list)$")


class _ParsedName(NamedTuple):
    """This is what the name of a file or a folder says."""

    split: str | None  # of its last word that names one
    other_words: tuple[str, ...]  # without fillers


def _parse(name: str) -> _ParsedName:
    bare_words = [_FILLER.sub("", word) for word in re.findall(r"[a-z]+", name.lower())]
    words = [word for word in bare_words if word]
    for index in reversed(range(len(words))):
        if words[index] in _SPLIT_OF_WORD:
            split_word = words.pop(index)
            return _ParsedName(_SPLIT_OF_WORD[split_word], tuple(words))
    return _ParsedName(None, tuple(words))


def split_of(name: str) -> str | None:
    """Return the split that ``name`` mentions: ``instances_val2017.json`` and ``ValImages`` give "val"."""
    return _parse(name).split


def is_split_name(name: str) -> bool:
    """Return whether ``name`` is a split's and nothing more, unlike the class "bullet train"."""
    split, other_words = _parse(name)
    return split is not None and not other_words


class SplitNames:
    """This knows the split of each folder of one data set.

    A name with other words names a split only if it has a counterpart. So ``seg_train`` does beside ``seg_test``, and
    ``test tubes`` never does.

    Args:
        root: The data set's folder.
        folders: The folders at or under it that hold files.
    """

    def __init__(self, root: str, folders: Collection[str]) -> None:
        names_along = {folder: folder[len(root) + 1 :].split("/") for folder in folders}
        split_by_name = _splits_named({name for names in names_along.values() for name in names})
        self._by_folder: dict[str, str] = {}
        for folder, names in names_along.items():
            for name in names:  # the innermost wins
                if name in split_by_name:
                    self._by_folder[folder] = split_by_name[name]
        # The name of a folder that holds everything cannot tell one file from another.
        self._wrappers = {root}
        for folder in folders:
            if all(f"{other}/".startswith(f"{folder}/") for other in folders):
                self._wrappers.add(folder)

    def of_file(self, file: str) -> str | None:
        """Return the split that the folders of ``file`` name, the innermost first."""
        return self._by_folder.get(file.rpartition("/")[0])

    def of_collection(self, file: str) -> str | None:
        """Return the split of a ``file`` that labels many images. A mention in its name or its folder's is enough."""
        folder, _, name = file.rpartition("/")
        split = split_of(name) or self.of_file(file)
        if split or folder in self._wrappers:
            return split
        return split_of(folder.rpartition("/")[2])


def _splits_named(folder_names: Collection[str]) -> dict[str, str]:
    """Return the split of each name that is a split's alone, or that has a counterpart for another split."""
    parsed = {name: _parse(name) for name in folder_names}
    splits_by_other_words = defaultdict(set)
    for split, other_words in parsed.values():
        if split:
            splits_by_other_words[other_words].add(split)
    split_by_name = {}
    for name, (split, other_words) in parsed.items():
        if split and (not other_words or len(splits_by_other_words[other_words]) > 1):
            split_by_name[name] = split
    return split_by_name


def choose_split(candidates: Mapping[str, str | None], split: str) -> tuple[list[str], bool]:
    """Return the candidates to read for a split, and whether there is no validation split.

    If there is none, the training split serves for both. If there is no training split, the candidates that are named
    for no split serve as one. A test split never does.

    Args:
        candidates: Images, files or folders, each with the split that it is named for, if any.
        split: ``"train"``, ``"val"`` or ``"test"``.
    """
    by_split = defaultdict(list)
    for candidate, its_split in candidates.items():
        by_split[its_split].append(candidate)
    if split == "test":
        return by_split["test"], False
    unsplit = not by_split["val"]
    if split != "train" and not unsplit:
        return by_split[split], False

    has_other_splits = not by_split.keys() <= {"train", "val", None}
    training = by_split["train"]
    unnamed = by_split[None]
    if unsplit and not has_other_splits and len(unnamed) > len(training) > 1:
        return unnamed + training, True  # "train" is a folder of trains, among buses and cars
    return training or by_split[TRAIN_AND_VAL] or unnamed, unsplit
