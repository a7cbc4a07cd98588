"""An image belongs to the split that a word in its path names, or else to the split whose list names the image."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import FileError
from .folders import read_lines
from .pairing import ImageFinder
from .problems import Problems, quoted
from .split_names import choose_split, is_split_name, split_of
from .tree import Tree, by_folder, name_of, stem_of

_SAMPLED_LINES = 20  # of a text file, to learn whether it lists images


class Members(NamedTuple):
    """These are the images of one split."""

    images: list[str]
    unsplit: bool  # there is no validation split
    listed: bool = False  # a list names them, so other files are left out on purpose


def members(
    tree: Tree, named: Mapping[str, str | None], split: str, problems: Problems, lists_in: str = "main"
) -> Members:
    """Return the images that make up a split.

    Args:
        tree: The data set's files.
        named: Every labelled image, with the split that its path or its label's path names, if any.
        split: ``"train"``, ``"val"`` or ``"test"``.
        problems: Where to report images that are in no split, and lines that name no image.
        lists_in: The folder of lists to prefer. Pascal VOC has one for each task.
    """
    if any(named.values()):
        return _members_by_path(named, split, problems)
    finder = ImageFinder(tree, list(named))
    lists = _split_lists(tree, finder, lists_in)
    if not lists:
        if split == "test":
            return Members([], unsplit=False)
        return Members(list(named), unsplit=True)
    chosen_lists, unsplit = choose_split({file: split_of(stem_of(file)) for file in lists}, split)
    if not chosen_lists and (split == "train" or unsplit):
        # Only the other splits are listed, so all the rest is for training.
        in_other_splits = set(listed_images(finder, lists, Problems()))
        return Members([image for image in named if image not in in_other_splits], unsplit)
    return Members(listed_images(finder, chosen_lists, problems), unsplit, listed=True)


def _members_by_path(named: Mapping[str, str | None], split: str, problems: Problems) -> Members:
    images, unsplit = choose_split(named, split)
    strays = [image for image, its_split in named.items() if not its_split]
    if split == "train" and strays and strays[0] not in images:
        problems.note(strays[0], f"is in no split, like {len(strays):,} files in all, so it is left out")
    return Members(images, unsplit)


def listed_images(finder: ImageFinder, lists: Sequence[str], problems: Problems) -> list[str]:
    """Return the images that some lists name, once each.

    Args:
        finder: Finds an image by its name.
        lists: Text files with an image on each line.
        problems: Where to report a line that names no image.
    """
    images = []
    for file in lists:
        for number, line in read_lines(Path(file)):
            image = _image_named_by(finder, line, file)
            if image:
                images.append(image)
            else:
                problems.refuse(file, f"line {number} names {quoted(line)}, which is not among the labelled images")
    return list(dict.fromkeys(images))


def _image_named_by(finder: ImageFinder, line: str, file: str) -> str | None:
    """Return the image that a line names. The name may have spaces, or the line may go on to a mask or a class."""
    fields = line.replace(",", " ").split()
    if not fields:
        names = [line]
    elif "." in fields[0][-5:]:  # the first field has a suffix, so it is likely the whole name
        names = [fields[0], line]
    else:
        names = [line, fields[0]]
    for name in names:
        image = finder.find(name, file)
        if image:
            return image
    return None


def _split_lists(tree: Tree, finder: ImageFinder, preferred_folder: str) -> list[str]:
    """Return the text files, such as ``train.txt``, that list each split's images."""

    def names_images(file: str) -> bool:
        try:
            first_lines = read_lines(Path(file))[:_SAMPLED_LINES]
            return any(_image_named_by(finder, line, file) for _, line in first_lines)
        except FileError:
            return False

    candidates = by_folder(file for file in tree.with_suffix(".txt") if is_split_name(stem_of(file)))
    folders = [folder for folder, files in candidates.items() if any(map(names_images, files))]
    preferred = [folder for folder in folders if name_of(folder).lower() == preferred_folder]
    folders = preferred or tree.nearest(folders)
    if len({name_of(folder) for folder in folders}) > 1:  # two years of VOC have folders of one name, and add up
        raise tree.two_readings(folders[0], folders[1], "list the splits")
    return [file for folder in folders for file in candidates[folder]]
