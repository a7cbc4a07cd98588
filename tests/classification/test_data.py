import numpy as np
import pytest
import torchvision.transforms as stock
from PIL import Image

from shufflenet_backbone.classification.augment import RandomCropFlip
from shufflenet_backbone.classification.dataset import ClassFolders
from shufflenet_backbone.errors import InputError
from shufflenet_backbone.tasks.transforms import CentreCrop
from shufflenet_backbone.weights.imagenet import class_ids
from shufflenet_runtime.results import readable_name
from tests.support import save_image


def tree(root, *files):
    for file in files:
        save_image(root / file, np.zeros((8, 8), np.uint8), format="PNG")
    return root


def labelled(root, split, **options):
    data = ClassFolders(data_root=root, split=split, **options)
    return {
        path.decode().split("/")[-1]: data.classes[label] for path, label in zip(data.paths, data.labels, strict=True)
    }


def test_a_class_missing_from_validation_shifts_nothing(tmp_path):
    tree(tmp_path, "train/ant/1.jpg", "train/bee/2.JPG", "train/.ipynb_checkpoints/3.jpg", "valid/bee/sub/4.png")
    classes = ClassFolders(data_root=tmp_path).classes
    assert classes == ["ant", "bee"]
    assert ClassFolders(data_root=tmp_path, split="val", classes=classes).labels.tolist() == [1]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("meta/val.txt", "a.JPEG 1\r\n\r\nb.JPEG 0\r\n"),
        ("val.txt", "val\\a.JPEG\tn02\nb.JPEG\tn01"),
        ("LOC_val_solution.csv", "ImageId,PredictionString\na,n02 1 2 3 4\nb,n01 1 2 3 4"),
    ],
)
def test_imagenets_flat_validation_folder(tmp_path, file, text):
    tree(tmp_path, "train/n01/1.JPEG", "train/n02/2.JPEG", "val/a.JPEG", "val/b.JPEG")
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(text)
    assert labelled(tmp_path, "val") == {"a.JPEG": "n02", "b.JPEG": "n01"}


def test_a_flat_folder_without_a_list_is_an_error(tmp_path):
    with pytest.raises(InputError, match="no list of labels"):
        labelled(tree(tmp_path, "train/n01/1.JPEG", "val/a.JPEG"), "val")


def test_folders_without_splits_are_shared_out_by_class(tmp_path):
    tree(tmp_path, *(f"{name}/{name}{number}.jpg" for name in ("bus", "car", "train") for number in range(5)))
    train = labelled(tmp_path, "train")
    val = labelled(tmp_path, "val")
    assert (len(train), sorted(val.values()), train.keys() & val.keys()) == (12, ["bus", "car", "train"], set())


@pytest.mark.parametrize("splits", [("training_set", "test_set"), ("seg_train", "seg_test"), ("first", "second")])
def test_split_folders_never_become_classes(tmp_path, splits):
    tree(tmp_path, *(f"{split}/{name}/{name}.jpg" for split in splits for name in ("cat", "dog")))
    if "first" in splits:
        with pytest.raises(InputError, match="its classes could be"):
            labelled(tmp_path, "train")
    else:
        assert (
            labelled(tmp_path, "train", hold_out=False)
            == labelled(tmp_path, "test")
            == {"cat.jpg": "cat", "dog.jpg": "dog"}
        )


def test_imagenet_ids_have_their_names():
    assert [readable_name(class_ids()[index]) for index in (0, 701)] == ["tench", "parachute"]
    assert (len(class_ids()), class_ids()[701], readable_name("ant")) == (1000, "n03888257", "ant")


def test_crops_agree_with_torchvision():
    image = np.dstack([*np.meshgrid(np.linspace(0, 255, 500), np.linspace(0, 255, 375)), np.zeros((375, 500))]).astype(
        np.uint8
    )
    expected = stock.CenterCrop(224)(stock.Resize(256)(Image.fromarray(image)))
    assert np.abs(CentreCrop((224, 224))(dict(img=image))["img"].astype(int) - expected).max() <= 2
    ours = [RandomCropFlip((8, 8))._crop(image).shape[:2] for _ in range(2000)]
    theirs = [
        stock.RandomResizedCrop.get_params(Image.new("1", (500, 375)), (0.08, 1), (3 / 4, 4 / 3))[2:]
        for _ in range(2000)
    ]
    assert np.quantile(ours, [0.1, 0.5, 0.9], 0) == pytest.approx(np.quantile(theirs, [0.1, 0.5, 0.9], 0), rel=0.06)
