import numpy as np
import pytest
from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as official
from cityscapesscripts.helpers.labels import labels as official_labels
from PIL import Image

from shufflenet_backbone.errors import InputError
from shufflenet_backbone.segmentation.augment import LoadMask, ScaleCropFlip
from shufflenet_backbone.segmentation.dataset import MaskData
from shufflenet_backbone.tasks.transforms import LimitSize
from shufflenet_runtime.images.reading import read_image
from shufflenet_runtime.results import Mask
from tests.support import SMALL, save_image, scores, succeed

MASK = np.kron(np.array([[0, 1, 2], [2, 255, 1]], np.uint8), np.ones((8, 8), np.uint8))
TRAIN_ID = np.array([label.trainId for label in official_labels[:34]], np.uint8)


def write(
    root, mask=MASK, images="images/{}", masks="masks/{}", classes="sky\nroad\ncar", orientation=None, encoding="utf-16"
):
    for split in ("train", "val"):
        save_image(root / images.format(split) / "a.jpg", np.dstack([MASK] * 3), orientation)
        save_image(root / masks.format(split) / "a.png", mask)
    (root / "classes.txt").write_text(classes, encoding=encoding)
    return root


def first_mask(root, **options):
    return LoadMask()(MaskData(data_root=root, **options).get_data_info(0))["gt_seg_map"]


@pytest.mark.parametrize("mask", [MASK, Mask(MASK).index_picture(), np.dstack([MASK] * 3), MASK.astype(np.uint16)])
@pytest.mark.parametrize("layout", [{}, dict(images="{}/img", masks="{}/labels")])
def test_masks_as_people_save_them(tmp_path, mask, layout):
    assert np.array_equal(first_mask(write(tmp_path, mask, **layout)), MASK)
    assert MaskData(data_root=tmp_path).counts().tolist() == [64, 128, 128]


def test_classes_map_by_name_and_void_is_ignored(tmp_path):
    labels = first_mask(write(tmp_path, classes="sky\nvoid\ncar"), classes=["car", "sky"])
    assert labels[::8, ::8].tolist() == [[1, 255, 0], [0, 255, 255]]


def test_two_classes_in_black_and_white(tmp_path):
    assert np.array_equal(first_mask(write(tmp_path, (MASK == 1) * np.uint8(255), classes="rest\ncrack")), MASK == 1)


def test_white_means_in_validation_what_it_means_in_training(tmp_path):
    write(tmp_path, np.where(MASK == 2, 0, MASK).astype(np.uint8), classes="rest\ncrack")
    save_image(tmp_path / "masks/val/a.png", (MASK == 255) * np.uint8(255))
    assert MaskData(data_root=tmp_path, split="val", **MaskData(data_root=tmp_path).class_settings()).counts()[1] == 0


def test_labelmes_list_starts_at_minus_one(tmp_path):
    assert np.array_equal(first_mask(write(tmp_path, classes="__ignore__\n_background_\ncat\ndog")), MASK)


@pytest.mark.parametrize("drawn_upright", [True, False])
def test_masks_follow_a_phone_photo(tmp_path, drawn_upright):
    upright = np.rot90(MASK, -1)
    assert np.array_equal(first_mask(write(tmp_path, upright if drawn_upright else MASK, orientation=6)), upright)
    assert np.abs(read_image(tmp_path / "images/train/a.jpg")[..., 0].astype(int) - upright).max() < 3


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (MASK[:8], "a.png: is 24x8, but its image is 24x16"),
        (MASK // 2 * 7, r"a.png: has values that no class has: \[7"),
        (MASK.astype(np.uint16) * 257, "a.png: has values that no class has"),
        (np.dstack([MASK, MASK, 0 * MASK]), "a.png: is a colour picture"),
    ],
)
def test_bad_masks_are_named(tmp_path, mask, message):
    with pytest.raises(InputError, match=message):
        first_mask(write(tmp_path, mask))


