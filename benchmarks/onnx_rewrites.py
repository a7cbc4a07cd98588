"""What each rewrite of the ONNX export gains in ONNX Runtime, over ``torch.onnx.export`` of the same backbone."""

import io
import statistics
import warnings
from functools import partial

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto

from shufflenet_backbone import ShuffleNet
from shufflenet_backbone.exporting.onnx_graph import Builder, Translation
from shufflenet_backbone.graph.tracing import trace
from shufflenet_backbone.tasks.pixel_model import Normalize

from .timing import interleaved, print_header, print_row

VARIANTS = [
    *(dict(groups=groups) for groups in (1, 2, 3, 4, 8)),
    dict(groups=3, widen_factor=0.5),
    dict(arch="v2"),
    dict(arch="v2", widen_factor=0.5),
]


class FromPixels(torch.nn.Sequential):
    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return super().forward(pixels.permute(0, 3, 1, 2).contiguous())


def session(model: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


def main() -> None:
    warnings.simplefilter("ignore")
    pixels, gains = np.random.randint(0, 256, (1, 320, 320, 3), np.uint8), []
    print_header("Backbone at 320x320, ms", "Plain", "Ours, unpadded", "Ours", "Gain")
    for variant in VARIANTS:
        layers, plain = (Normalize({}), ShuffleNet(**variant).eval()), io.BytesIO()
        torch.onnx.export(
            FromPixels(*layers).eval(), torch.from_numpy(pixels), plain, input_names=["pixels"], dynamo=False
        )
        models, graph = dict(plain=plain.getvalue()), trace(torch.nn.Sequential(*layers), (3, 320, 320), torch.uint8)
        for name, vector in dict(unpadded=1, padded=16).items():
            translation = Translation(graph, builder := Builder(), vector=vector)
            outputs = {translation.output(output.view): (TensorProto.FLOAT, [None] * 4) for output in graph.outputs}
            models[name] = builder.model(["batch", "height", "width", 3], outputs).SerializeToString()
        ms = interleaved(
            {name: partial(session(model).run, None, dict(pixels=pixels)) for name, model in models.items()}
        )
        gains.append(ms["plain"] / ms["padded"])
        print_row(", ".join(f"{key}={value}" for key, value in variant.items()), *ms.values(), gains[-1])
    print_row("Geometric mean", "", "", "", statistics.geometric_mean(gains))


if __name__ == "__main__":
    main()
