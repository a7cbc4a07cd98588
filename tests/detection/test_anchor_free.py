import shutil

import pytest
import torch
from mmdet.models.layers import ExpMomentumEMA
from mmengine.registry import MODELS, init_default_scope
from mmengine.structures import InstanceData

from shufflenet_backbone.detection.assignment import assign_cells
from shufflenet_backbone.detection.averaging import BatchedExpMomentumEMA
from shufflenet_backbone.pruning import multiply_adds
from shufflenet_backbone.tasks.reading import read_config
from tests.support import scores, succeed

NOTHING = InstanceData(bboxes=torch.zeros(0, 4), labels=torch.zeros(0, dtype=int))


def coco_model(name):
    config = read_config(f"{name}_shufflenet_g2_coco")
    init_default_scope("mmdet")
    return MODELS.build(config.model)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    options = ["model.backbone.widen_factor=0.25", "model.neck.channels=32", "train_cfg.val_interval=9"]
    # At this rate, three epochs reach an mAP_50 of 0.73 to 0.75 on each of three seeds.
    flags = "--demo", "--epochs", 3, "--lr", 0.008, "--seed", 0, "--work-dir", folder
    succeed("train", "anchorfree_shufflenet_g2_coco", *flags, "--cfg-options", *options)
    return folder


@pytest.fixture(scope="module")
def head():
    return coco_model("anchorfree").bbox_head


def test_it_has_no_more_multiply_adds_than_ssdlite():
    pixels = torch.zeros(1, 3, 320, 320)
    assert multiply_adds(coco_model("anchorfree"), pixels) <= multiply_adds(coco_model("ssdlite"), pixels)


@pytest.mark.parametrize("seed", range(8))
def test_a_batch_is_assigned_as_mmdet_assigns_each_image(head, seed):
    torch.manual_seed(seed)
    height, width = torch.randint(2, 6, (2,)).tolist()
    squares = head.anchors_for([torch.empty(1, 1, height * scale, width * scale) for scale in (4, 2, 1)])
    centres = squares.view(-1, 2, 2).mean(1)
    strides = (squares[:, 2:] - squares[:, :2]) / 4
    cells = torch.cat([centres, strides], 1)
    image_of_object = torch.tensor([1] + [2] * 4 + [3] * 25)  # the first image has no object
    corners = torch.rand(len(image_of_object), 2) * torch.tensor([width, height]) * 24
    objects = torch.cat([corners, corners + 2 + 60 * torch.rand_like(corners)], 1)
    labels = torch.randint(5, image_of_object.shape)
    logits = torch.randn(4, len(cells), 5)
    boxes = squares + 4 * torch.randn(4, len(cells), 4)

    assigned, ious = assign_cells(head.assigner, logits, boxes, cells, objects, labels, image_of_object)
    no_object = len(objects)
    assert (assigned[3] < no_object).sum() > 10
    for image in range(4):
        rows = torch.nonzero(image_of_object == image)[:, 0]
        stock = head.assigner.assign(
            InstanceData(scores=logits[image], bboxes=boxes[image], priors=cells),
            InstanceData(bboxes=objects[rows], labels=labels[rows]),
        )
        row_of_stock_index = torch.cat([torch.tensor([no_object]), rows])  # MMDet counts from 1, with 0 for none
        assert assigned[image].tolist() == row_of_stock_index[stock.gt_inds].tolist()
        torch.testing.assert_close(ious[image], stock.max_overlaps.clamp(0))


def test_the_average_is_mmdets():
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    ours = BatchedExpMomentumEMA(model, momentum=0.1, gamma=3, update_buffers=True)
    stock = ExpMomentumEMA(model, momentum=0.1, gamma=3, update_buffers=True)
    for _ in range(9):
        torch.nn.init.normal_(model[0].weight)
        model(torch.randn(5, 3))
        ours.update_parameters(model)
        stock.update_parameters(model)
    torch.testing.assert_close(ours.state_dict(), stock.state_dict())


def test_empty_images_teach_background_except_in_crowds(head):
    logits = [torch.zeros(1, 80, side, side, requires_grad=True) for side in (16, 8, 4)]
    deltas = [torch.zeros(1, 4, side, side, requires_grad=True) for side in (16, 8, 4)]
    left_half = InstanceData(bboxes=torch.tensor([[0.0, 0, 64, 128]]))
    losses = head.loss_by_feat(logits, deltas, [NOTHING], [{}], [left_half])
    sum(losses.values()).backward()
    middle_row = logits[0].grad[0, 0, 8]
    assert (middle_row > 0).tolist() == [False] * 8 + [True] * 8


def test_the_demo_learns_on_every_engine(demo, tmp_path):
    eager = scores(demo / "best.pth", demo, "--engine", "torch")
    assert eager["coco/mAP_50"] > 0.5
    assert scores(demo / "best.pth", demo, "--engine", "kernels") == pytest.approx(eager, abs=1e-3)

    # Calibrating on the usual 200 images would take longer than the training did.
    for image in sorted(demo.glob("demo_data/train2017/*.jpg"))[:20]:
        shutil.copy(image, tmp_path)
    int8 = scores(demo / "best.pth", demo, "--precision", "int8", "--calibration-root", tmp_path)
    assert int8["coco/mAP"] == pytest.approx(eager["coco/mAP"], abs=0.03)
