"""Whatever is exported gives what `Predictor` does, through `Model` and through the C call, from its folder alone."""

import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import box_iou

from shufflenet_backbone import Predictor, export
from shufflenet_backbone.exporting import native_format, toolchain
from shufflenet_backbone.exporting.targets import TARGETS
from shufflenet_backbone.kernels.processor import PROCESSORS
from shufflenet_backbone.weights.files import read_checkpoint, write_checkpoint
from shufflenet_runtime import Boxes, Mask, Model, Ranking
from shufflenet_runtime.images.inputs import as_rgb
from tests.support import TASKS, photo, save_image, tools_for

CALLER = Path(__file__).with_name("caller.c")
THRESHOLD = 0.05
MASK_SIZE = (80, 56)
RGB, BGR, RGBA, GREY = range(4)
# A core for each copy of the network that qemu can emulate. None is this machine itself.
CORES = {
    "x86-64": [None, "Haswell", "EPYC-Milan,model=17"],  # the last has Zen 4's number, and hides its AVX-512
    "x86-64-avx2": [None],
    "x86-64-vnni": [None],
    "arm64": ["cortex-a76", "cortex-a53"],
    "android": ["cortex-a76", "cortex-a72"],
    "armv7": ["cortex-a7"],
}


def output_of(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, check=False, **options)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def jpegs(tiny_data, tmp_path_factory):
    """Wide and tall ones, by model. A file that has one size matches a segmenter only on images of that size.

    None is halved, which C rounds once and NumPy twice. The sanitisers' test compares those pixels.
    """
    folder, scenes = tmp_path_factory.mktemp("jpegs"), sorted(tiny_data["detection"].glob("images/val/*"))

    def at(sizes):
        pairs = zip(scenes, sizes, strict=False)
        return [
            save_image(folder / f"{sizes[0]}/{file.stem}.jpg", Image.open(file).resize(size)) for file, size in pairs
        ]

    return lambda name: at([MASK_SIZE] * 3 if name == "segmentation" else [(120, 97), (45, 58), (101, 127)])


def exported(checkpoint, name, format, out, **options):
    export(checkpoint, format, out, size=MASK_SIZE if name == "segmentation" else None, **options)
    return out


def assert_same(found, wanted, slack):
    """``slack`` is how far a score may be out. Where it is wide, results that nearly tie may change places."""
    if isinstance(wanted, Mask):
        assert (found.labels != wanted.labels).mean() <= slack
    elif isinstance(wanted, Ranking):
        by_label = (np.array(each.scores)[np.argsort(each.labels)] for each in (found, wanted))
        np.testing.assert_allclose(*by_label, atol=max(slack, 0.01))  # a mean of pixels may round either way
    elif slack < 0.01:
        assert found.labels.tolist() == wanted.labels.tolist() != []
        np.testing.assert_allclose(found.scores, wanted.scores, atol=slack)
        np.testing.assert_allclose(found.boxes, wanted.boxes, atol=100 * slack)
    else:
        for first, second in ((found, wanted), (wanted, found)):
            near = box_iou(torch.tensor(first.boxes[:1]), torch.tensor(second.boxes))[0].numpy() > 0.45
            assert second.scores[near & (second.labels == first.labels[0])].max() > first.scores[0] - slack


def c_result(program, kind, pixels, format=RGB, gap=0):
    height, width = pixels.shape[:2]
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (0, gap)), constant_values=77)
    content = output_of(*program, width, height, rows.shape[1], format, THRESHOLD, input=rows.tobytes())
    if kind is Mask:
        return Mask(np.frombuffer(content, np.uint8).reshape(height, width))
    if kind is Ranking:
        results = np.frombuffer(content, "f4,i4")
        return Ranking(results["f1"].tolist(), results["f0"].tolist())
    results = np.frombuffer(content, "(4,)f4,f4,i4")
    return Boxes(*(results[field].copy() for field in ("f0", "f1", "f2")))


