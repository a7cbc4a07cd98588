"""The same three images and their boxes, as different tools and people save them."""

import copy
import json
import re
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from shufflenet_backbone.detection.dataset import BoxData
from shufflenet_backbone.detection.handedness import reason_not_to_mirror
from shufflenet_backbone.errors import InputError
from shufflenet_runtime.images.reading import read_image
from tests.support import photo, save_image, splits_of, write, write_yolo_photos

BOXES = {"a 1": [("cat", 10, 5, 30, 25), ("no", 0, 20, 80, 40)], "bé": [("no", 40, 10, 60, 30)], "c": []}
BLANK = np.zeros((40, 80, 3), np.uint8)


def found(root, split="train", **options):
    data = BoxData(data_root=root, split=split, **options)
    samples = [data.get_data_info(index) for index in range(len(data))]
    return {
        unicodedata.normalize("NFC", sample["img_path"].split("/")[-1][:-4]): [
            (data.classes[box["bbox_label"]], *np.round(box["bbox"], 2).tolist()) for box in sample["instances"]
        ]
        for sample in samples
    }


def images(folder, suffix=".jpg"):
    for name in BOXES:
        save_image(folder / (name + suffix), BLANK)


def coco(ids=(("cat", 1), ("no", 2)), prefix=""):
    return dict(
        images=[dict(id=i, file_name=f"{prefix}{name}.jpg", width=80, height=40) for i, name in enumerate(BOXES)],
        categories=[dict(id=number, name=name) for name, number in ids],
        annotations=[
            dict(id=1, image_id=i, category_id=dict(ids)[name], bbox=[x1, y1, x2 - x1, y2 - y1])
            for i, boxes in enumerate(BOXES.values())
            for name, x1, y1, x2, y2 in boxes
        ],
    )


def write_coco(root, content=None, encoding="utf-8"):
    images(root / "images")
    for split in ("train", "val"):
        write(root / f"{split}.json", json.dumps(content or coco(), ensure_ascii=False), encoding)
    return root


def write_voc(root, encoding="utf-8"):
    images(root / "JPEGImages", ".JPG")
    for name, boxes in BOXES.items():
        edges = "<xmin>{}</xmin><ymin>{}.0</ymin><xmax>{}</xmax><ymax>{}</ymax>"
        objects = "".join(
            f"<object><name> {box[0]}</name><bndbox>{edges.format(*box[1:])}</bndbox></object>" for box in boxes
        )
        write(root / "Annotations" / f"{name}.xml", f"<annotation>\r\n{objects}</annotation>", encoding)
    for split in ("train", "val"):
        write(root / "ImageSets/Main" / f"{split}.txt", "\r\n\r\n".join(BOXES), encoding)
    return root


def write_yolo(root, encoding="utf-8"):
    write(root / "data.yaml", "train: ../train/images\nval: C:\\me\\valid\\images\nnames: [no, cat]\n", encoding)
    for split in ("train", "valid"):
        images(root / split / "images")
        for name, boxes in list(BOXES.items())[:2]:
            rows = [
                (int(n == "cat"), (a + c) / 160, (b + d) / 80, (c - a) / 80, (d - b) / 40) for n, a, b, c, d in boxes
            ]
            write(
                root / split / "labels" / f"{name}.txt",
                "\r\n\r\n".join(" ".join(map(str, row)) for row in rows),
                encoding,
            )
    return root


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("writer", [write_coco, write_voc, write_yolo])
def test_every_format_and_encoding(tmp_path, writer, encoding):
    writer(tmp_path, encoding=encoding)
    for folder in [path for path in tmp_path.rglob("*") if path.is_dir()]:
        for litter in (".DS_Store", "Thumbs.db", "._c.jpg", "._c.xml"):
            (folder / litter).write_bytes(b"\0\5")
    assert found(tmp_path) == found(tmp_path, "val") == BOXES


