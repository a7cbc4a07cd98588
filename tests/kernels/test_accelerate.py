import gc
import multiprocessing
import random
import resource
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torchvision
from mmengine.registry import MODELS, init_default_scope
from torch import nn
from torch.nn import functional

from shufflenet_backbone import ShuffleNet, accelerate
from shufflenet_backbone.errors import InputError
from shufflenet_backbone.kernels import accelerated, chains, compiler
from shufflenet_backbone.kernels.lowering import lower
from shufflenet_backbone.kernels.processor import host_processor
from shufflenet_backbone.tasks.reading import read_config
from tests.kernels.networks import Calls, random_layers
from tests.support import assert_near, python, with_statistics

pytestmark = pytest.mark.usefixtures("instruction_set")


@pytest.fixture(autouse=True)
def small_inputs_take_every_path(monkeypatch):
    monkeypatch.setattr(accelerated, "WORK_PER_THREAD", 1)
    monkeypatch.setattr(chains, "CACHE_BUDGET", 32 << 10)
    monkeypatch.setattr(chains, "MIN_BAND_PIXELS", 1)
    with torch.no_grad():
        yield


@pytest.mark.parametrize("seed", range(10))
def test_random_backbones_match_pytorch(seed):
    choose = random.Random(seed).choice
    arch = choose(["v1", "v1", "v2"])
    model = ShuffleNet(
        arch,
        groups=choose([1, 2, 3, 4, 8]),
        widen_factor=choose([0.25, 0.4, 0.5, 1] if arch == "v1" else [0.5, 1]),
        out_indices=choose([(0, 1, 2, 3), (1, 2), (3,)]),
        shuffle=choose([True, True, False]),
        with_se=choose([True, False, False]),
        act_cfg=dict(type=choose(["ReLU"] * 4 + ["HSwish", "LeakyReLU", "SiLU"])),
    )
    images = torch.randn(choose([1, 2, 3]), 3, choose(range(1, 130)), choose(range(1, 130)))
    fast = accelerate(with_statistics(model), images, threads=choose([1, 2, 3]))
    assert_near(fast(images), model(images))


@pytest.mark.parametrize("seed", range(12))
def test_random_layers_match_pytorch(seed):
    model, images = random_layers(seed)
    assert_near(accelerate(model, images, threads=1 + seed % 2)(images), model(images))


@pytest.mark.parametrize(
    ("name", "scope"),
    [
        ("ssdlite_shufflenet_g2_coco", "mmdet"),
        ("shufflenet_v2_x0.5_imagenet", "mmengine"),
        ("lite_shufflenet_g2_cityscapes", "mmseg"),
    ],
)
def test_whole_models_from_plain_pixels(name, scope):
    config = read_config(name, {"model.backbone.widen_factor": 0.5})
    init_default_scope(scope)
    pixels = torch.randint(0, 256, (24, 150, 211, 3), dtype=torch.uint8).permute(0, 3, 1, 2)
    model = with_statistics(MODELS.build(config.model), pixels)
    fast = accelerated.Accelerated(model.network, threads=2)(pixels[:1])
    expected = model.double().network(pixels[:1])
    if scope == "mmseg":
        assert len(expected.unique()) > 5
        assert (fast != expected).float().mean() < 1e-3  # near ties
    else:
        # Random layers magnify rounding: PyTorch's own FP32 is up to 1e-4 from its FP64 here.
        assert_near(fast, torch.utils._pytree.tree_map(torch.Tensor.float, expected), tolerance=3e-4)


def test_a_network_written_elsewhere():
    model, images = with_statistics(torchvision.models.shufflenet_v2_x0_5()), torch.randn(2, 3, 64, 64)
    assert_near(accelerate(model, images)(images), model(images))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: nn.Flatten()(x.mean((2, 3), keepdim=True)),
        lambda x: dict(a=[x, x], b=torch.cat([x, x], 1)),
        lambda x: functional.avg_pool2d(torch.cat([x, 1 - x, x], 1), 3, 1, 1),
        lambda x: x[:, :10] * x[:, 10:].sigmoid().mean((2, 3), keepdim=True) + x[:, 5:15],
        lambda x: functional.interpolate(x, scale_factor=1.7) + 2,
        lambda x: functional.interpolate(x, scale_factor=1.05, mode="bilinear"),
        lambda x: functional.interpolate(x, scale_factor=2.05),
        lambda x: functional.interpolate(x, (5, 40), mode="bilinear", align_corners=True).relu(),
        lambda x: functional.interpolate(torch.cat([x, x * 3 - 2] * 2, 1)[:, :40], (50, 7), mode="bilinear").argmax(1),
        lambda x: functional.max_pool2d(functional.hardsigmoid(x), (2, 3), padding=1).argmax(1),
    ],
)
def test_ops_alone(function):
    images = torch.randn(2, 20, 13, 19)
    assert_near(accelerate(Calls(function), images)(images), function(images))


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (ShuffleNet(norm_cfg=dict(type="GN")), "group_norm"),
        (nn.MaxPool2d(3, dilation=2), "dilation"),
        (Calls(torch.cumsum, 1), "cumsum"),
        (Calls(lambda x: x.view(1, -1)), "reshaping"),
        (Calls(lambda x: x.chunk(3, 1)[0].relu_() + x), "in place"),
        (Calls(lambda x: torch.cat([x, x])), "cat along"),
    ],
)
def test_an_unsupported_op_is_named(model, name):
    with pytest.raises(InputError, match=name):
        accelerate(model, torch.randn(1, 3, 32, 32))


