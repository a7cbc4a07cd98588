"""Whatever is exported gives what `Predictor` does, through `Model` and through the C call, from its folder alone."""

import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations, product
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
from shufflenet_runtime import Boxes, Embedding, Mask, Model, Ranking
from shufflenet_runtime.images.inputs import as_rgb
from tests.support import TASKS, photo, tools_for

CALLER = Path(__file__).with_name("caller.c")
THRESHOLD = 0.05
ALL_TASKS = [*TASKS, "embedding"]
SAME_OBJECT = 0.45  # NMS may keep either of two boxes that overlap by about this
SANITISERS = ("-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
ALLOWED_IMPORTS = ("expf", "getauxval", "logf", "memcpy", "memmove", "memset", "sched_yield")
RGB, BGR, RGBA, GREY = range(4)
# These are cores that choose each copy of the network that qemu can emulate. None is this machine itself.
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


def assert_same(actual, expected, slack):
    """Compare two results. ``slack`` is how far a score may be out, or the share of a mask that may differ."""
    if isinstance(expected, Mask):
        assert (actual.labels != expected.labels).mean() <= slack
    elif isinstance(expected, Ranking):
        tolerance = max(slack, 0.01)  # a mean of pixels may round either way
        np.testing.assert_allclose(scores_by_label(actual), scores_by_label(expected), atol=tolerance)
    elif isinstance(expected, Embedding):
        # Both have a length of 1. INT8 moves this barely trained model's vectors by up to about three times the
        # slack, and another image's vector is at least ten times the widest slack away.
        distance = np.linalg.norm(actual.vector - expected.vector)
        assert distance <= 4 * slack
    elif slack < 0.01:
        assert actual.labels.tolist() == expected.labels.tolist() != []
        np.testing.assert_allclose(actual.scores, expected.scores, atol=slack)
        np.testing.assert_allclose(actual.boxes, expected.boxes, atol=100 * slack)
    else:  # boxes that nearly tie may change places
        assert_boxes_are_among(actual, expected, slack)
        assert_boxes_are_among(expected, actual, slack)


def scores_by_label(ranking):
    return np.array(ranking.scores)[np.argsort(ranking.labels)]


def assert_boxes_are_among(sought, offered, slack):
    """Each box that is clear of the threshold must be in ``offered`` too, and so must the best, whatever its score."""
    is_clear = sought.scores > THRESHOLD + slack
    is_clear[0] = True
    same_place = box_iou(torch.tensor(sought.boxes), torch.tensor(offered.boxes)).numpy() > SAME_OBJECT
    same_class = sought.labels[:, None] == offered.labels
    sure_enough = offered.scores > sought.scores[:, None] - slack
    is_matched = (same_place & same_class & sure_enough).any(1)
    assert is_matched[is_clear].all(), sought.take(is_clear & ~is_matched)


@pytest.mark.parametrize("fault", ["lost", "moved", "relabelled", "less sure"])
def test_the_gate_sees_a_fault_in_any_box_that_is_clear_of_the_threshold(fault):
    corners = np.float32([[0, 0, 10, 10], [20, 20, 30, 30], [40, 40, 50, 50]])
    right = Boxes(corners, np.float32([0.9, 0.4, THRESHOLD + 0.1]), np.array([0, 1, 2]))
    assert_same(right.take([0, 1]), right, 0.12)  # the last box may well fall under the threshold
    wrong = {
        "lost": right.take([0, 2]),
        "moved": right._replace(boxes=corners + np.float32([[0], [3], [0]])),
        "relabelled": right._replace(labels=np.array([0, 2, 2])),
        "less sure": right._replace(scores=right.scores - [0, 0.13, 0]),
    }[fault]
    for actual, expected in ((wrong, right), (right, wrong)):
        with pytest.raises(AssertionError):
            assert_same(actual, expected, 0.12)


def test_the_gate_tells_one_images_vector_from_anothers(embedder, jpegs):
    vectors = Predictor(embedder, engine="torch")(jpegs("embedding"))
    for first, second in combinations(vectors, 2):
        with pytest.raises(AssertionError):
            assert_same(first, second, 0.12)


def c_result(program, kind, pixels, format=RGB, gap=0):
    """Run caller.c on the pixels, with ``gap`` spare bytes after each row, and return a result of type ``kind``."""
    height, width = pixels.shape[:2]
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (0, gap)), constant_values=77)
    content = output_of(*program, width, height, rows.shape[1], format, THRESHOLD, input=rows.tobytes())
    if kind is Mask:
        return Mask(np.frombuffer(content, np.uint8).reshape(height, width))
    if kind is Embedding:
        return Embedding(np.frombuffer(content, np.float32))
    if kind is Ranking:
        results = np.frombuffer(content, [("score", "f4"), ("label", "i4")])
        return Ranking(results["label"].tolist(), results["score"].tolist())
    results = np.frombuffer(content, [("box", "f4", 4), ("score", "f4"), ("label", "i4")])
    return Boxes(results["box"].copy(), results["score"].copy(), results["label"].copy())


