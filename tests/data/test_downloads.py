"""Data sets as they are downloaded, or as labelling tools leave them."""

import base64
import io
import json
import random
import shlex
import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_masks

from shufflenet_backbone.classification.dataset import ClassFolders
from shufflenet_backbone.data.tree import Tree
from shufflenet_backbone.detection.dataset import BoxData
from shufflenet_backbone.errors import InputError
from shufflenet_backbone.segmentation.augment import LoadMask
from shufflenet_backbone.segmentation.dataset import MaskData
from tests.classification.test_data import labelled, tree
from tests.detection.test_formats import BLANK, BOXES, coco, found, images, write_coco, write_voc, write_yolo
from tests.segmentation.test_data import MASK
from tests.support import SMALL, names_in, photo, run, save_image, succeed, write, write_tiny_data, write_yolo_photos

OBJECTS = [(image, *box) for image, boxes in BOXES.items() for box in boxes]


def write_labelme(root):
    images(root)
    for image, boxes in BOXES.items():
        shapes = [dict(label=name, points=[[c, b], [a, d]], shape_type="rectangle") for name, a, b, c, d in boxes]
        shapes.append(dict(label="nose", points=[[3, 4]], shape_type="point"))
        content = dict(
            version="5.5.0", shapes=shapes, imagePath="renamed.jpg", imageData=None, imageWidth=80, imageHeight=40
        )
        write(root / f"{image}.json", json.dumps(content))
    return root


def write_cvat(root):
    images(root / "images")
    box = '<box label="{}" occluded="0" xtl="{}" ytl="{}" xbr="{}" ybr="{}" z_order="0"/>'
    elements = [
        f'<image name="{image}.jpg" width="80" height="40">{"".join(box.format(*each) for each in boxes)}</image>'
        for image, boxes in BOXES.items()
    ]
    write(root / "annotations.xml", f"<annotations><version>1.1</version>{''.join(elements)}</annotations>")
    return root


def write_csv(root, heading="filename,width,height,class,xmin,ymin,xmax,ymax", row="{0}.jpg,80,40,{1},{2},{3},{4},{5}"):
    images(root / "pictures")
    write(
        root / "boxes.csv", "\r\n".join([heading, *(row.format(*each) for each in OBJECTS), "c.jpg,,,,,"]), "utf-8-sig"
    )
    return root


def write_darknet(root, names="classes.txt", extra="", separator="."):
    images(root / "photos")
    write(root / names, "cat\nno\n")
    for image, boxes in BOXES.items():
        rows = [(int(n == "no"), (a + c) / 160, (b + d) / 80, (c - a) / 80, (d - b) / 40) for n, a, b, c, d in boxes]
        write(
            root / f"txt/{image}.txt",
            "\n".join(" ".join(map(str, row)).replace(".", separator) + extra for row in rows),
        )
    return root


def write_csv_of_semicolons(root):
    table = write_csv(root, "Image ID;Label;X1;Y1;X2;Y2", "{0};{1};{2},0;{3};{4};{5}") / "boxes.csv"
    write(table, table.read_text().replace(",,,,,", ";;"))
    return root


WRITERS = {
    "coco": write_coco,
    "voc": write_voc,
    "yolo": write_yolo,
    "labelme": write_labelme,
    "cvat": write_cvat,
    "csv": write_csv,
    "csv of semicolons": write_csv_of_semicolons,
    "csv with no heading": lambda root: write_csv(root, "", "C:\\me\\{0}.jpg,{2},{3},{4},{5},{1}"),
    "classes.txt": write_darknet,
    "obj.names and confidences": lambda root: write_darknet(root, "cfg/obj.names", " 0.93"),
    "tracks and decimal commas": lambda root: write_darknet(root, extra=" 0,9 17", separator=","),
}


