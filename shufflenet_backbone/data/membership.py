"""Which images make up a split: those that a word in their paths puts there, or else those that a list does."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..errors import FileError
from .folders import read_lines
from .pairing import ImageFinder
from .problems import Problems, quoted
from .split_names import choose_split, is_split_name, split_of
from .tree import Tree, by_folder, name_of, stem_of


class Members(NamedTuple):
    """A split's images."""

    images: list[str]
    unsplit: bool  # there is no validation split
    listed: bool = False  # by name, so that other files are left out on purpose


def members(
    tree: Tree, named: Mapping[str, str | None], split: str, problems: Problems, lists_in: str = "main"
) -> Members:
    """Of the ``named`` images, each with the split that its path or its label's path gives, if any.

    Pascal VOC has a folder of lists for each task, of which ``lists_in`` names the one to prefer.
    """
    if any(named.values()):
        chosen, unsplit = choose_split(((word, image) for image, word in named.items()), split)
        strays = [image for image, word in named.items() if not word]
        if split == "train" and strays and strays[0] not in chosen:
            problems.note(strays[0], f"is in no split, like {len(strays):,} files in all, so it is left out")
        return Members(chosen, unsplit)
    finder = ImageFinder(tree, list(named))
    if not (lists := _lists(tree, finder, lists_in)):
        return Members([] if split == "test" else list(named), split != "test")
    chosen_lists, unsplit = choose_split(((split_of(stem_of(file)), file) for file in lists), split)
    if not chosen_lists and (split == "train" or unsplit):
        elsewhere = set(listed_images(finder, lists, Problems()))
        return Members([image for image in named if image not in elsewhere], unsplit)
    return Members(listed_images(finder, chosen_lists, problems), unsplit, listed=True)


def listed_images(finder: ImageFinder, lists: Sequence[str], problems: Problems) -> list[str]:
    """Those that the lines name, once each."""
    images = []
    for file in lists:
        for number, line in read_lines(Path(file)):
            if image := _named_by(finder, line, file):
                images.append(image)
            else:
                problems.refuse(file, f"line {number} names {quoted(line)}, which is not among the labelled images")
    return list(dict.fromkeys(images))


def _named_by(finder: ImageFinder, line: str, file: str) -> str | None:
    """A line may go on to a mask or a class."""
    first = line.replace(",", " ").split()[:1]
    names = (*first, line) if "." in "".join(first)[-5:] else (line, *first)
    return next(filter(None, (finder.find(name, file) for name in names)), None)


def _lists(tree: Tree, finder: ImageFinder, preferred: str) -> list[str]:
    def names_images(file: str) -> bool:
        with suppress(FileError):
            return any(_named_by(finder, line, file) for _, line in read_lines(Path(file))[:20])
        return False

    candidates = by_folder(file for file in tree.with_suffix(".txt") if is_split_name(stem_of(file)))
    folders = [folder for folder, files in candidates.items() if any(map(names_images, files))]
    folders = [folder for folder in folders if name_of(folder).lower() == preferred] or tree.nearest(folders)
    if len({name_of(folder) for folder in folders}) > 1:  # two years of VOC have folders of one name, and add up
        raise tree.two_readings(folders[0], folders[1], "list the splits")
    return [file for folder in folders for file in candidates[folder]]