@pytest.mark.parametrize(
    ("name", "format", "precision", "raw"),
    [
        (name, "onnx", precision, False)
        for name in [*TASKS, "v2", "anchorfree", "nanodet"]
        for precision in ("fp32", "fp16", "int8")
    ]
    + [("detection", "onnx", "fp32", True), ("v2", "ncnn", "fp32", False), ("nanodet", "ncnn", "fp32", False)]
    + [(name, "ncnn", precision, False) for name in TASKS for precision in ("fp32", "fp16")],
)
def test_other_runtimes_files(name, format, precision, raw, checkpoints, jpegs, tmp_path):
    model = Model(exported(checkpoints[name], name, format, tmp_path, precision=precision, raw=raw), threads=1)
    predictor = Predictor(checkpoints[name], engine="torch", score_threshold=THRESHOLD)
    for found, wanted in zip(model(jpegs(name), THRESHOLD), predictor(jpegs(name)), strict=True):
        assert_same(found, wanted, dict(fp32=5e-4, fp16=0.02, int8=0.12)[precision])
    if format == "ncnn":
        layers = [line.split()[0] for line in (tmp_path / "model.param").read_text().splitlines()[2:]]
        assert (layers.count("ShuffleChannel") >= 4, {"Permute", "BatchNorm"} & set(layers)) == (True, set())


@pytest.mark.parametrize(
    ("name", "target", "precision"),
    [(name, target, precision) for name in TASKS for target in ("x86-64", "arm64") for precision in ("fp32", "int8")]
    + [("anchorfree", "x86-64", "fp32"), ("v2", "android", "int8"), ("classification", "x86-64-vnni", "int8")]
    + [("nanodet", "x86-64-avx2", "fp32"), ("nanodet", "arm64", "int8"), ("nanodet", "armv7", "int8")]
    + [("segmentation", "armv7", "int8"), ("classification", "armv7", "fp32")],
)
def test_native_libraries(name, target, precision, checkpoints, jpegs, tmp_path):
    tools, qemu = tools_for(TARGETS[target].architecture)
    emulators = [[*qemu, "-cpu", core] if core else [] for core in CORES[target]]
    if target.endswith("vnni") and not PROCESSORS["avx512-vnni"].is_here():
        pytest.skip("needs AVX-512 VNNI")
    # A segmenter is calibrated at the size that it runs at, so both sides need images of the export's.
    arithmetic = dict(precision=precision, calibration_root=jpegs(name)[0].parent if name == "segmentation" else None)
    out = exported(checkpoints[name], name, "native", tmp_path / "out", target=target, **arithmetic)
    library = ["libmodel.a", "-lm"] if precision == "fp32" else ["libmodel.so", "-Wl,-rpath,$ORIGIN"]
    if target == "android":  # glibc under Bionic's names, which is as near as a machine without Android comes
        for each in "cm":
            (out / f"lib{each}.so").symlink_to(f"/usr/{tools[:-1]}/lib/lib{each}.so.6")
        emulators = [[*each, "-E", f"LD_LIBRARY_PATH={out}"] for each in emulators]
    output_of(f"{tools}gcc", "-Wall", "-Werror", "-I.", CALLER, *library, "-o", "caller", cwd=out)
    predictor = Predictor(checkpoints[name], engine="kernels", **arithmetic, score_threshold=THRESHOLD)
    for file in jpegs(name):
        wanted, slack = predictor(as_rgb(file)), dict(fp32=5e-4, int8=0.03)[precision]
        if (name, precision) == ("segmentation", "int8") and not target.startswith("x86"):
            slack = 0.06  # Arm rounds ties another way, and this barely trained model is unsure of many pixels
        for emulator in emulators:
            assert_same(c_result([*emulator, out / "caller"], type(wanted), as_rgb(file)), wanted, slack)
        if target.startswith("x86"):
            assert_same(Model(out)(file, THRESHOLD), predictor(file), slack)
    if target in ("arm64", "android"):
        code = output_of(f"{tools}objdump", "-d", out / "libmodel.a", out / "libmodel.so").decode()
        assert ("sdot" in code) == (precision == "int8")
        assert target != "android" or not re.search(r"\b[xw]18\b", code)


