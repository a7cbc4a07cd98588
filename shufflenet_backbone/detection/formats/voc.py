"""Pascal VOC: an XML file for each image."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from shufflenet_runtime.images import SUFFIXES

from ...data.folders import (
    by_stem,
    choose_split,
    class_name,
    clean_name,
    files_in,
    files_under,
    is_split_name,
    read_bytes,
    read_lines,
    split_folder,
    split_of,
    subfolder,
)
from ...data.problems import Problems, quoted
from ...errors import FileError
from ..box_checks import CORNERS
from .annotations import BOX, UNKNOWN_AREA, Annotations, recorded_size

MAX_BYTES = 16 << 20  # for one image
Object = tuple[str, list[float], bool]


def read(root: Path, split: str, problems: Problems) -> Annotations | None:
    """Read the split's XML files under ``root``, or return None if it has no such split in this format."""
    folder, unsplit = split_folder(root, split)
    if folder is None and split_folder(root, "train")[0] == root:  # a test split may be further in
        folder = root
    if folder is None or not any(files_under(folder, [".xml"])):
        return None
    image_folder = subfolder(folder, ["jpegimages", "images"]) or folder
    label_folder = subfolder(folder, ["annotations", "labels"]) or folder
    if folder == root:  # the splits may be inside those two
        inner_images, unsplit = split_folder(image_folder, split)
        if inner_images is None and not _split_lists(root):
            return None
        image_folder, label_folder = inner_images or image_folder, split_folder(label_folder, split)[0] or label_folder
    images, labels = by_stem(image_folder), by_stem(label_folder, [".xml"])
    # One folder of labels may serve the image folders of all splits.
    shared_labels = not unsplit and split_of(image_folder.name) and not split_of(label_folder.name)
    stems = sorted(images.keys() if shared_labels else images.keys() | labels.keys())
    if lists := _split_lists(folder):
        listing, unsplit = choose_split(lists, split)
        if listing is None:
            return None
        stems = [_stem(line) for _, line in read_lines(listing)]

    paths: list[str] = []
    sizes, objects = [], []
    for stem in stems:
        with problems.refusing():
            if stem not in images:
                raise FileError(image_folder / f"{stem}.*", "is missing")
            size, found = _parse(Path(labels[stem])) if stem in labels else ((0, 0), [])
            if stem not in labels:
                problems.note(images[stem], "has no XML file, so it teaches background")
            objects += [(len(paths), *each) for each in found]
            paths.append(images[stem])
            sizes.append(size)
    classes = sorted({name for _, name, _, _ in objects})
    label_of = {name: label for label, name in enumerate(classes)}
    rows = [(image, label_of[name], box, UNKNOWN_AREA, difficult) for image, name, box, difficult in objects]
    return Annotations(folder, classes, paths, sizes, np.array(rows, BOX), CORNERS, unsplit)


def _split_lists(root: Path) -> list[tuple[str | None, Path]]:
    folder = root / "ImageSets" / "Main"
    files = files_in(folder, ".txt") if folder.is_dir() else []
    # It also holds lists such as train_val.txt, for trains.
    named = [(split_of(file.stem), file) for file in files if is_split_name(file.stem)]
    if (folder / "trainval.txt").is_file() and all(name == "test" for name, _ in named):
        named.append(("train", folder / "trainval.txt"))
    return named


def _stem(line: str) -> str:
    path = Path(clean_name(line).replace("\\", "/"))
    return path.stem if path.suffix.lower() in SUFFIXES else path.as_posix()


def _parse(file: Path) -> tuple[tuple[int, int], list[Object]]:
    def number(element: ElementTree.Element, tag: str, default: str = "") -> float:
        text = (element.findtext(tag) or "").strip() or default
        try:
            return float(text)
        except ValueError:
            raise FileError(file, f"<{tag}> should be a number, not {quoted(text)}") from None

    content = read_bytes(file, MAX_BYTES)
    try:
        annotation = ElementTree.fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise FileError(file, f"is not valid XML: {error}") from None
    if annotation.tag != "annotation":
        raise FileError(file, f"is not Pascal VOC: it starts with <{annotation.tag[:100]}>, not <annotation>")
    objects = []
    for element in annotation.findall("object"):
        if not (name := class_name(element.findtext("name") or "")):
            raise FileError(file, "an <object> has no <name>")
        # Taken as written. VOC itself counts from 1, but the tools that write its format count from 0.
        box = [number(element, f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax")]
        objects.append((name, box, (element.findtext("difficult") or "").strip().lower() in ("1", "true")))
    return recorded_size(number(annotation, "size/width", "0"), number(annotation, "size/height", "0"), file), objects