@pytest.mark.parametrize("wrapping", ["", "My test project/archive (1)"])
@pytest.mark.parametrize("writer", WRITERS)
def test_wrapping_folders_letter_case_and_litter_change_nothing(writer, wrapping, tmp_path):
    root = tmp_path / wrapping
    WRITERS[writer](root)
    if wrapping:
        folders = [path for path in root.rglob("*") if path.is_dir()]
        for folder in sorted(folders, reverse=True):
            folder.rename(folder.with_name(folder.name.upper()))
    write(root / "README.txt", "7 images\n2 classes")
    write(root / "notes.json", '{"info": {"year": 2024}}')
    save_image(tmp_path / "docs/preview.png", BLANK)
    assert found(tmp_path, hold_out=False) == BOXES


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("writer", [write_labelme, write_darknet, write_voc])
def test_splits_that_reuse_names_keep_to_their_own_files(writer, seed, tmp_path):
    choose = random.Random(seed).choice
    layout = choose(["{split}/{kind}", "{kind}/{split}", "all/{split}", "{kind}_{split}"])
    words = choose([("train", "val"), ("Training", "valid"), ("seg_train", "seg_val")])
    for word, kept in zip(words, (["a 1", "bé"], ["bé"]), strict=True):
        for file in [file for file in writer(tmp_path / "made").rglob("*.*") if file.stem in kept]:
            kind = "pics" if file.suffix.lower() == ".jpg" else "annots"
            folder = tmp_path / "data" / layout.format(split=word, kind=kind)
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder)
    write(tmp_path / "data/classes.txt", "cat\nno")
    for split, word, names in zip(("train", "val"), words, (["a 1", "bé"], ["bé"]), strict=True):
        assert found(tmp_path / "data", split) == {name: BOXES[name] for name in names}
        assert all(word in name for name in names_in(BoxData(data_root=tmp_path / "data", split=split)))


def test_a_label_never_takes_another_cameras_frame(tmp_path):
    write(tmp_path / "classes.txt", "cat")
    for camera, number in (("north", 1), ("north", 2), ("south", 2)):
        save_image(tmp_path / f"images/{camera}/{number}.jpg", BLANK)
    for name in ("north/2", "south/1", "south/2"):
        write(tmp_path / f"labels/{name}.txt", "0 .5 .5 .5 .5")
    with pytest.raises(InputError, match=r"south/1\.txt: has labels, but its image is missing"):
        found(tmp_path)


@pytest.mark.parametrize(
    ("yaml", "classes", "unsplit"),
    [
        ("path: /home/me/pets/data\ntrain: images/train\nval: images/val\nnames: [cat]", ["cat"], False),
        ("train: ../images/train\nval: ../valid/images\nnc: 1", ["0"], False),
        ("train: /content/drive/x\nval: /content/drive/y\nnames: [cat]", ["cat"], False),
        ("train: images/train\nval: ../valid/images\ntest: ../test/images\nnames: [cat]", ["cat"], True),
    ],
)
def test_a_yaml_file_from_another_machine(yaml, classes, unsplit, tmp_path):
    (write_yolo_photos(tmp_path / "data") / "data.yaml").unlink()
    if unsplit:
        shutil.rmtree(tmp_path / "data/images/val")
        shutil.rmtree(tmp_path / "data/labels/val")
    write(tmp_path / "data.yaml", yaml)
    data = BoxData(data_root=tmp_path, hold_out=False)
    assert (data.classes, data.unsplit, data.counts().tolist()) == (classes, unsplit, [4])
    assert unsplit or "images/val" in names_in(BoxData(data_root=tmp_path, split="val"))[0]


def test_each_split_may_link_to_one_folder_of_images(tmp_path):
    write_coco(tmp_path)
    for link, target in {"train": "images", "val": "images", "alias": "images", "images/up": "."}.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert {image.split("/")[-2] for image in Tree(tmp_path).images} == {"images", "train", "val"}
    assert found(tmp_path) == found(tmp_path, "val") == BOXES


def test_xml_in_the_encoding_that_it_declares(tmp_path):
    text = (write_voc(tmp_path) / "Annotations/bé.xml").read_text().replace("no<", "猫<")
    write(tmp_path / "Annotations/bé.xml", f'<?xml version="1.0" encoding="GB2312"?>{text}', "gb2312")
    assert found(tmp_path)["bé"] == [("猫", 40, 10, 60, 30)]