@pytest.mark.parametrize("name", [*TASKS, "nanodet", "cropping"])
def test_any_size_stride_and_format_under_the_sanitisers(name, checkpoints, tmp_path, monkeypatch):
    sources, compile_c = [], toolchain.compile_c
    monkeypatch.setattr(toolchain, "compile_c", lambda text, target: sources.append(text) or compile_c(text, target))
    options = dict(cfg_options=dict(whole_image=False)) if name == "cropping" else {}
    checkpoint = checkpoints.get(name, checkpoints["classification"])
    export(checkpoint, "native", tmp_path, size=(72, 48), **options)
    (tmp_path / "library.c").write_text(sources[0])  # in place of the archive's own build of it
    flags = "-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-I."
    output_of("cc", *flags, CALLER, "library.c", "libmodel.a", "-lm", "-o", "caller", cwd=tmp_path)

    model, random = Model(tmp_path, threads=1), np.random.default_rng(0)
    sizes = [
        (1, 1),
        (72, 48),
        (1, 300),
        (2000, 3),
        (144, 96),
        *np.exp(random.uniform(0, 6.5, (15, 2))).astype(int).tolist(),
    ]
    for number, size in enumerate(sizes):
        rgb, format = np.asarray(Image.fromarray(photo(number)).resize(size)), number % 4
        pixels = [rgb, rgb[..., ::-1], np.dstack([rgb, 255 - rgb[..., 1] * (number % 8 > 4)]), rgb[..., 0]][format]
        image = rgb if format == BGR else pixels
        prepared = model.executor.prepare(as_rgb(image), model.spec.resizing)
        assert np.abs(prepared.astype(int) - model.spec.resizing(as_rgb(image))).max() <= 2
        wanted = model(image, THRESHOLD)
        assert_same(c_result([tmp_path / "caller"], type(wanted), pixels, format, random.integers(9)), wanted, 5e-4)


def test_two_exports_link_into_one_program_through_cmake(checkpoints, tmp_path):
    if not shutil.which("cmake"):
        pytest.skip("needs cmake")
    for name, model in dict(eye="detection", judge="classification", twin="classification").items():
        export(checkpoints[model], "native", tmp_path / name, name=name)
        for file, flags in ((f"lib{name}.a", []), (f"lib{name}.so", ["-D"])):
            symbols = re.findall(r" ([A-Z]) (\S+)", output_of("nm", "-g", *flags, tmp_path / name / file).decode())
            foreign = {(kind, symbol) for kind, symbol in symbols if not symbol.startswith(f"{name}_")}
            assert foreign <= {("U", each) for each in "expf getauxval logf memcpy memmove memset sched_yield".split()}  # noqa: SIM905
    (tmp_path / "main.cpp").write_text("""
#include <cstdio>
#include "eye.h"
#include "judge.h"
#include "twin.h"
static char workspace[EYE_WORKSPACE_BYTES + JUDGE_WORKSPACE_BYTES];
int main() {
    const uint8_t grey = 99;
    eye_image a = {&grey, 1, 1, 1, EYE_GREY};
    judge_image b = {&grey, 1, 1, 1, JUDGE_GREY};
    twin_image c = {&grey, 1, 1, 1, TWIN_GREY};
    eye_result box; judge_result first; twin_result second;
    eye_predict(&a, 0, &box, 1, workspace);
    judge_predict(&b, 0, &first, 1, workspace);
    twin_predict(&c, 0, &second, 1, workspace);
    std::printf("%f %f %f", box.score, first.score, second.score);
}""")
    (tmp_path / "CMakeLists.txt").write_text("""cmake_minimum_required(VERSION 3.13)
project(mine CXX)
add_subdirectory(eye)
add_subdirectory(judge)
add_subdirectory(twin)
add_executable(main main.cpp)
target_link_libraries(main eye judge twin_shared)""")
    output_of("sh", "-ec", "cmake -B build && cmake --build build", cwd=tmp_path)
    wanted = [Model(tmp_path / name)(np.full((1, 1), 99, np.uint8), 0).scores[0] for name in ("eye", "judge", "twin")]
    assert list(map(float, output_of(tmp_path / "build/main").split())) == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize(
    ("target", "precision", "lacking", "having"),
    [("armv7", "int8", "cortex-a7,neon=off", "cortex-a7"), ("x86-64", "fp32", "Nehalem", "Haswell")],
)
def test_the_example_knows_a_processor_that_cannot_run_it(target, precision, lacking, having, checkpoints, tmp_path):
    tools, (emulator, *_) = tools_for(TARGETS[target].architecture)
    export(checkpoints["classification"], "native", tmp_path, target=target, precision=precision)
    output_of(f"{tools}gcc", "-static", "example.c", "libmodel.a", "-lm", "-o", "example", cwd=tmp_path)
    (tmp_path / "a.ppm").write_bytes(b"P6\n# Created by GIMP\n2 1\n255\n" + bytes(6))
    assert output_of(emulator, "-cpu", having, "example", "a.ppm", cwd=tmp_path)
    with pytest.raises(AssertionError, match="this processor lacks"):
        output_of(emulator, "-cpu", lacking, "example", "a.ppm", cwd=tmp_path)


