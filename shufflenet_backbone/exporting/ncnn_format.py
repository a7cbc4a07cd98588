"""``--format ncnn``, through pnnx."""

import copy
import subprocess
import tempfile
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import ncnn
import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from ..backbone import ChannelShuffle
from ..errors import InputError
from .job import Job, Written

PRECISIONS = ("fp32", "fp16")


class _ForNcnn(nn.Module):
    """With shuffles that pnnx knows, and without argmax, which its ncnn back end does not."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = copy.deepcopy(model)
        for unit in list(self.model.modules()):
            if isinstance(shuffle := getattr(unit, "shuffle", None), ChannelShuffle):
                unit.shuffle = nn.ChannelShuffle(shuffle.groups) if shuffle.groups > 1 else nn.Identity()

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return tuple(tree_leaves(self.model.scores(pixels)))


def write(job: Job) -> Written:
    pixels = job.pixels.float().contiguous()
    param, weights = job.folder / "model.param", job.folder / "model.bin"
    if (converter := find_spec("pnnx")) is None or converter.origin is None:
        raise ModuleNotFoundError(name="pnnx")
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer's, about sizes becoming constants
        torch.jit.trace(_ForNcnn(job.model).eval(), pixels, check_trace=False).save(f"{scratch}/model.pt")
        shape, half = ",".join(map(str, pixels.shape)), int(job.precision == "fp16")
        command = [str(Path(converter.origin).with_name("pnnx")), "model.pt", f"inputshape=[{shape}]", f"fp16={half}"]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
        if done.returncode:
            raise InputError(f"pnnx could not convert the model: {done.stderr[-300:]}")
        for file in (param, weights):
            file.write_bytes(Path(scratch, f"model.ncnn{file.suffix}").read_bytes())

    net = ncnn.Net()
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = net.opt.use_bf16_storage = False
    if net.load_param(str(param)) or net.load_model(str(weights)):
        raise InputError("ncnn cannot load what pnnx made of the model")

    def run(pixels: Tensor) -> dict[str, np.ndarray]:
        image = pixels[0].float().contiguous().numpy()
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(image).clone())
            names = [f"out{index}" for index in range(len(net.output_names()))]
            return {name: np.array(extractor.extract(name)[1])[None] for name in names}

    return Written("in0: float, RGB x height x width, from 0 to 255, as Mat::from_pixels gives", run, "ran it in ncnn")
