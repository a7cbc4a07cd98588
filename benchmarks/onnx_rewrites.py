"""Time our ONNX export of a backbone in ONNX Runtime, beside what ``torch.onnx.export`` makes of it."""

import io
import statistics
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto

from shufflenet_backbone import ShuffleNet
from shufflenet_backbone.exporting.onnx_builder import Builder
from shufflenet_backbone.exporting.onnx_graph import Translation
from shufflenet_backbone.graph.tracing import trace
from shufflenet_backbone.tasks.pixel_model import Normalize

from .tables import print_header, print_row
from .timing import interleaved

SIDE = 320
VARIANTS = [
    dict(groups=1),
    dict(groups=2),
    dict(groups=3),
    dict(groups=4),
    dict(groups=8),
    dict(groups=3, widen_factor=0.5),
    dict(arch="v2"),
    dict(arch="v2", widen_factor=0.5),
]


class _FromPixels(torch.nn.Sequential):
    """Layers that take their input as our exports do, with the colours last."""

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return super().forward(pixels.permute(0, 3, 1, 2).contiguous())


def _plain_export(network: torch.nn.Sequential, pixels: np.ndarray) -> bytes:
    """Return the network as PyTorch exports it."""
    file = io.BytesIO()
    module = _FromPixels(*network).eval()
    torch.onnx.export(module, torch.from_numpy(pixels), file, input_names=["pixels"], dynamo=False)
    return file.getvalue()


def _our_exports(network: torch.nn.Sequential) -> dict[str, bytes]:
    """Return the network as we export it, both without and with padding its channels to whole vectors."""
    graph = trace(network, (3, SIDE, SIDE), torch.uint8)
    any_shape = [None, None, None, None]
    models = {}
    for name, vector in (("unpadded", 1), ("padded", 16)):
        builder = Builder()
        translation = Translation(graph, builder, vector=vector)
        outputs = {translation.output(output.view): (TensorProto.FLOAT, any_shape) for output in graph.outputs}
        models[name] = builder.model(["batch", "height", "width", 3], outputs).SerializeToString()
    return models


def _call_on_one_thread(model: bytes, pixels: np.ndarray) -> Callable[[], object]:
    """Return a call that runs a model on the pixels in ONNX Runtime."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    return partial(session.run, None, dict(pixels=pixels))


def main() -> None:
    """Print a table that has a row for each variant of the backbone."""
    warnings.simplefilter("ignore")
    pixels = np.random.randint(0, 256, (1, SIDE, SIDE, 3), np.uint8)
    gains = []
    print_header(f"Backbone at {SIDE}x{SIDE}, ms", "Plain", "Ours, unpadded", "Ours", "Gain")
    for variant in VARIANTS:
        network = torch.nn.Sequential(Normalize({}), ShuffleNet(**variant).eval())
        models = dict(plain=_plain_export(network, pixels)) | _our_exports(network)
        ms = interleaved({name: _call_on_one_thread(model, pixels) for name, model in models.items()})
        gain = ms["plain"] / ms["padded"]
        gains.append(gain)
        settings = ", ".join(f"{key}={value}" for key, value in variant.items())
        print_row(settings, ms["plain"], ms["unpadded"], ms["padded"], gain)
    print_row("Geometric mean", "", "", "", statistics.geometric_mean(gains))


if __name__ == "__main__":
    main()