def test_threads_change_nothing(checkpoints, tmp_path, monkeypatch):
    monkeypatch.setattr(native_format, "WORK_PER_THREAD", 1)
    export(checkpoints["anchorfree"], "native", tmp_path, size=160)
    images = [photo(number, 100) for number in range(8)]
    wanted = Model(tmp_path, threads=1)(images, 0)
    for threads, used in ((2, 2), (3, 2), (9, 4)):
        model = Model(tmp_path, threads, score_threshold=0)
        assert model.executor.threads == used
        with ThreadPoolExecutor(3) as callers:
            for found, expected in zip(callers.map(model, images), wanted, strict=True):
                assert_same(found, expected, 1e-5)


def test_the_most_classes_need_no_allocation(checkpoints, tmp_path):
    """Linking would fail if a kernel called an allocator."""
    checkpoint = read_checkpoint(checkpoints["segmentation"])
    checkpoint["meta"]["dataset_meta"]["classes"] = list(map(str, range(255)))
    for key, value in checkpoint["state_dict"].items():
        if "conv_seg" in key:
            checkpoint["state_dict"][key] = torch.randn(255, *value.shape[1:])
    write_checkpoint(tmp_path / "many.pth", checkpoint)
    export(tmp_path / "many.pth", "native", tmp_path / "out")
    assert_same(Model(tmp_path / "out")(photo(0)), Predictor(tmp_path / "many.pth", engine="torch")(photo(0)), 0.002)


def test_a_new_export_in_the_same_place_is_loaded_afresh(checkpoints, tmp_path):
    for name, kind in dict(classification=Ranking, detection=Boxes).items():
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        export(checkpoints[name], "native", tmp_path / "out")
        found = Model(tmp_path / "out")(photo(0), 0)
        assert isinstance(found, kind)
        assert found.scores[0] == pytest.approx(
            Predictor(checkpoints[name], engine="torch")(photo(0), 0).scores[0], abs=1e-4
        )


@pytest.mark.parametrize("name", ["nanodet", "segmentation"])
def test_the_c_call_takes_windows_as_python_does(name, checkpoints, tiny_data, tmp_path, monkeypatch):
    sources, compile_c = [], toolchain.compile_c
    monkeypatch.setattr(toolchain, "compile_c", lambda text, target: sources.append(text) or compile_c(text, target))
    export(checkpoints[name], "native", tmp_path, size=64, target="x86-64-avx2", cfg_options=dict(tile=(72, 56)))
    (tmp_path / "library.c").write_text(sources[0])
    flags = "-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-I."
    output_of("cc", *flags, CALLER, "library.c", "libmodel.a", "-lm", "-o", "caller", cwd=tmp_path)
    scenes = [np.array(Image.open(file)) for file in sorted(tiny_data["detection"].glob("images/val/*"))]
    collage = np.vstack([np.hstack(scenes[:3]), np.hstack(scenes[3:6])])
    tiled, untiled = (Model(tmp_path, threads=1, tile=tile) for tile in (None, False))
    for image in (collage, collage[:50], collage[:, :70], collage[:100, :130]):
        wanted = tiled(image, THRESHOLD)
        found = c_result([tmp_path / "caller"], type(wanted), image, RGB, gap=3)
        assert_same(found, wanted, 0 if name == "segmentation" else 5e-4)
    assert not np.array_equal(untiled(collage)[0], tiled(collage)[0])
