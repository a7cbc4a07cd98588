"""A PyTorch module in ONNX Runtime, OpenVINO and ncnn, at each precision that their Python packages offer."""

import logging
import subprocess
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import ncnn
import numpy as np
import onnxruntime
import torch
from onnxruntime import quantization

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # OpenVINO then uses a stub that sends nothing
import openvino  # noqa: E402

Runner = Callable[[np.ndarray], list[np.ndarray]]
FP32_PEERS = ("ONNX Runtime FP32", "OpenVINO FP32", "ncnn FP32")

onnxruntime.disable_telemetry_events()
onnxruntime.set_default_logger_severity(3)


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, example: np.ndarray) -> None:
        self.remaining = iter([{"input": example}])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.remaining, None)


class Peers:
    """Exports once, for a fixed shape, which is what suits each runtime best."""

    def __init__(
        self,
        module: torch.nn.Module,
        example: torch.Tensor,
        folder: Path,
        low_precision: bool = True,
        module_for_ncnn: torch.nn.Module | None = None,
    ) -> None:
        self.folder, self.low_precision = folder, low_precision
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                module, (example,), folder / "fp32.onnx", input_names=["input"], dynamo=False, opset_version=17
            )
            torch.jit.trace(module_for_ncnn or module, example[:1]).save(folder / "model.pt")
        shape = ",".join(map(str, example[:1].shape))
        converter = Path(sys.executable).with_name("pnnx")
        subprocess.run(
            [converter, "model.pt", f"inputshape=[{shape}]", "fp16=0"], cwd=folder, capture_output=True, check=True
        )
        if low_precision:
            logging.disable(logging.WARNING)
            quantization.quantize_static(
                folder / "fp32.onnx", folder / "int8.onnx", _Samples(example.numpy()), per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
            )  # fmt: skip

    def runners(self, threads: int) -> dict[str, Runner]:
        runners = {
            "ONNX Runtime FP32": self._onnxruntime("fp32", threads),
            "OpenVINO FP32": self._openvino("fp32", "f32", threads),
            "ncnn FP32": self._ncnn(False, threads),
        }
        if self.low_precision:
            runners["ONNX Runtime INT8"] = self._onnxruntime("int8", threads)
            runners["OpenVINO BF16"] = self._openvino("fp32", "bf16", threads)
            runners["OpenVINO INT8"] = self._openvino("int8", "f32", threads)
            runners["OpenVINO INT8+BF16"] = self._openvino("int8", "bf16", threads)
            runners["ncnn BF16"] = self._ncnn(True, threads)
        return runners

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

    def _ncnn(self, bf16: bool, threads: int) -> Runner:
        net = ncnn.Net()
        net.opt.num_threads, net.opt.use_bf16_storage = threads, bf16
        net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = False
        net.load_param(str(self.folder / "model.ncnn.param"))
        net.load_model(str(self.folder / "model.ncnn.bin"))
        names = sorted(net.output_names(), key=lambda name: int(name.removeprefix("out")))

        def run(images: np.ndarray) -> list[np.ndarray]:
            for image in images:  # it has no batches; the last image's results stand for all
                with net.create_extractor() as extractor:
                    extractor.input("in0", ncnn.Mat(image).clone())  # it reads past memory that it did not allocate
                    results = [np.asarray(extractor.extract(name)[1])[None] for name in names]
            return results

        return run