def test_cvats_other_shapes(tmp_path):
    images(tmp_path)
    write(
        tmp_path / "annotations.xml",
        """<annotations><image name="c.jpg" width="80" height="40">
        <box label="turned" xtl="10" ytl="15" xbr="30" ybr="25" rotation="90" z_order="1"/>
        <ellipse label="round" cx="60" cy="20" rx="10" ry="5"/>
        <mask label="brushed" rle="1, 3, 2" left="19" top="28" width="3" height="2"/>
        <polyline label="line" points="0,0;9,9"/></image></annotations>""",
    )
    boxes = [("round", 50, 15, 70, 25), ("brushed", 19, 28, 22, 30), ("turned", 15, 10, 25, 30)]
    assert found(tmp_path, hold_out=False) == dict(c=boxes)
    write(tmp_path / "annotations.xml", (tmp_path / "annotations.xml").read_text().replace('top="28"', 'top="29"'))
    assert named_mask(tmp_path)[29:31, 19:22].tolist() == [["turned"] * 3, ["brushed", "background", "background"]]


def test_two_formats_that_tools_leave_need_a_choice(tmp_path):
    write_darknet(write_cvat(tmp_path))
    shutil.rmtree(tmp_path / "photos")
    with pytest.raises(InputError, match="label_format=yolo or label_format=cvat"):
        found(tmp_path)
    assert found(tmp_path, format="cvat", hold_out=False) == BOXES


def test_files_for_other_images_add_up_and_for_the_same_need_a_choice(tmp_path):
    for camera in ("north", "south"):
        write_cvat(tmp_path / camera)
    assert len(BoxData(data_root=tmp_path, hold_out=False)) == 6
    shutil.copy(tmp_path / "north/annotations.xml", tmp_path / "north/old.xml")
    with pytest.raises(InputError, match=r"--ignore 'north/old\.xml'"):
        found(tmp_path)
    assert BoxData(data_root=tmp_path, hold_out=False, ignore=["*/old.xml"]).counts().tolist() == [2, 4]


@pytest.mark.parametrize(
    "bad", [dict(bbox=[]), dict(bbox=None), dict(category_id=9), dict(image_id="x"), dict(area="big")]
)
def test_one_bad_annotation_is_dropped_and_named(bad, tmp_path):
    content = coco()
    content["annotations"].append(content["annotations"][0] | bad)
    assert found(write_coco(tmp_path, content)) == BOXES
    (problem,) = BoxData(data_root=tmp_path).problems
    assert (problem.file, problem.fatal, problem.cause.endswith("dropped")) == (
        str(tmp_path / "train.json"),
        False,
        True,
    )


def test_a_report_has_a_line_for_each_kind_of_problem(tmp_path):
    write_yolo_photos(tmp_path, lambda number: f"{number % 2 + 1} .5 .5 .5 .5", counts=(40, 1), yaml="names: [a, b]")
    (tmp_path / "images/train/0.png").write_bytes(b"")
    with pytest.raises(InputError) as raised:
        found(tmp_path)
    cause = "line 1 has class 2, which the list of classes lacks"
    first, second, advice = str(raised.value).splitlines()
    assert first == f"20 like this: {tmp_path}/labels/train/1.txt: {cause} (also 11.txt, 13.txt)"
    assert (second.endswith("0.png: is empty"), "--skip-bad" in advice) == (True, True)


@pytest.mark.parametrize("format", ["AVIF", "JPEG2000", "TGA", "PCX", "QOI"])
def test_whatever_pillow_opens_is_an_image(format, tmp_path):
    (tmp_path / "cat").mkdir()
    Image.fromarray(photo(0)).save(tmp_path / "cat/download", format)
    assert ClassFolders(data_root=tmp_path, hold_out=False).images["size"].tolist() == [[64, 64]]


def test_frames_that_are_passed_over_are_counted(tmp_path):
    (tmp_path / "cat").mkdir()
    first, *others = (Image.fromarray(photo(number)) for number in range(3))
    first.save(tmp_path / "cat/a.gif", save_all=True, append_images=others)
    assert "has 3 frames" in ClassFolders(data_root=tmp_path, hold_out=False).problems[0].cause


def named_mask(root, split="train", row=0):
    data = MaskData(data_root=root, split=split, hold_out=False)
    names = np.array([*data.classes, *["void"] * (256 - len(data.classes))])
    return names[LoadMask()(data.get_data_info(row))["gt_seg_map"]]


