"""The peers: a network in ONNX Runtime, OpenVINO and ncnn, at each precision that their Python packages offer.

A peer's name is its runtime and then its precision, such as ``"OpenVINO INT8"``.
"""

import logging
import subprocess
import sys
import warnings
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path

import ncnn
import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime import quantization

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # OpenVINO then uses a stub that sends nothing
import openvino  # noqa: E402

from shufflenet_backbone.compat.torchscript import save_traced  # noqa: E402

Runner = Callable[[np.ndarray], list[np.ndarray]]  # runs a network on a batch of floats, and returns its outputs
RUNTIMES = ("ONNX Runtime", "OpenVINO", "ncnn")
FP32_PEERS = tuple(f"{runtime} FP32" for runtime in RUNTIMES)

onnxruntime.set_default_logger_severity(3)  # errors only


def fastest(ms: Mapping[str, float], precision: str = "") -> str:
    """Return the name of the fastest peer.

    Args:
        ms: Each contender's time, by its name. Contenders that are not peers are ignored.
        precision: The only precision to consider, such as ``"FP32"``. By default, all are considered.
    """
    peers = [name for name in ms if name.startswith(RUNTIMES) and name.endswith(precision)]
    return min(peers, key=lambda name: ms[name])


def comparison_cells(ms: Mapping[str, float]) -> list[object]:
    """Return six cells of a table: a peer's time, ours and the gain, first in FP32 and then at any precision.

    Args:
        ms: Each contender's time, by its name. Ours are named ``fp32`` and ``int8``.
    """
    fp32_peer = fastest(ms, "FP32")
    best_peer = fastest(ms)
    in_fp32 = [ms[fp32_peer], ms["fp32"], ms[fp32_peer] / ms["fp32"]]
    at_any_precision = [f"{ms[best_peer]:.2f} {best_peer}", ms["int8"], ms[best_peer] / ms["int8"]]
    return [*in_fp32, *at_any_precision]


def calls_on(images: np.ndarray, runners: Mapping[str, Runner]) -> dict[str, Callable[[], object]]:
    """Return a call for each peer that runs it on one batch, ready to be timed.

    Args:
        images: The batch.
        runners: The peers, by name.
    """
    return {name: partial(run, images) for name, run in runners.items()}


class Peers:
    """The files that the peers need for one network. They are for one fixed shape, which suits each runtime best.

    Args:
        folder: Where ``of_module`` or ``of_onnx`` wrote the files.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def of_module(
        cls,
        module: torch.nn.Module,
        example: torch.Tensor,
        folder: Path,
        low_precision: bool = True,
        module_for_ncnn: torch.nn.Module | None = None,
    ) -> "Peers":
        """Convert a PyTorch module for all three runtimes.

        Args:
            module: The network.
            example: A batch, which fixes the shape and calibrates INT8.
            folder: Where to write the files.
            low_precision: Whether to have INT8 and BF16 peers too.
            module_for_ncnn: What to convert for ncnn instead, where its converter, pnnx, cannot take ``module``.
        """
        (folder / "int8.onnx").unlink(missing_ok=True)  # an earlier network may have left one
        one_image = example[:1]  # ncnn has no batches
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                module, (example,), folder / "fp32.onnx", input_names=["input"], dynamo=False, opset_version=17
            )
            save_traced(module_for_ncnn or module, one_image, folder / "model.pt")

        pnnx = Path(sys.executable).with_name("pnnx")
        shape = ",".join(str(extent) for extent in one_image.shape)
        command = [str(pnnx), "model.pt", "fp16=0", f"inputshape=[{shape}]"]
        subprocess.run(command, cwd=folder, capture_output=True, check=True)
        if low_precision:
            _quantise(folder, example.numpy())
        return cls(folder)

    @classmethod
    def of_onnx(cls, model: onnx.ModelProto, example: np.ndarray, folder: Path) -> "Peers":
        """Prepare an ONNX model for ONNX Runtime and OpenVINO. ncnn is left out, since pnnx fails on the rivals' files.

        Args:
            model: A model with one input, which has a fixed shape and is called ``input``.
            example: A batch to calibrate INT8 on.
            folder: Where to write the files.
        """
        onnx.save(model, folder / "fp32.onnx")
        _quantise(folder, example)
        return cls(folder)

    def runners(self, threads: int, only: Collection[str] | None = None) -> dict[str, Runner]:
        """Load each peer that there are files for, and return them by name.

        Args:
            threads: How many threads each peer may use.
            only: The names of the peers to load. By default, all are loaded.
        """
        fp32_file = self.folder / "fp32.onnx"
        int8_file = self.folder / "int8.onnx"
        ncnn_file = self.folder / "model.ncnn.param"
        loaders: dict[str, Callable[[int], Runner]] = {
            "ONNX Runtime FP32": partial(_in_onnxruntime, fp32_file),
            "OpenVINO FP32": partial(_in_openvino, fp32_file, "f32"),
        }
        if ncnn_file.exists():
            loaders["ncnn FP32"] = partial(_in_ncnn, ncnn_file)
        if int8_file.exists():
            loaders["ONNX Runtime INT8"] = partial(_in_onnxruntime, int8_file)
            loaders["OpenVINO BF16"] = partial(_in_openvino, fp32_file, "bf16")
            loaders["OpenVINO INT8"] = partial(_in_openvino, int8_file, "f32")
            loaders["OpenVINO INT8+BF16"] = partial(_in_openvino, int8_file, "bf16")
        return {name: load(threads) for name, load in loaders.items() if only is None or name in only}


class _OneBatch(quantization.CalibrationDataReader):
    """Gives ONNX Runtime's quantiser a single batch to calibrate on."""

    def __init__(self, example: np.ndarray) -> None:
        self._remaining = iter([{"input": example}])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._remaining, None)


