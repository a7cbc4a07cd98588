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
    folder, options = tmp_path_factory.mktemp("demo"), ["model.backbone.widen_factor=0.25", "model.neck.channels=32"]
    flags = "--demo", "--epochs", 4, "--seed", 0, "--work-dir", folder
    succeed("train", "anchorfree_shufflenet_g2_coco", *flags, "--cfg-options", *options)
    return folder


def test_it_has_no_more_multiply_adds_than_ssdlite():
    ours, ssdlite = (multiply_adds(coco_model(name), torch.zeros(1, 3, 320, 320)) for name in ("anchorfree", "ssdlite"))
    assert ours <= ssdlite


@pytest.mark.parametrize("seed", range(8))
def test_a_batch_is_assigned_as_mmdet_assigns_each_image(seed):
    torch.manual_seed(seed)
    head = coco_model("anchorfree").bbox_head
    height, width = torch.randint(2, 6, (2,)).tolist()
    squares = head.anchors_for([torch.empty(1, 1, height * scale, width * scale) for scale in (4, 2, 1)])
    cells = torch.cat([squares.view(-1, 2, 2).mean(1), (squares[:, 2:] - squares[:, :2]) / 4], 1)
    images = torch.tensor([1] + [2] * 4 + [3] * 25)  # the first has no object
    corners = torch.rand(len(images), 2) * torch.tensor([width, height]) * 24
    objects = torch.cat([corners, corners + 2 + 60 * torch.rand_like(corners)], 1)
    labels = torch.randint(5, images.shape)
    logits, boxes = torch.randn(4, len(cells), 5), squares + 4 * torch.randn(4, len(cells), 4)

    winners, overlaps = assign_cells(head.assigner, logits, boxes, cells, objects, labels, images)
    assert (winners[3] < len(objects)).sum() > 10
    for image in range(4):
        own = torch.nonzero(images == image)[:, 0]
        stock = head.assigner.assign(
            InstanceData(scores=logits[image], bboxes=boxes[image], priors=cells),
            InstanceData(bboxes=objects[own], labels=labels[own]),
        )
        assert winners[image].tolist() == torch.cat([torch.tensor([len(objects)]), own])[stock.gt_inds].tolist()
        torch.testing.assert_close(overlaps[image], stock.max_overlaps.clamp(0))


def test_the_average_is_mmdets():
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    ours, stock = (kind(model, 0.1, gamma=3, update_buffers=True) for kind in (BatchedExpMomentumEMA, ExpMomentumEMA))
    for _ in range(9):
        torch.nn.init.normal_(model[0].weight)
        model(torch.randn(5, 3))
        for average in (ours, stock):
            average.update_parameters(model)
    torch.testing.assert_close(ours.state_dict(), stock.state_dict())


def test_empty_images_teach_background_except_in_crowds():
    head = coco_model("anchorfree").bbox_head
    logits, deltas = (
        [torch.zeros(1, values, side, side, requires_grad=True) for side in (16, 8, 4)] for values in (80, 4)
    )
    crowd = InstanceData(bboxes=torch.tensor([[0.0, 0, 64, 128]]))
    sum(head.loss_by_feat(logits, deltas, [NOTHING], [{}], [crowd]).values()).backward()
    assert (logits[0].grad[0, 0, 8] > 0).tolist() == [False] * 8 + [True] * 8


def test_the_demo_learns_on_every_engine(demo):
    eager = scores(demo / "best.pth", demo, "--engine", "torch")
    assert eager["coco/mAP_50"] > 0.5
    assert scores(demo / "best.pth", demo, "--engine", "kernels") == pytest.approx(eager, abs=1e-3)
    assert scores(demo / "best.pth", demo, "--precision", "int8")["coco/mAP"] == pytest.approx(
        eager["coco/mAP"], abs=0.03
    )