NAMED = np.array(["sky", "road", "car", *["void"] * 253])[MASK]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{split}/{n}_jpg.rf.0a.jpg", "{split}/{n}_jpg.rf.0a_mask.png"),
        ("images/{split}/{n}_image.png", "masks/{split}/{n}_mask.png"),
        ("DRIVE/{split}/images/{n}_training.tif", "DRIVE/{split}/1st_manual/{n}_manual1.gif"),
        ("a/b/{split}/{n}_sat.jpg", "a/b/{split}/{n}_L.png"),
        ("{split}_images/img_{n}.jpg", "{split}_labels/label_{n}.png"),
        ("{split}/{n}.jpg", "{split}annot/{n}.png"),
        ("Segmentation data/{split}/X/{n}.png", "Segmentation data/{split}/Y/{n}.png"),
    ],
)
def test_images_and_masks_with_any_names(image, mask, tmp_path):
    for split in ("train", "val"):
        for number in range(3):
            save_image(
                tmp_path / image.format(split=split, n=number),
                photo(number)[:16, :24] + np.eye(16, 24, dtype="u1")[..., None],
            )
            save_image(tmp_path / mask.format(split=split, n=number), np.roll(MASK, 8 * number, 1) * (split == "val"))
    write(tmp_path / "train/_classes.csv", "Pixel Value, Class\n0, sky\n1, road\n2, car\n")
    for number in range(3):
        assert np.array_equal(named_mask(tmp_path, "val", number), np.roll(NAMED, 8 * number, 1))
    assert (named_mask(tmp_path) == "sky").all()


def test_labels_beside_a_folder_called_mask_need_a_choice(tmp_path):
    write(tmp_path / "classes.txt", "background\nvessel\nother")
    for number in range(21, 25):
        save_image(tmp_path / f"training/images/{number}_training.tif", np.resize(photo(number), (*MASK.shape, 3)))
        save_image(tmp_path / f"training/1st_manual/{number}_manual1.png", np.ones_like(MASK))
        save_image(tmp_path / f"training/mask/{number}_training_mask.png", np.zeros_like(MASK))
    with pytest.raises(InputError, match=r"(?s)1st_manual.*--ignore"):
        MaskData(data_root=tmp_path)


def test_voc_segmentation_goes_by_its_own_lists(tmp_path):
    root = tmp_path / "VOCdevkit/VOC2012"
    for number in range(8):
        save_image(root / f"JPEGImages/{number}.jpg", photo(number)[:16, :24])
        if number < 6:
            save_image(root / f"SegmentationClass/{number}.png", MASK)
            save_image(root / f"SegmentationObject/{number}.png", MASK // 2)
    for name, numbers in {
        "Segmentation/train": "0 1 2",
        "Segmentation/val": "3 4",
        "Main/train": "5 6",
        "Main/val": "7",
    }.items():
        write(root / f"ImageSets/{name}.txt", numbers.replace(" ", "\n"))
    with pytest.raises(InputError, match="Its masks hold the values 0, 1, 2, 255; add a classes"):
        MaskData(data_root=tmp_path)
    write(tmp_path / "classes.txt", "sky\nroad\ncar")
    assert [len(MaskData(data_root=tmp_path, split=split)) for split in ("train", "val")] == [3, 2]
    assert np.array_equal(named_mask(tmp_path), NAMED)


def write_colour_masks(root, name="colours.txt", table="128 128 128\tsky\n128 64 128\troad\n0 0 142\tcar\n0 0 0\tVoid"):
    colours = np.zeros((256, 3), np.uint8)
    colours[:3] = (128, 128, 128), (128, 64, 128), (0, 0, 142)
    save_image(root / "images/a.jpg", photo(0)[:16, :24])
    save_image(root / "masks/a.png", colours[MASK])
    write(root / name, table)
    return root


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("label_colors.txt", "128 128 128\tsky\n128 64 128\troad\n0 0 142\tcar\n0 0 0\tVoid"),
        ("class_dict.csv", "name, r, g, b\ncar, 0, 0, 142\nsky, 128, 128, 128\nroad, 128, 64, 128\nunlabeled, 0, 0, 0"),
        ("colours.csv", 'sep=;\rB;G;R;Class\r"142";0;0;car\r128;128;128;sky\r;;;\r128;64;128;road\r0;0;0;void'),
        (
            "labelmap.txt",
            "# label:color_rgb:parts:actions\nvoid:0,0,0::\nsky:128,128,128::\nroad:128,64,128::\ncar:0,0,142::",
        ),
        ("classes.txt", "0 sky (128, 128, 128)\n1 road (128, 64, 128)\n2 car (0, 0, 142)\n3 void (0, 0, 0)"),
        (
            "meta.json",
            json.dumps(
                dict(
                    classes=[
                        dict(title=n, color=c)
                        for n, c in dict(sky="#808080", road="#804080", car="#00008E", void="#000000").items()
                    ]
                )
            ),
        ),
    ],
)
def test_colour_masks_with_a_table(name, table, tmp_path):
    assert np.array_equal(named_mask(write_colour_masks(tmp_path, name, table)), NAMED)