@pytest.mark.parametrize("max_side", [500, 100])
def test_labels_stay_on_their_pixels(max_side):
    mask = np.kron(np.random.randint(0, 4, (4, 6), np.uint8), np.ones((32, 32), np.uint8))
    for _ in range(50):
        sample = ScaleCropFlip((96, 64))(LimitSize(max_side)(dict(img=np.dstack([mask * 80] * 3), gt_seg_map=mask)))
        labels = sample["gt_seg_map"]
        values = sample["img"][..., 0]
        pure = (values % 80 == 0) & (labels != 255)
        assert (values[pure] == labels[pure] * 80).mean() > 0.98
        assert pure.mean() > 0.1


def test_cityscapes_as_downloaded_scores_as_its_own_scripts_do(tmp_path, monkeypatch):
    root = tmp_path / "cityscapes"
    truths = []
    for split in ("train", "val", "test"):
        for number in range(4):
            ids = np.kron(
                np.random.randint(0, 34 if split != "test" else 4, (4, 8), np.uint8), np.ones((16, 16), np.uint8)
            )
            stem = f"{split}/ulm/ulm_00000{number}_000019"
            save_image(
                root / "leftImg8bit" / f"{stem}_leftImg8bit.png", np.dstack([ids * 7, ids % 3 * 99, ids % 5 * 50])
            )
            truth = save_image(root / "gtFine" / f"{stem}_gtFine_labelIds.png", ids)
            if split == "val":
                truths.append(truth)
    common = "--data-root", root, "--work-dir", tmp_path, "--epochs", 10, "--seed", 0, "--cfg-options", *SMALL
    options = "model.backbone.widen_factor=0.5", "train_cfg.val_interval=860"
    succeed("train", "lite_shufflenet_v2_cityscapes", *common, *options)
    ours = scores(tmp_path / "best.pth", tmp_path, "--label-ids", tmp_path / "out")

    for setting, value in dict(
        evalInstLevelScore=False, quiet=True, exportFile=str(tmp_path / "official.json")
    ).items():
        monkeypatch.setattr(official.args, setting, value)
    monkeypatch.setattr(np, "in1d", lambda values, among: np.isin(np.ravel(values), among), raising=False)
    theirs = official.evaluateImgLists(
        sorted(map(str, (tmp_path / "out").iterdir())), list(map(str, truths)), official.args
    )
    assert ours["seg/mIoU"] == pytest.approx(100 * theirs["averageScoreClasses"])
    assert ours["seg/mIoU"] > 0

    assert scores(tmp_path / "best.pth", tmp_path, "--split", "test", "--label-ids", tmp_path / "submission") == {}
    assert len(list((tmp_path / "submission").iterdir())) == 4
    for truth in truths:
        save_image(
            truth.with_name(truth.name.replace("labelIds", "labelTrainIds")), TRAIN_ID[np.asarray(Image.open(truth))]
        )
        truth.unlink()
    assert scores(tmp_path / "best.pth", tmp_path) == ours


def test_camvid(real_data):
    data = MaskData(data_root=real_data / "camvid", split="val", classes=[*"abcdefghijk", "void"])
    assert (len(data), len(data.classes), data.counts().all()) == (101, 11, True)


@pytest.mark.parametrize(
    "classes",
    [
        "2 car\n0 sky\n1 road",
        "car: 2\nsky: 0\nroad: 1",
        "# mine\nsky\nroad\ncar",
        "id,category\n0,sky\n1,road\n2,car",
        "sky, road, car",
    ],
)
def test_class_lists_as_people_write_them(tmp_path, classes):
    assert np.array_equal(first_mask(write(tmp_path, classes=classes)), MASK)
    assert MaskData(data_root=tmp_path).classes == ["sky", "road", "car"]