def export_with_sanitisers(checkpoint, folder, monkeypatch, **options):
    """Export a library, and return a caller in which its C source is built with the sanitisers."""
    sources = []
    compile_c = toolchain.compile_c

    def recording(source, target):
        sources.append(source)
        return compile_c(source, target)

    monkeypatch.setattr(toolchain, "compile_c", recording)
    export(checkpoint, "native", folder, target="x86-64-avx2", **options)  # every x86 target has the same C
    (folder / "library.c").write_text(sources[0])  # it is linked in place of the archive's own build of it
    output_of("cc", *SANITISERS, "-I.", CALLER, "library.c", "libmodel.a", "-lm", "-o", "caller", cwd=folder)
    return folder / "caller"


@pytest.mark.parametrize(
    ("name", "format", "precision", "raw"),
    [
        *product([*ALL_TASKS, "v2", "anchorfree", "nanodet"], ["onnx"], ["fp32", "fp16", "int8"], [False]),
        ("detection", "onnx", "fp32", True),
        *product(ALL_TASKS, ["ncnn"], ["fp32", "fp16"], [False]),
        ("v2", "ncnn", "fp32", False),
        ("nanodet", "ncnn", "fp32", False),
    ],
)
def test_other_runtimes_files(name, format, precision, raw, models, exports, jpegs):
    folder = exports(name, format, precision, raw=raw)
    model = Model(folder, threads=1)
    predictor = Predictor(models[name], engine="torch", score_threshold=THRESHOLD)
    for actual, expected in zip(model(jpegs(name), THRESHOLD), predictor(jpegs(name)), strict=True):
        assert_same(actual, expected, dict(fp32=5e-4, fp16=0.02, int8=0.12)[precision])
    if format == "ncnn":
        layers = [line.split()[0] for line in (folder / "model.param").read_text().splitlines()[2:]]
        assert layers.count("ShuffleChannel") >= 4
        assert not {"Permute", "BatchNorm"} & set(layers)