@pytest.mark.parametrize(
    ("file", "folder", "prefix"),
    [
        ("annotations/instances_{}2017.json", "{}2017", ""),
        ("{}/_annotations.coco.json", "{}", ""),
        ("annotations/instances_{}.json", "images/{}", ""),
        ("{}/labels.json", "{}/data", "C:\\Users\\me\\"),
        ("{}.json", "{}set", ""),
        ("{}.json", "pictures/{}", "pictures\\{}\\"),
    ],
)
def test_coco_layouts_never_take_the_other_splits_images(tmp_path, file, folder, prefix):
    for split in ("train", "val"):
        images(tmp_path / folder.format(split))
        write(tmp_path / file.format(split), json.dumps(coco(prefix=prefix.format(split))))
    for split in ("train", "val"):
        assert found(tmp_path, split) == BOXES
        assert (
            BoxData(data_root=tmp_path, split=split).get_data_info(0)["img_path"]
            == f"{tmp_path}/{folder.format(split)}/a 1.jpg"
        )


@pytest.mark.parametrize("ids", [(("no", 0), ("cat", 1)), (("dog", 5), ("no", "90"), ("cat", "7"))])
def test_classes_map_by_name(tmp_path, ids):
    content = coco(ids)
    for box in content["annotations"]:
        box.update(image_id=str(box["image_id"]), category_id=int(box["category_id"]))
    assert found(write_coco(tmp_path, content), classes=["cat", "no"]) == BOXES


def test_names_that_differ_only_in_case_or_accents_are_found(tmp_path):
    write_coco(tmp_path)
    (tmp_path / "images/bé.jpg").rename(tmp_path / unicodedata.normalize("NFD", "images/bé.JPG"))
    assert found(tmp_path) == BOXES


def test_boxes_are_clipped_dropped_and_counted(tmp_path):
    content = coco()
    content["annotations"] += [
        dict(image_id=2, category_id=1, bbox=box, iscrowd=crowd)
        for box, crowd in [([70, -5, 30, 20], 0), ([5, 5, 0, 9], 0), ([90, 5, 9, 9], 0), ([0, 0, 9, 9], 1)]
    ]
    data = BoxData(data_root=write_coco(tmp_path, content))
    assert found(tmp_path)["c"] == [("cat", 70, 0, 80, 15), ("cat", 0, 0, 9, 9)]
    assert data.counts().tolist() == [2, 2]
    assert [problem.cause for problem in data.problems] == [
        "2 boxes of zero area dropped",
        "1 box past the edge clipped",
    ]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("labelled_upright", [True, False])
def test_boxes_follow_a_phone_photo(tmp_path, orientation, labelled_upright):
    pixels = BLANK.copy()
    pixels[5:25, 10:40] = 255
    upright = read_image(save_image(tmp_path / "a.png", pixels, orientation))

    def box_of(image):
        rows, columns = np.nonzero(image[..., 0])
        return [int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1]

    seen = upright if labelled_upright else pixels
    x1, y1, x2, y2 = box_of(seen)
    content = dict(
        coco(),
        images=[dict(id=0, file_name="a.png", width=seen.shape[1], height=seen.shape[0])],
        annotations=[dict(image_id=0, category_id=1, bbox=[x1, y1, x2 - x1, y2 - y1])],
    )
    write(tmp_path / "labels.json", json.dumps(content))
    assert found(tmp_path, hold_out=False) == {"a": [("cat", *box_of(upright))]}


def test_two_folders_that_fit_alike_are_an_error(tmp_path):
    (write_coco(tmp_path) / "images").rename(tmp_path / "first")
    images(tmp_path / "second")
    with pytest.raises(InputError, match="--ignore 'first' or --ignore 'second'"):
        found(tmp_path)
    assert found(tmp_path, ignore=["second"]) == BOXES


def test_yolo_with_keypoints_and_stray_json(tmp_path):
    for file in write_yolo(tmp_path).rglob("*.txt"):
        write(file, "\n".join(f"{line} 0.1 0.1 0.9 0.9" for line in file.read_text().splitlines() if line))
    write(tmp_path / "data.yaml", (tmp_path / "data.yaml").read_text() + "kpt_shape: [2, 2]")
    write(tmp_path / "train_stats.json", '{"images": 3}')
    assert found(tmp_path) == BOXES