def test_numbers_in_a_class_list_are_values_unless_they_are_the_names(tmp_path):
    assert MaskData(data_root=write(tmp_path, classes="zone 3\nzone 1\nzone 2")).classes == [
        "zone 3",
        "zone 1",
        "zone 2",
    ]
    data = MaskData(data_root=write(tmp_path, classes="255 car\n1 road\n2 sky"))
    assert dict(zip(data.classes, data.counts().tolist(), strict=True)) == dict(
        background=64, road=128, sky=128, car=64
    )


@pytest.mark.parametrize("classes", ["crack", "rest\ncrack"])
@pytest.mark.parametrize("paint", [1, 255, (0, 0, 0, 255), (200, 0, 0, 255), (255, 255, 255, 255)])
def test_one_object_however_it_is_painted(tmp_path, classes, paint):
    mask = np.multiply.outer(MASK == 1, paint).astype(np.uint8)
    assert np.array_equal(first_mask(write(tmp_path, mask, classes=classes)), MASK == 1)


def indexed(values, colours):
    picture = Image.fromarray(values.astype(np.uint8))
    picture.putpalette(np.array(colours, np.uint8).tobytes())
    return picture


def test_a_palette_that_only_packs_grey_levels_is_read_by_them(tmp_path):
    greys, indices = np.unique(np.where(MASK == 1, 0, MASK), return_inverse=True)
    mask = indexed(indices.reshape(MASK.shape), np.repeat(greys, 3))
    assert np.array_equal(first_mask(write(tmp_path, mask)), np.where(MASK == 1, 0, MASK))


@pytest.mark.parametrize("other", ["train/b", "val/a"])
def test_palettes_that_disagree_stop_the_run(tmp_path, other):
    write(tmp_path, indexed(MASK == 1, [0, 0, 0, 255, 0, 0]))
    save_image(tmp_path / f"images/{other}.jpg", np.dstack([MASK] * 3))
    save_image(tmp_path / f"masks/{other}.png", indexed(MASK == 2, [0, 0, 0, 0, 255, 0]))
    with pytest.raises(InputError, match=f"{other}.png: its palette gives the value 1 the colour"):
        MaskData(data_root=tmp_path, split="val", **MaskData(data_root=tmp_path).class_settings())


def test_a_lone_class_name_may_be_a_number(tmp_path):
    write(tmp_path, (MASK == 1).astype(np.uint8))
    (tmp_path / "classes.txt").unlink()
    assert MaskData(data_root=tmp_path, mask_classes=1).classes == ["background", "1"]


def test_ones_in_some_masks_and_white_in_others(tmp_path):
    write(tmp_path, (MASK == 1).astype(np.uint8), classes="rest\ncrack")
    save_image(tmp_path / "masks/val/a.png", (MASK == 1) * np.uint8(255))
    assert np.array_equal(first_mask(tmp_path, split="val", **MaskData(data_root=tmp_path).class_settings()), MASK == 1)
    for kind, suffix in (("images", "jpg"), ("masks", "png")):
        (tmp_path / f"{kind}/val/a.{suffix}").rename(tmp_path / f"{kind}/train/b.{suffix}")
    with pytest.raises(InputError, match="white_is_a_class=True"):
        MaskData(data_root=tmp_path)
    assert MaskData(data_root=tmp_path, white_is_a_class=True, hold_out=False).counts().tolist() == [512, 256]


@pytest.mark.parametrize("classes", ["Mine\nbackground\nroad\ncar", "0 sky\n1 road\ncar"])
def test_a_list_whose_numbering_is_unclear_stops_the_run(tmp_path, classes):
    with pytest.raises(InputError, match="unclear which value each line names"):
        first_mask(write(tmp_path, classes=classes))


def test_two_class_lists_must_agree(tmp_path):
    (write(tmp_path) / "labels.txt").write_text("road\nsky\ncar")
    with pytest.raises(InputError, match="could list the classes, and so could"):
        first_mask(tmp_path)