def test_colours_that_no_table_has_are_listed(tmp_path):
    with pytest.raises(InputError, match=r"a.png: 33% of it has colours that the table lacks.*\(0, 0, 142\)"):
        named_mask(write_colour_masks(tmp_path, table="sky 128 128 128\nroad 128 64 128\nvoid 0 0 0"))
    with pytest.raises(InputError, match=r"Its masks hold the colours \(0, 0, 0\), \(0, 0, 142\)"):
        named_mask(write_colour_masks(tmp_path, table=""))


SQUARE = [[8, 4], [40, 4], [40, 36], [8, 36]]
INSET = [[16, 10], [24, 10], [24, 20], [16, 20]]
INSET_MASK = np.pad(np.ones((10, 8), np.uint8), ((10, 20), (16, 56)))


def write_polygons(root, inset=([16, 10, 24, 10, 24, 20, 16, 20],)):
    save_image(root / "a 1.jpg", BLANK)
    shapes = [(1, [16, 10, 8, 10], inset), (2, [8, 4, 32, 32], [np.ravel(SQUARE).tolist()])]
    annotations = [dict(image_id=0, category_id=label, bbox=box, segmentation=shape) for label, box, shape in shapes]
    write(root / "polygons.json", json.dumps(coco() | dict(images=coco()["images"][:1], annotations=annotations)))


@pytest.mark.parametrize("kind", ["coco", "coco runs", "coco packed runs", "labelme", "labelme mask", "yolo"])
def test_polygons_are_drawn_into_masks(kind, tmp_path):
    save_image(tmp_path / "a 1.jpg", BLANK)
    if kind == "coco":
        write_polygons(tmp_path)
    elif kind.startswith("coco"):
        runs = np.diff([0, *np.flatnonzero(np.diff(INSET_MASK.T.ravel())) + 1, INSET_MASK.size]).tolist()
        packed = coco_masks.encode(np.asfortranarray(INSET_MASK))["counts"].decode()
        write_polygons(tmp_path, dict(size=[40, 80], counts=packed if "packed" in kind else runs))
    elif kind == "yolo":
        rows = (
            " ".join(map(str, [label, *np.divide(each, (80, 40)).ravel()]))
            for label, each in enumerate([INSET, [*SQUARE, [8, 20]]])
        )
        write(tmp_path / "a 1.txt", "\n".join(rows))
        write(tmp_path / "classes.txt", "cat\nno")
    else:
        png = io.BytesIO()
        Image.new("L", (8, 10), 1).save(png, "PNG")
        brushed = dict(points=[[16, 10], [23, 19]], shape_type="mask", mask=base64.b64encode(png.getvalue()).decode())
        shapes = [
            dict(label="no", points=SQUARE),
            dict(label="cat") | (brushed if "mask" in kind else dict(points=INSET)),
        ]
        write(tmp_path / "a 1.json", json.dumps(dict(shapes=shapes)))
    wanted = np.full((40, 80), "background")
    wanted[4:36, 8:40] = "no"
    wanted[10:20, 16:24] = "cat"
    assert np.array_equal(named_mask(tmp_path), wanted)


def test_boxes_alone_make_no_masks(tmp_path):
    with pytest.raises(InputError, match="has no train images and masks"):
        MaskData(data_root=write_coco(tmp_path))


