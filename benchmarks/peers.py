"""A network in ONNX Runtime, OpenVINO and ncnn, at each precision that their Python packages offer."""

import logging
import subprocess
import sys
import warnings
from collections.abc import Callable, Mapping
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

Runner = Callable[[np.ndarray], list[np.ndarray]]
RUNTIMES = ("ONNX Runtime", "OpenVINO", "ncnn")
FP32_PEERS = tuple(f"{runtime} FP32" for runtime in RUNTIMES)

onnxruntime.set_default_logger_severity(3)


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, example: np.ndarray) -> None:
        self.remaining = iter([{"input": example}])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.remaining, None)


def fastest(ms: Mapping[str, float], precision: str = "") -> str:
    """The name of the quickest peer among the timings, of any precision or of one."""
    return min((name for name in ms if name.startswith(RUNTIMES) and name.endswith(precision)), key=ms.__getitem__)


class Peers:
    """The files in ``folder``, each for one fixed shape, which is what suits each runtime best."""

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
        (folder / "int8.onnx").unlink(missing_ok=True)  # an earlier network's
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                module, (example,), folder / "fp32.onnx", input_names=["input"], dynamo=False, opset_version=17
            )
            save_traced(module_for_ncnn or module, example[:1], folder / "model.pt")
        shape = f"inputshape=[{','.join(map(str, example[:1].shape))}]"
        command = [Path(sys.executable).with_name("pnnx"), "model.pt", "fp16=0", shape]
        subprocess.run(command, cwd=folder, capture_output=True, check=True)
        return cls(folder)._quantised(example.numpy()) if low_precision else cls(folder)

    @classmethod
    def of_onnx(cls, model: onnx.ModelProto, example: np.ndarray, folder: Path) -> "Peers":
        """The model's one input is called ``input``. ncnn is left out, since pnnx fails on the rivals' files."""
        onnx.save(model, folder / "fp32.onnx")
        return cls(folder)._quantised(example)

    def _quantised(self, example: np.ndarray) -> "Peers":
        logging.disable(logging.WARNING)
        quantization.quantize_static(
            self.folder / "fp32.onnx", self.folder / "int8.onnx", _Samples(example), per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )  # fmt: skip
        return self

    def runners(self, threads: int, wanted: Callable[[str], bool] = bool) -> dict[str, Runner]:
        """Each runtime and precision that there are files for, and whose name is ``wanted``."""
        makers = {
            "ONNX Runtime FP32": partial(self._onnxruntime, "fp32"),
            "OpenVINO FP32": partial(self._openvino, "fp32", "f32"),
            "ncnn FP32": self._ncnn,
        }
        if (self.folder / "int8.onnx").exists():
            makers["ONNX Runtime INT8"] = partial(self._onnxruntime, "int8")
            makers["OpenVINO BF16"] = partial(self._openvino, "fp32", "bf16")
            makers["OpenVINO INT8"] = partial(self._openvino, "int8", "f32")
            makers["OpenVINO INT8+BF16"] = partial(self._openvino, "int8", "bf16")
        usable = [name for name in makers if "ncnn" not in name or (self.folder / "model.ncnn.param").exists()]
        return {name: makers[name](threads) for name in usable if wanted(name)}

    def _onnxruntime(self, file: str, threads: int) -> Runner:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would slow the next contender
        session = onnxruntime.InferenceSession(self.folder / f"{file}.onnx", options, ["CPUExecutionProvider"])
        return lambda images: session.run(None, {"input": images})

    def _openvino(self, file: str, precision: str, threads: int) -> Runner:
        settings = dict(
            INFERENCE_NUM_THREADS=threads,
            INFERENCE_PRECISION_HINT=precision,
            PERFORMANCE_HINT="LATENCY",
            ENABLE_CPU_PINNING=False,
        )
        request = openvino.Core().compile_model(self.folder / f"{file}.onnx", "CPU", settings).create_infer_request()
        return lambda images: list(request.infer(images, share_inputs=True, share_outputs=True).values())

    def _ncnn(self, threads: int) -> Runner:
        """Its BF16 reads past its buffers in grouped layers, and can crash."""
        net = ncnn.Net()
        net.opt.num_threads, net.opt.use_bf16_storage = threads, False
        net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = False
        assert net.load_param(str(self.folder / "model.ncnn.param")) == 0
        assert net.load_model(str(self.folder / "model.ncnn.bin")) == 0
        names = sorted(net.output_names(), key=lambda name: int(name.removeprefix("out")))

        def run(images: np.ndarray) -> list[np.ndarray]:
            for image in images:  # it has no batches; the last image's results stand for all
                with net.create_extractor() as extractor:
                    extractor.input("in0", ncnn.Mat(image).clone())  # it reads past memory that it did not allocate
                    results = [np.asarray(extractor.extract(name)[1])[None] for name in names]
            return results

        return run