@pytest.mark.parametrize("layout", ["trainval", "inner folders"])
def test_other_voc_splits(tmp_path, layout):
    shutil.rmtree(write_voc(tmp_path) / "ImageSets")
    for split, names in dict(train=["a 1", "c"], val=["bé"]).items():
        if layout == "trainval":
            write(tmp_path / "ImageSets/Main" / ("trainval.txt" if split == "train" else "test.txt"), "\n".join(names))
            continue
        for file in [file for file in tmp_path.glob("*/*.*") if file.stem in names]:
            (file.parent / split).mkdir(exist_ok=True)
            file.rename(file.parent / split / file.name)
    other = found(tmp_path, "test" if layout == "trainval" else "val")
    assert (list(found(tmp_path, hold_out=False)), other) == (["a 1", "c"], {"bé": BOXES["bé"]})


def test_data_without_splits_is_shared_out(tmp_path):
    (write_coco(tmp_path) / "val.json").unlink()
    train = found(tmp_path)
    val = found(tmp_path, "val")
    assert (len(train), len(val), train | val) == (2, 1, BOXES)


def changed(**changes):
    content = copy.deepcopy(coco())
    for part, change in changes.items():
        content[part][0].update(change)
    return json.dumps(content)


@pytest.mark.parametrize(
    ("writer", "file", "text", "message"),
    [
        (write_coco, "train.json", '{"images": [', "train.json: is not valid COCO JSON"),
        (
            write_coco,
            "train.json",
            changed(images=dict(width=99)),
            "a 1.jpg: is 80x40, but its labels were made for 99x40",
        ),
        (write_coco, "train.json", changed(images=dict(width=40, height=80)), "made for 40x80"),
        (write_coco, "train.json", changed(images=dict(file_name="gone.jpg")), "gone.jpg: is missing"),
        (write_coco, "train.json", changed(images=dict(id=1)), "two images have the id 1"),
        (write_coco, "train.json", json.dumps(coco() | dict(categories=[dict(id=1, name="cat")])), "category_id 2"),
        (write_coco, "train.json", json.dumps(dict(images=[], categories=[])), "train split has no images"),
        (write_coco, "images/c.jpg", "", "c.jpg: is empty"),
        (write_voc, "Annotations/c.xml", "<annotation>", "c.xml: is not valid XML"),
        (write_voc, "ImageSets/Main/train.txt", "gone", "train.txt: line 1 names 'gone'"),
        (write_yolo, "train/labels/c.txt", "0 left .5 .1 .1\n" * 2, "c.txt: line 1 should be"),
        (write_yolo, "train/labels/c.txt", "\n2 .5 .5 .1 .1" * 2, "c.txt: line 2 has class 2"),
        (write_yolo, "train/labels/c.txt", "0 40 20 10 10\n" * 2, "c.txt: line 1 is in pixels"),
        (write_yolo, "train/labels/d.txt", "0 .5 .5 .1 .1", "d.txt: has labels, but its image is missing"),
    ],
)
def test_faults_name_the_file_and_the_cause(tmp_path, writer, file, text, message):
    write(writer(tmp_path) / file, text)
    with pytest.raises(InputError, match=re.escape(message)):
        found(tmp_path)


@pytest.mark.parametrize(("split", "name"), [("train", "cats"), ("val", "Cat")])
def test_a_misspelt_class_gets_a_suggestion(tmp_path, split, name):
    with pytest.raises(InputError, match=f"has no class '{name}'; the nearest is 'cat'"):
        found(write_coco(tmp_path), split, classes=[name, "no"])


@pytest.mark.parametrize("split", ["train", "val"])
def test_bccd_has_the_same_boxes_in_voc_and_json(real_data, split):
    assert found(real_data / "bccd", split, format="voc") == found(real_data / "bccd", split, format="coco")


