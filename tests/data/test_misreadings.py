"""Data that could pass for something else is read rightly, or refused with the cause."""

import json

import numpy as np
import pytest
from PIL import Image

from shufflenet_backbone.classification.dataset import ClassFolders
from shufflenet_backbone.detection.dataset import BoxData
from shufflenet_backbone.segmentation.dataset import MaskData
from shufflenet_runtime import InputError
from tests.support import photo, run, save_image, splits_of, succeed, write, write_yolo_photos


def write_photos(folder, count=6):
    return [save_image(folder / f"{folder.name}{number}.jpg", photo(number)).name for number in range(count)]


def write_masks(root, folder="masks", value=1):
    for number in range(4):
        save_image(root / f"images/{number}.png", photo(number))
        save_image(root / f"{folder}/{number}.png", np.uint8(value) * (photo(number + len(folder))[..., 0] > 128))


@pytest.mark.parametrize("name", ["predictions.json", "samples.jpg", "trained_config.py"])
def test_a_folder_is_not_ours_for_holding_a_file_of_that_name(name, tmp_path):
    for split, first in (("train", 0), ("val", 10)):
        for label, folder in enumerate(("cat", "dog")):
            save_image(tmp_path / split / folder / "a.png", photo(first + label))
    write(tmp_path / "val" / name, "[]")
    val = ClassFolders(data_root=tmp_path, split="val")
    assert (len(val), val.unsplit) == (2, False)


def test_our_own_results_among_the_data_are_passed_over(checkpoints, tmp_path):
    for number in range(6):
        save_image(tmp_path / f"{'ab'[number % 2]}/{number}.png", photo(number))
    succeed("predict", checkpoints["classification"], tmp_path / "a", "--out", tmp_path / "out")
    succeed("inspect-data", tmp_path, "--work-dir", tmp_path / "look")
    assert ClassFolders(data_root=tmp_path, hold_out=False).counts().tolist() == [3, 3]


def test_masks_beside_labels_need_a_choice(tmp_path):
    write(tmp_path / "classes.txt", "background\nvessel")
    write_masks(tmp_path, "masks")
    write_masks(tmp_path, "labels")
    with pytest.raises(InputError, match="--ignore 'labels' or --ignore 'masks'"):
        MaskData(data_root=tmp_path)
    assert b"/labels/" in MaskData(data_root=tmp_path, ignore=["masks"]).masks[0]


@pytest.mark.parametrize(
    "names", ["background\n\nroad\ncar", "background\nroad\n \ncar", "background,,road,car", ",road,car,sky"]
)
def test_a_gap_in_a_list_of_mask_classes_is_refused(names, tmp_path):
    write_masks(tmp_path, value=2)
    write(tmp_path / "classes.txt", names)
    with pytest.raises(InputError, match="numbered in two ways"):
        MaskData(data_root=tmp_path)


def test_a_gap_in_yolos_list_is_refused_but_even_spacing_is_no_gap(tmp_path):
    (write_yolo_photos(tmp_path, "2 0.5 0.5 0.5 0.5") / "data.yaml").unlink()
    write(tmp_path / "classes.txt", "cat\n\ndog\nbird\n")
    with pytest.raises(InputError, match="line 2 is blank"):
        BoxData(data_root=tmp_path)
    write(tmp_path / "classes.txt", "cat\r\r\ndog\r\r\nbird\r\r\n")
    assert BoxData(data_root=tmp_path).counts().tolist() == [0, 0, 4]


@pytest.mark.parametrize(
    ("heading", "cells", "cause"),
    [("hat,scarf,coat,boots,bag", "1,0,0,1,0", "multi-label"), ("x,y,width,height,class", "9,9,30,30,nut", "no known")],
)
def test_a_table_is_read_by_its_heading(heading, cells, cause, tmp_path, capsys):
    rows = [f"{name},{cells}" for name in write_photos(tmp_path / "train")]
    write(tmp_path / "train/labels.csv", "\n".join([f"filename,{heading}", *rows]))
    assert run("inspect-data", tmp_path, "--skip-bad", "--work-dir", tmp_path / "look") == 1
    assert cause in "".join(capsys.readouterr())


def test_open_images_codes_get_their_names_and_its_groups_are_crowds(tmp_path):
    names = write_photos(tmp_path / "train")
    rows = [f"{name[:-4]},/m/{'ab'[at % 2]},0.2,0.7,0.2,0.7,{int(at == 0)}" for at, name in enumerate(names)]
    write(tmp_path / "train-bbox.csv", "\n".join(["ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf", *rows]))
    write(tmp_path / "class-descriptions.csv", "/m/a,Nut\n/m/b,Bolt\n")
    data = BoxData(data_root=tmp_path, hold_out=False)
    assert (data.classes, data.counts().tolist()) == (["Bolt", "Nut"], [3, 2])