@pytest.mark.parametrize(
    ("name", "target", "precision"),
    [
        *product(ALL_TASKS, ["x86-64", "arm64"], ["fp32", "int8"]),
        ("anchorfree", "x86-64", "fp32"),
        ("v2", "android", "int8"),
        ("classification", "x86-64-vnni", "int8"),
        ("nanodet", "x86-64-avx2", "fp32"),
        ("nanodet", "arm64", "int8"),
        ("nanodet", "armv7", "int8"),
        ("segmentation", "armv7", "int8"),
        ("classification", "armv7", "fp32"),
    ],
)
def test_native_libraries(name, target, precision, models, exports, jpegs, calibration_root, tmp_path):
    tools, qemu = tools_for(TARGETS[target].architecture)
    if target.endswith("vnni") and not PROCESSORS["avx512-vnni"].is_here():
        pytest.skip("needs AVX-512 VNNI")
    out = shutil.copytree(exports(name, "native", precision, target=target), tmp_path / "out")
    if target == "android":  # glibc under Bionic's names, which is as near as a machine without Android comes
        for library in ("libc", "libm"):
            (out / f"{library}.so").symlink_to(f"/usr/{tools.removesuffix('-')}/lib/{library}.so.6")
        qemu = [*qemu, "-E", f"LD_LIBRARY_PATH={out}"]
    linking = ["libmodel.a", "-lm"] if precision == "fp32" else ["libmodel.so", "-Wl,-rpath,$ORIGIN"]
    output_of(f"{tools}gcc", "-Wall", "-Werror", "-I.", CALLER, *linking, "-o", "caller", cwd=out)

    slack = dict(fp32=5e-4, int8=0.03)[precision]
    if (name, precision) == ("segmentation", "int8") and not target.startswith("x86"):
        slack = 0.06  # Arm rounds ties another way, and this barely trained model is unsure of many pixels
    predictor = Predictor(
        models[name],
        engine="kernels",
        precision=precision,
        calibration_root=calibration_root(name),
        score_threshold=THRESHOLD,
    )
    for number, file in enumerate(jpegs(name)):
        expected = predictor(as_rgb(file))
        # The cores differ only in the network's code, which sees one size. So only the first gets every image.
        cores = CORES[target] if number == 0 else CORES[target][:1]
        for core in cores:
            program = [*qemu, "-cpu", core, out / "caller"] if core else [out / "caller"]
            assert_same(c_result(program, type(expected), as_rgb(file)), expected, slack)
        if target.startswith("x86"):
            assert_same(Model(out)(file, THRESHOLD), predictor(file), slack)

    if target in ("arm64", "android"):
        code = output_of(f"{tools}objdump", "-d", out / "libmodel.a", out / "libmodel.so").decode()
        assert ("sdot" in code) == (precision == "int8")
        if target == "android":  # which reserves this register
            assert not re.search(r"\b[xw]18\b", code)


@pytest.mark.parametrize("name", [*ALL_TASKS, "nanodet", "cropping"])
def test_any_size_stride_and_format_under_the_sanitisers(name, models, tmp_path, monkeypatch):
    checkpoint = models["classification" if name == "cropping" else name]
    options = dict(cfg_options=dict(whole_image=False)) if name == "cropping" else {}
    size = None if name == "embedding" else (72, 48)  # an embedder's last layer fits only the size it was trained at
    caller = export_with_sanitisers(checkpoint, tmp_path, monkeypatch, size=size, **options)

    model = Model(tmp_path, threads=1)
    random = np.random.default_rng(0)
    random_sizes = np.exp(random.uniform(0, 6.5, (15, 2))).astype(int).tolist()
    for number, size in enumerate([(1, 1), (72, 48), (1, 300), (2000, 3), (144, 96), *random_sizes]):
        rgb = np.asarray(Image.fromarray(photo(number)).resize(size))
        is_transparent = number % 8 > 4
        alpha = 255 - rgb[..., 1] if is_transparent else np.full_like(rgb[..., 1], 255)
        format = number % 4
        pixels = {RGB: rgb, BGR: rgb[..., ::-1], RGBA: np.dstack([rgb, alpha]), GREY: rgb[..., 0]}[format]
        image = rgb if format == BGR else pixels

        prepared = model.executor.prepare(as_rgb(image), model.spec.resizing)
        assert np.abs(prepared.astype(int) - model.spec.resizing(as_rgb(image))).max() <= 2
        expected = model(image, THRESHOLD)
        assert_same(c_result([caller], type(expected), pixels, format, gap=random.integers(9)), expected, 5e-4)