def _quantise(folder: Path, example: np.ndarray) -> None:
    """Write ``int8.onnx`` from the folder's ``fp32.onnx``."""
    logging.disable(logging.WARNING)  # the quantiser's advice would come between the rows of a table
    quantization.quantize_static(
        folder / "fp32.onnx",
        folder / "int8.onnx",
        _OneBatch(example),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )


def _in_onnxruntime(file: Path, threads: int) -> Runner:
    """Load an ONNX file into ONNX Runtime."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would slow the next contender
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])

    def run(images: np.ndarray) -> list[np.ndarray]:
        return session.run(None, {"input": images})

    return run


def _in_openvino(file: Path, float_type: str, threads: int) -> Runner:
    """Load an ONNX file into OpenVINO, which computes whatever is not quantised in ``float_type``."""
    settings = dict(
        INFERENCE_NUM_THREADS=threads,
        INFERENCE_PRECISION_HINT=float_type,
        PERFORMANCE_HINT="LATENCY",
        ENABLE_CPU_PINNING=False,
    )
    compiled = openvino.Core().compile_model(file, "CPU", settings)
    request = compiled.create_infer_request()

    def run(images: np.ndarray) -> list[np.ndarray]:
        outputs = request.infer(images, share_inputs=True, share_outputs=True)
        return list(outputs.values())

    return run


def _in_ncnn(graph_file: Path, threads: int) -> Runner:
    """Load a ``.param`` file and its weights into ncnn, in FP32."""
    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.use_bf16_storage = False  # its BF16 reads past its buffers in grouped layers, and can crash
    net.opt.use_fp16_storage = False
    net.opt.use_fp16_packed = False
    net.opt.use_fp16_arithmetic = False
    graph_status = net.load_param(str(graph_file))
    assert graph_status == 0
    weights_status = net.load_model(str(graph_file.with_suffix(".bin")))
    assert weights_status == 0
    output_names = sorted(net.output_names(), key=lambda name: int(name.removeprefix("out")))

    def run(images: np.ndarray) -> list[np.ndarray]:
        # ncnn has no batches, so the last image's outputs stand for them all.
        for image in images:
            with net.create_extractor() as extractor:
                # ncnn reads past the end of its input, which is safe only in memory that it allocated itself.
                extractor.input("in0", ncnn.Mat(image).clone())
                outputs = []
                for name in output_names:
                    _, output = extractor.extract(name)
                    outputs.append(np.asarray(output)[None])
        return outputs

    return run