def test_pixels_cannot_be_an_output():
    with pytest.raises(InputError, match="integer outputs"):
        accelerate(Calls(lambda x: x[:, :2]), torch.zeros(1, 3, 32, 32, dtype=torch.uint8))


def test_int8_refuses_a_view_that_is_partly_fp32():
    both = Calls(lambda x: torch.cat([functional.max_pool2d(x, 8), x.mean((2, 3), keepdim=True)], 1))
    images = torch.randn(4, 3, 8, 8)
    with pytest.raises(InputError, match="int8 cannot join"):
        accelerate(nn.Sequential(both, nn.Conv2d(6, 4, 1)), images, "int8", calibration=[images])


def test_other_inputs_are_handled_or_refused():
    model, images = with_statistics(ShuffleNet(widen_factor=0.25)), torch.randn(2, 3, 64, 64)
    fast = accelerate(model, images)
    transposed, broadcast = images.transpose(2, 3), images[:1].expand(5, -1, -1, -1)
    for other in (images[:, :, 3::2], images.contiguous(memory_format=torch.channels_last), transposed, broadcast):
        assert_near(fast(other), model(other))
    assert fast(images[:0])[0].shape == (0, 48, 8, 8)
    huge = torch.zeros(1).expand(1, 3, 30_000, 30_000)
    for wrong in (
        images.double(),
        images.byte(),
        images[0],
        images[:, :2],
        images[..., :0],
        images.numpy(),
        images.to("meta"),
        huge,
    ):
        with pytest.raises(InputError):
            fast(wrong)


def test_threads_share_a_model_and_results_stay_as_they_were():
    model, batches = with_statistics(ShuffleNet(widen_factor=0.25)), torch.randn(24, 1, 3, 48, 48)
    fast = accelerate(model, batches[0], threads=2)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fast, batches))
    assert_near(results, list(map(model, batches)))


def test_a_forked_process_gets_threads_of_its_own():
    images = torch.randn(1, 3, 32, 32)
    fast = accelerate(nn.Conv2d(3, 8, 3), images, threads=2)
    child = multiprocessing.get_context("fork").Process(target=fast, args=[images], daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_fork_waits_for_another_threads_lowering(monkeypatch):
    fast, lowering, lower = (
        accelerate(nn.ReLU(), torch.ones(1, 3, 8, 8), threads=1),
        threading.Event(),
        accelerated.lower,
    )
    monkeypatch.setattr(accelerated, "lower", lambda *job: lowering.set() or time.sleep(0.3) or lower(*job))
    (thread := threading.Thread(target=fast, args=[torch.ones(1, 3, 9, 9)])).start()
    lowering.wait()
    child = multiprocessing.get_context("fork").Process(target=fast, args=[torch.ones(1, 3, 7, 7)], daemon=True)
    child.start()
    for each in (child, thread):
        each.join(60)
    assert child.exitcode == 0


def test_a_thread_may_go_on_after_the_main_one():
    script = """import threading, torch, shufflenet_backbone
images = -torch.ones(2, 3, 8, 8)
fast = shufflenet_backbone.accelerate(torch.nn.ReLU(), images, threads=2)
threading.Thread(target=lambda: threading.main_thread().join() or print(fast(images).max().item())).start()"""
    assert python("-c", script).strip() == "0.0"


def test_helper_threads_end_with_their_model():
    images, before = torch.randn(2, 3, 8, 8), set(Path("/proc/self/task").iterdir())
    fast = accelerate(nn.ReLU(), images, threads=2)
    (helper,) = set(Path("/proc/self/task").iterdir()) - before
    del fast
    gc.collect()
    assert any(not helper.exists() or time.sleep(0.01) for _ in range(6000))


def test_memory_is_flat_over_ten_thousand_calls():
    images = torch.randn(1, 3, 32, 32)
    fast = accelerate(ShuffleNet(widen_factor=0.25), images, threads=1)

    def resident_after(calls):
        for _ in range(calls):
            fast(images)
        with open("/proc/self/statm") as status:  # noqa: PTH123
            return int(status.read().split()[1]) * resource.getpagesize()

    assert -resident_after(200) + resident_after(10_000) < 1 << 20


def test_a_damaged_cache_file_is_compiled_again():
    images = torch.randn(1, 3, 8, 8)
    graph = accelerate(nn.ReLU(), images).graph_for(images)
    kernel = lower(graph, host_processor(), None, 1).kernels[0]
    code, file = (compiler.object_code(kernel, host_processor()), compiler._cache_file(kernel, host_processor()))
    file.write_bytes(file.read_bytes()[:-50])
    assert len(compiler.object_code(kernel, host_processor())) == len(code)