@pytest.mark.parametrize(
    "text",
    [
        "id,breed\n1,cat\n2,dog\n3,cat",
        "1.png,cat\n2.png,dog\n3.png,cat",
        "filename, cat, dog\n1.png, 1, 0\n2.png, 0, 1\n3.png, 1, 0",
        "Label;Age;Image\ncat;3;photos/1.png\ndog;2;photos/2.png\ncat;1;photos/3.png",
    ],
)
def test_classes_in_a_table(text, tmp_path):
    tree(tmp_path, "photos/1.png", "photos/2.png", "photos/3.png", "test/4.png")
    write(tmp_path / "labels.csv", text)
    write(tmp_path / "sample_submission.csv", "id,breed\n4,cat")
    assert labelled(tmp_path, "train", hold_out=False) == {"1.png": "cat", "2.png": "dog", "3.png": "cat"}


def test_a_table_with_several_columns_needs_a_choice(tmp_path):
    tree(tmp_path, "images_part_1/a.png", "images_part_2/b.png")
    write(tmp_path / "metadata.csv", "image_id,dx,sex,split\na,mole,f,train\nb,wart,m,valid")
    with pytest.raises(InputError, match="'dx', 'sex'; choose with --cfg-options label_column=NAME"):
        labelled(tmp_path, "train")
    assert labelled(tmp_path, "val", label_column="dx") == {"b.png": "wart"}


def test_a_table_of_boxes_without_corners_is_named_and_not_taken_for_classes(tmp_path, capsys):
    write_csv(tmp_path, "filename,class,x,y,w,h", "{0}.jpg,{1},{2},{3},{4},{5}")
    assert run("inspect-data", tmp_path) != 0
    assert "no known labels among" in capsys.readouterr().err


def test_kaggles_imagenet(tmp_path):
    tree(
        tmp_path / "ILSVRC/Data/CLS-LOC",
        "train/n01/n01_1.JPEG",
        "train/n02/n02_2.JPEG",
        "val/v1.JPEG",
        "val/v2.JPEG",
        "test/t.JPEG",
    )
    write(tmp_path / "ILSVRC/Annotations/CLS-LOC/val/v1.xml", "<annotation/>")
    write(tmp_path / "ILSVRC/ImageSets/CLS-LOC/val.txt", "v1 0\nv2 1")  # these only count the lines
    write(tmp_path / "LOC_train_solution.csv", "ImageId,PredictionString\nn01_1,n01 1 2 3 4")
    write(tmp_path / "LOC_val_solution.csv", "ImageId,PredictionString\nv1,n02 1 2 3 4\nv2,n01 1 2 3 4 n01 5 6 7 8")
    assert labelled(tmp_path, "train") == {"n01_1.JPEG": "n01", "n02_2.JPEG": "n02"}
    assert labelled(tmp_path, "val") == {"v1.JPEG": "n02", "v2.JPEG": "n01"}


@pytest.mark.parametrize("layout", ["{}", "archive/data/{}", "train/{}", "seg_train/seg_train/{}"])
@pytest.mark.parametrize("classes", [("invalid", "valid"), ("bus", "train")])
def test_classes_that_have_a_splits_name(classes, layout, tmp_path):
    tree(tmp_path, *(f"{layout.format(name)}/{name}.png" for name in classes))
    assert labelled(tmp_path, "train", hold_out=False) == {f"{name}.png": name for name in classes}


@pytest.mark.parametrize("task", ["detection", "segmentation", "classification"])
def test_inspecting_a_folder_gives_a_command_that_trains(task, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_image(write_tiny_data(task, tmp_path / "my data") / "logo.png", BLANK)
    succeed("inspect-data", "my data")
    report = capsys.readouterr().out
    assert report.startswith(f"This is {task} data")
    assert "other files are not" in report and "logo.png" in report
    assert ("Objects' sizes in pixels" in report) == (task == "detection")
    _, *command = shlex.split(report.splitlines()[-1])
    fresh = dict(
        detection="load_from=None", segmentation="model.backbone.init_cfg=None", classification="model.init_cfg=None"
    )
    succeed(*command, "--epochs", 1, "--image-size", 64, "--cfg-options", fresh[task], *SMALL[1:])


def test_a_folder_with_no_labels_says_what_was_looked_for(tmp_path, capsys):
    assert run("inspect-data", tree(tmp_path, "a.png")) == 1
    assert "has 1 images, and no known labels" in capsys.readouterr().err