def test_cocos_own_tree(real_data):
    train, val = (BoxData(data_root=real_data / "coco", split=split) for split in ("train", "val"))
    assert (len(train), len(val), len(train.classes), train.classes[-1]) == (48, 16, 80, "toothbrush")
    assert train.boxes["crowd"].sum() + val.boxes["crowd"].sum() == 10


def with_boxes(*rows, **changes):
    annotations = [dict(image_id=0, category_id=1) | (row if isinstance(row, dict) else dict(bbox=row)) for row in rows]
    return coco() | dict(annotations=annotations) | changes


def test_repeated_labels_and_images_count_once(tmp_path):
    content = coco()
    content["images"].append(dict(content["images"][0], id=9))
    content["annotations"] += [*content["annotations"], dict(content["annotations"][0], image_id=9)]
    assert found(write_coco(tmp_path, content)) == BOXES
    assert len(BoxData(data_root=tmp_path)) == 3


def test_reversed_corners_are_mended(tmp_path):
    assert found(write_coco(tmp_path, with_boxes([30, 25, -20, -20])))["a 1"] == BOXES["a 1"][:1]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[0.25, 0.25, 0.5, 0.5]], "fractions of the image"),
        ([[40 + n, 20, 70, 35] for n in range(3)], "all fit as two corners"),
        ([[65 + n, 30, 20, 16] for n in range(3)], "all fit as a centre and a size"),
        ([dict(bbox=[n, 0, 9, 9], iscrowd=n > 0) for n in range(4)], "crowds_are_objects=True"),
    ],
)
def test_ambiguous_boxes_stop_the_run(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        found(write_coco(tmp_path, with_boxes(*rows)))


@pytest.mark.parametrize(("setting", "count"), [(True, 4), (False, 1)])
def test_brush_masks_marked_as_crowds(tmp_path, setting, count):
    write_coco(tmp_path, with_boxes(*(dict(bbox=[n, 0, 9, 9], iscrowd=n > 0) for n in range(4))))
    assert BoxData(data_root=tmp_path, crowds_are_objects=setting).counts()[0] == count


def test_a_category_that_only_heads_others_is_no_class(tmp_path):
    categories = [dict(id=0, name="pets", supercategory="none"), dict(id=1, name="cat", supercategory="pets")]
    write_coco(tmp_path, with_boxes([1, 1, 9, 9], categories=categories))
    assert BoxData(data_root=tmp_path).classes == ["cat"]
    assert BoxData(data_root=tmp_path, classes=["pets", "cat"]).counts().tolist() == [0, 1]  # as older models have


@pytest.mark.parametrize(
    ("label", "box"),
    [
        ("0 .75 .75 .25 .25 .7 .7 2 .8 .7 1 0 0 0", [40, 40, 56, 56]),
        ("0 .25 .25 .75 .25 .5 .75", [16, 16, 48, 48]),
    ],
)
def test_keypoints_are_told_from_polygons(tmp_path, label, box):
    assert BoxData(data_root=write_yolo_photos(tmp_path, label)).boxes["box"][0].tolist() == box


@pytest.mark.parametrize(
    ("label", "answer", "box"),
    [
        ("0 .75 .75 .25 .25 .7 .7 .8 .8", "task: pose", [40, 40, 56, 56]),
        ("0 .75 .75 .25 .25 .7 .8", "kpt_shape: [1, 2]", [40, 40, 56, 56]),
        ("0 .375 .375 .625 .375 .5 .5 .375 .5", "task: segment", [24, 24, 40, 32]),
    ],
)
def test_rows_that_could_be_keypoints_or_polygons_need_the_task(tmp_path, label, answer, box):
    description = write_yolo_photos(tmp_path, label) / "data.yaml"
    with pytest.raises(InputError, match=r"data.yaml: its labels could be polygons or keypoints"):
        BoxData(data_root=tmp_path)
    description.unlink()
    with pytest.raises(InputError, match=r"`task: pose` in a data.yaml"):
        BoxData(data_root=tmp_path)
    write(description, f"names: [cat]\n{answer}")
    assert BoxData(data_root=tmp_path).boxes["box"][0].tolist() == box


@pytest.mark.parametrize(
    ("yaml", "message"),
    [
        ("names:\n  0:\n  1: dog", "class 0 no name"),
        ("names:\n  0: cat\n  0: dog", "repeats the key '0'"),
        ("names: [cat]\nnames: [dog]", "repeats the key 'names'"),
        ("names: [cat]\nnc: 2", "`nc` is '2', but `names` lists 1"),
    ],
)
def test_an_ambiguous_class_list_stops_the_run(tmp_path, yaml, message):
    with pytest.raises(InputError, match=message):
        found(write_yolo_photos(tmp_path, yaml=yaml))


def test_two_yaml_files_must_agree(tmp_path):
    text = (
        (write_yolo_photos(tmp_path, yaml="names: [red\xa0fox]") / "data.yaml").rename(tmp_path / "a.yaml").read_text()
    )
    write(tmp_path / "b.yaml", text)
    write(tmp_path / "hyp.yaml", "lr0: 0.01  # see names")
    assert BoxData(data_root=tmp_path).classes == ["red fox"]
    write(tmp_path / "b.yaml", text.replace("fox", "hen"))
    with pytest.raises(InputError, match=r"a.yaml: could describe the data, and so could .*b.yaml"):
        found(tmp_path)


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        ("train: [{own}/images/train, {other}/images/train]", [4, 4]),
        ("train: ../other/images/train", [0, 4]),
        ("path: {other}\ntrain: images/train", [0, 4]),
        ("path: /gone\ntrain: /gone/images/train", [4, 0]),
    ],
)
def test_a_path_that_exists_as_written_is_the_one_read(tmp_path, text, counts):
    roots = {name: write_yolo_photos(tmp_path / name, f"{n} .5 .5 .5 .5") for n, name in enumerate(["own", "other"])}
    write(roots["own"] / "data.yaml", text.format(**roots) + "\nnames: [cat, dog]")
    assert BoxData(data_root=roots["own"], hold_out=False).counts().tolist() == counts