def test_a_tools_marks_are_no_classes(tmp_path):
    for name in write_photos(tmp_path):
        labels = enumerate(["nut", "bolt", "__ignore__", "_background_"])
        shapes = [
            dict(label=label, points=[[9 * at, 0], [9 * at + 8, 8]], shape_type="rectangle") for at, label in labels
        ]
        write((tmp_path / name).with_suffix(".json"), json.dumps(dict(shapes=shapes)))
    data = BoxData(data_root=tmp_path, hold_out=False)
    assert (data.classes, data.counts().tolist()) == (["bolt", "nut"], [6, 6])
    crowds = data.boxes_of(0)[data.boxes_of(0)["crowd"]]
    assert (crowds["label"].tolist(), crowds["box"].tolist()) == ([0, 1], [[18, 0, 26, 8]] * 2)


@pytest.mark.parametrize(
    ("without_file", "empty_files", "choice", "kept"),
    [(2, 0, None, 20), (12, 0, None, None), (12, 0, "skip", 8), (12, 0, "background", 20), (12, 3, None, 8)],
)
def test_photos_with_no_label_file(without_file, empty_files, choice, kept, tmp_path):
    labels = sorted(write_yolo_photos(tmp_path, counts=(20, 4)).glob("labels/train/*"))
    for file in labels[:without_file]:
        file.unlink()
    for file in labels[without_file:][:empty_files]:
        file.write_text("")
    if kept is None:
        with pytest.raises(InputError, match=r"12 of 20 images have no label file.*unlabelled=skip"):
            BoxData(data_root=tmp_path)
    else:
        assert len(BoxData(data_root=tmp_path, unlabelled=choice)) == kept


def test_the_training_split_tells_what_a_missing_label_file_means_in_validation(tmp_path):
    write_yolo_photos(tmp_path, counts=(20, 17))
    for file in sorted(tmp_path.glob("labels/val/*"))[:2]:
        file.unlink()
    assert len(splits_of("detection", tmp_path)[1]) == 17
    for file in sorted(tmp_path.glob("labels/train/*"))[:3]:
        file.write_text("")
    assert len(splits_of("detection", tmp_path)[1]) == 15


def test_a_comment_or_a_blank_first_line_shifts_none_of_yolos_classes(tmp_path):
    (write_yolo_photos(tmp_path, "1 0.5 0.5 0.5 0.5") / "data.yaml").unlink()
    write(tmp_path / "classes.txt", "#my classes\n#\ncat\n#2\n")
    assert BoxData(data_root=tmp_path).classes == ["cat", "#2"]
    write(tmp_path / "classes.txt", "\ncat\ndog\n")
    with pytest.raises(InputError, match="line 1 is blank"):
        BoxData(data_root=tmp_path)


def test_masks_beside_the_images_do_not_win_over_others_further_up(tmp_path):
    write(tmp_path / "classes.txt", "background\nvessel")
    write_masks(tmp_path / "data", "masks_old")
    write_masks(tmp_path / "data", "../masks")
    with pytest.raises(InputError, match="choose with --ignore"):
        MaskData(data_root=tmp_path)
    for file in tmp_path.glob("masks/*"):
        Image.open(file).save(tmp_path / "data/masks_old" / file.name, compress_level=0)
    assert len(MaskData(data_root=tmp_path, hold_out=False)) == 4


@pytest.mark.parametrize(
    ("heading", "cells", "classes"),
    [
        ("label,x,y", ["cat,5,9", "dog,7,3", "Unlabeled,1,1"], ["cat", "dog"]),
        ("w,x,y", ["1,0,0", "0,1,0", "0,0,1"], ["w", "x", "y"]),
        ("label", ["label_ok", "label_torn", "no_label"], ["label_ok", "label_torn", "no_label"]),
    ],
)
def test_a_classifiers_table_with_misleading_words(heading, cells, classes, tmp_path):
    rows = [f"{name},{cells[at % 3]}" for at, name in enumerate(write_photos(tmp_path / "train"))]
    write(tmp_path / "train/labels.csv", "\n".join([f"filename,{heading}", *rows]))
    assert ClassFolders(data_root=tmp_path, hold_out=False).classes == classes


def test_a_polygon_that_marks_a_region_to_ignore_is_no_class(tmp_path):
    for name in write_photos(tmp_path):
        shapes = [
            dict(label=label, points=[[left, 0], [left + 20, 0], [left, 20]], shape_type="polygon")
            for left, label in ((0, "road"), (30, "DontCare"))
        ]
        write((tmp_path / name).with_suffix(".json"), json.dumps(dict(shapes=shapes)))
    data = MaskData(data_root=tmp_path, hold_out=False)
    assert data.classes == ["background", "road"]
    assert data.pixel_counts[0].sum() == 64 * 64 - data.pixel_counts[0, 1]