def test_two_exports_link_into_one_program_through_cmake(checkpoints, tmp_path):
    if not shutil.which("cmake"):
        pytest.skip("needs cmake")
    for name, model in dict(eye="detection", judge="classification", twin="classification").items():
        export(checkpoints[model], "native", tmp_path / name, name=name)
        for file, flags in ((f"lib{name}.a", []), (f"lib{name}.so", ["-D"])):
            symbols = re.findall(r" ([A-Z]) (\S+)", output_of("nm", "-g", *flags, tmp_path / name / file).decode())
            foreign = {(kind, symbol) for kind, symbol in symbols if not symbol.startswith(f"{name}_")}
            assert foreign <= {("U", function) for function in ALLOWED_IMPORTS}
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
    expected = [Model(tmp_path / name)(np.full((1, 1), 99, np.uint8), 0).scores[0] for name in ("eye", "judge", "twin")]
    assert list(map(float, output_of(tmp_path / "build/main").split())) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("target", "precision", "lacking", "having"),
    [("armv7", "int8", "cortex-a7,neon=off", "cortex-a7"), ("x86-64", "fp32", "Nehalem", "Haswell")],
)
def test_the_example_knows_a_processor_that_cannot_run_it(target, precision, lacking, having, exports, tmp_path):
    tools, (emulator, *_) = tools_for(TARGETS[target].architecture)
    shutil.copytree(exports("classification", "native", precision, target=target), tmp_path, dirs_exist_ok=True)
    output_of(f"{tools}gcc", "-static", "example.c", "libmodel.a", "-lm", "-o", "example", cwd=tmp_path)
    (tmp_path / "a.ppm").write_bytes(b"P6\n# Created by GIMP\n2 1\n255\n" + bytes(6))
    assert output_of(emulator, "-cpu", having, "example", "a.ppm", cwd=tmp_path)
    with pytest.raises(AssertionError, match="this processor lacks"):
        output_of(emulator, "-cpu", lacking, "example", "a.ppm", cwd=tmp_path)


def test_threads_change_nothing(checkpoints, tmp_path, monkeypatch):
    monkeypatch.setattr(native_format, "WORK_PER_THREAD", 1)
    export(checkpoints["anchorfree"], "native", tmp_path, size=160)
    images = [photo(number, 100) for number in range(8)]
    on_one_thread = Model(tmp_path, threads=1)(images, 0)
    for threads, used in ((2, 2), (3, 2), (9, 4)):
        model = Model(tmp_path, threads, score_threshold=0)
        assert model.executor.threads == used
        with ThreadPoolExecutor(3) as callers:
            for actual, expected in zip(callers.map(model, images), on_one_thread, strict=True):
                assert_same(actual, expected, 1e-5)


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


def test_a_new_export_in_the_same_place_is_loaded_afresh(checkpoints, exports, tmp_path):
    for name, kind in dict(classification=Ranking, detection=Boxes).items():
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        shutil.copytree(exports(name, "native"), tmp_path / "out")
        actual = Model(tmp_path / "out")(photo(0), 0)
        expected = Predictor(checkpoints[name], engine="torch")(photo(0), 0)
        assert isinstance(actual, kind)
        assert actual.scores[0] == pytest.approx(expected.scores[0], abs=1e-4)


@pytest.mark.parametrize("name", ["nanodet", "segmentation"])
def test_the_c_call_takes_windows_as_python_does(name, checkpoints, tiny_data, tmp_path, monkeypatch):
    caller = export_with_sanitisers(checkpoints[name], tmp_path, monkeypatch, size=64, cfg_options=dict(tile=(72, 56)))
    scenes = [np.array(Image.open(file)) for file in sorted(tiny_data["detection"].glob("images/val/*"))]
    collage = np.vstack([np.hstack(scenes[:3]), np.hstack(scenes[3:6])])
    tiled = Model(tmp_path, threads=1)
    for image in (collage, collage[:50], collage[:, :70], collage[:100, :130]):
        expected = tiled(image, THRESHOLD)
        actual = c_result([caller], type(expected), image, RGB, gap=3)
        assert_same(actual, expected, 0 if name == "segmentation" else 5e-4)
    untiled = Model(tmp_path, threads=1, tile=False)
    assert not np.array_equal(untiled(collage)[0], tiled(collage)[0])
