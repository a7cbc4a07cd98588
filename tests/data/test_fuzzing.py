"""Whatever a file holds, a reader gives data or a problem, with no traceback and in bounded time and memory."""

import random
import re
import resource
import shutil
import sys
from pathlib import Path

import pytest

from shufflenet_backbone.classification.dataset import ClassFolders
from shufflenet_backbone.detection.dataset import BoxData
from shufflenet_backbone.errors import InputError
from shufflenet_backbone.segmentation.dataset import MaskData
from tests.data.test_downloads import write_colour_masks, write_csv, write_cvat, write_labelme, write_polygons
from tests.detection.test_formats import write_coco, write_voc, write_yolo
from tests.segmentation.test_data import write as write_masks
from tests.support import ONE_THREAD, ROOT, photo, python, save_image, write

ALIASES = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 9)}]\n" for old, new in zip("abcdefghij", "bcdefghijk", strict=True)
)
ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
HOSTILE = [
    *(
        b"nan",
        b'"nan"',
        b"-inf",
        b"1e999",
        b"-1",
        b"9" * 5000,
        b"1e38",
        b"null",
        b"[a]",
        b"{a: b}",
        b"true",
        b'""',
        b"~",
    ),
    *(b"\0", b"\xff", b"\\ud800", b'"\\ud800"', b"../" * 900, b"a/" * 3000, b"x" * 5000, b"*a", b"\n", b"\xc2\xb2"),
    *(b"[" * 20_000, b'{"a":' * 20_000, b"<a>" * 20_000, b" " * 50_000),
]


def write_listed_classes(root):
    for name in ("train/a/1.png", "train/b/2.png", "val/3.png"):
        save_image(root / name, photo(0, 8))
    write(root / "val.txt", "3.png a\n")


def write_formats(root):
    for suffix in ("jpg", "png", "tif", "webp", "gif", "bmp", "ppm"):
        save_image(root / f"a/{suffix}.{suffix}", photo(0, 16))


READERS = [
    (write_coco, BoxData, ["val.json"]),
    (write_voc, BoxData, ["Annotations/a 1.xml", "ImageSets/Main/val.txt"]),
    (write_yolo, BoxData, ["data.yaml", "valid/labels/a 1.txt"]),
    (lambda root: write_masks(root, encoding="utf-8"), MaskData, ["classes.txt", "masks/val/a.png"]),
    (write_labelme, BoxData, ["a 1.json"]),
    (write_cvat, BoxData, ["annotations.xml"]),
    (write_csv, BoxData, ["boxes.csv"]),
    (write_polygons, MaskData, ["polygons.json"]),
    (write_colour_masks, MaskData, ["colours.txt"]),
    (write_listed_classes, ClassFolders, ["val.txt"]),
    (
        write_formats,
        ClassFolders,
        [f"a/{suffix}.{suffix}" for suffix in ("jpg", "png", "tif", "webp", "gif", "bmp", "ppm")],
    ),
]


def mutated(content, chance):
    words = [match.span() for match in re.finditer(rb'"[^"]*"|[\w.-]+', content)]
    start = chance.randrange(len(content))
    if words and chance.random() < 0.6:
        start, end = chance.choice(words)
        return content[:start] + chance.choice(HOSTILE) + content[end:]
    return chance.choice([content[:start], content[:start] + chance.randbytes(2) + content[start + 2 :], content * 2])


def fuzz(folder, rounds):
    """Read mutated files under caps on memory and time. A cap ends the process, so run this in one of its own."""
    held = int(Path("/proc/self/status").read_text().split("VmData:")[1].split()[0]) * 1024
    resource.setrlimit(resource.RLIMIT_DATA, (held + (2 << 30),) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (60 + rounds,) * 2)
    chance = random.Random(0)
    refused = 0
    for writer, reader, names in READERS:
        shutil.rmtree(folder, ignore_errors=True)
        writer(folder)
        for file in (folder / name for name in names):
            clean = file.read_bytes()
            for _ in range(rounds):
                file.write_bytes(mutated(clean, chance))
                errors = reader(data_root=folder, split="val", hold_out=False, strict=False).problems.errors
                assert all(len(error.cause) < 1000 for error in errors), errors[0].cause[:300]
                if errors:
                    refused += 1
            file.write_bytes(clean)
    print(refused)


def test_readers_survive_mutated_files(tmp_path):
    refused = python(__file__, tmp_path / "data", 45, env=ONE_THREAD | dict(PYTHONPATH=str(ROOT)))
    assert int(refused.split()[-1]) > 400


@pytest.mark.parametrize(
    ("writer", "file", "text", "message"),
    [
        (write_yolo, "data.yaml", ALIASES + "names: *k\ntrain: *k", "`names` should be one short line"),
        (write_yolo, "data.yaml", ALIASES + "names: [a]\ntrain: *k", "`train` should be one short line"),
        (write_yolo, "data.yaml", "names: " + "[" * 9999, "nested more than 16 deep"),
        (write_yolo, "data.yaml", "names: [a]\ntrain: x\npath: [a]", "`path` should be one short line"),
        (write_yolo, "data.yaml", "names: [a]\n" + "#" * 2_000_000, "larger than 1 MB"),
        (write_yolo, "train/labels/c.txt", "0 .5 .5 nan .1\n" * 2, "line 1 should be"),
        (write_coco, "train.json", '{"other": ' + "[" * 99_999, "not valid COCO JSON"),
        (
            write_voc,
            "Annotations/c.xml",
            "<annotation><size><width>nan</width></size></annotation>",
            "should be a number",
        ),
        (write_voc, "Annotations/c.xml", f'<!DOCTYPE a [<!ENTITY e0 "xx">{ENTITIES}]><a>&e10;</a>', "not valid XML"),
    ],
    ids=lambda value: str(value)[-20:] if isinstance(value, str) else "",
)
def test_hostile_files_are_refused_by_name(writer, file, text, message, tmp_path):
    write(writer(tmp_path) / file, text)
    with pytest.raises(InputError, match=f"{file}: .*{re.escape(message)}"):
        BoxData(data_root=tmp_path)


if __name__ == "__main__":
    fuzz(Path(sys.argv[1]), int(sys.argv[2]))