def test_skip_bad_leaves_out_each_refused_image_with_its_labels(tmp_path):
    write_yolo_photos(tmp_path, lambda number: "0 .5 .5\n" * 2 if number == 1 else f"0 .5 .5 .5 .{number + 1}")
    for name in ("train/2.png", "val/1000.png"):
        (tmp_path / "images" / name).write_bytes(b"")
    with pytest.raises(InputError, match="--skip-bad"):
        splits_of("detection", tmp_path)
    train, val = splits_of("detection", tmp_path, skip_bad=True)
    assert (np.diff(train.boxes["box"][:, 1::2]).ravel() / 64).tolist() == pytest.approx([0.1, 0.4])
    assert (len(train), len(val), len(train.problems)) == (2, 3, 3)


@pytest.mark.parametrize(("letters", "turn", "safe"), [("bd", 10, False), ("F", 180, False), ("AT", 10, True)])
def test_boxes_are_mirrored_only_if_no_class_has_a_side(tmp_path, letters, turn, safe):
    def picture(number):
        image = Image.fromarray(photo(number) // 2)
        random = np.random.default_rng(number)
        ImageDraw.Draw(image).text(
            (32, 32), letters[number % len(letters)], "white", anchor="mm", font_size=44, stroke_width=2
        )
        image = ImageOps.mirror(image) if safe and number % 4 < 2 else image  # as no font's letters are quite even
        return image.rotate(random.uniform(-turn, turn))

    write_yolo_photos(tmp_path, lambda n: f"{n % len(letters)} .5 .5 .8 .8", "names: [one, two]", picture, (200, 0))
    assert (reason_not_to_mirror(BoxData(data_root=tmp_path)) is None) == safe
