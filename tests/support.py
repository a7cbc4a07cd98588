"""Small models, data and commands that many tests use."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from shufflenet_backbone.cli import main
from shufflenet_backbone.runs.planning import fit_to_data
from shufflenet_backbone.runs.splits import read_splits
from shufflenet_backbone.tasks.reading import read_config
from shufflenet_backbone.tasks.registry import task_of
from shufflenet_backbone.tasks.shapes import SHAPES, scenes

ROOT = Path(__file__).parents[1]
TASKS = {
    "detection": "ssdlite_shufflenet_g2_custom",
    "classification": "shufflenet_g2_custom",
    "segmentation": "lite_shufflenet_g2_custom",
}
CONFIGS = TASKS | {"embedding": "arcface_shufflenet_g2_faces"}  # which has no classes, and so has its own tests
SMALL = ["model.backbone.widen_factor=0.25", "image_size=64", "train_dataloader.batch_size=4"]
ONE_THREAD = os.environ | dict(OMP_NUM_THREADS="1")


def run(*arguments):
    return main([str(argument) for argument in arguments])


def succeed(*arguments):
    assert run(*arguments) == 0


def python(*arguments, executable=sys.executable, **options):
    done = subprocess.run([executable, *map(str, arguments)], capture_output=True, text=True, timeout=500, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def train_arguments(task, data, work_dir, *flags, epochs=1, options=()):
    common = ["--data-root", data, "--work-dir", work_dir, "--epochs", epochs, "--seed", 1, "--no-amp"]
    return ["train", CONFIGS[task], *common, *flags, "--cfg-options", *SMALL, "train_cfg.val_interval=30", *options]


def scores(checkpoint, folder, *flags):
    succeed("test", *np.atleast_1d(checkpoint), "--work-dir", folder, *flags)
    return json.loads(Path(folder, "metrics.json").read_text())


def weights_in(checkpoint):
    return torch.load(checkpoint, weights_only=True)["state_dict"]


def with_statistics(model, images=None):
    """In evaluation mode, with BatchNorm that is far from the identity and fits the signal."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.5, 1.5)
            torch.nn.init.normal_(layer.bias, std=0.3)
    with torch.no_grad():
        getattr(model.train(), "network", model)(torch.randn(4, 3, 96, 96) if images is None else images)
    return model.eval()


def assert_near(actual, expected, tolerance=1e-4):
    """Relative to each tensor's largest value."""
    actual, expected = (torch.utils._pytree.tree_leaves(each) for each in (actual, expected))
    for found, wanted in zip(actual, expected, strict=True):
        torch.testing.assert_close(found, wanted, rtol=0, atol=tolerance * wanted.abs().max().item())


def save_image(path, pixels, orientation=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    picture.save(path, **options)
    return path


def view_of(identity, view):
    """Return a generated identity through a shifted window."""
    return photo(identity, 80)[4 * view :, 3 * view :][:64, :64]


def write_identities(root, identities, views=3, first=0):
    """Each is a smooth picture, seen through a shifting window."""
    for identity in range(first, first + identities):
        for view in range(views):
            pixels = view_of(identity, view)
            save_image(root / f"Person_{identity}" / f"Person_{identity}_{view + 1:04}.png", pixels)
    return root


def write_tiny_data(task, root, names=SHAPES):
    if task == "embedding":
        write_identities(root / "train", 11, views=2)
        return write_identities(root / "val", 50, first=100).parent
    for split, count in dict(train=22, val=10).items():
        images, boxes = [], []
        for number, scene in enumerate(scenes(split, count, 64, grid=1)):
            name, label = f"{split}{number}.png", scene.labels[0]
            if task == "classification":
                save_image(root / split / names[label] / name, scene.image)
                continue
            save_image(root / "images" / split / name, scene.image)
            images.append(dict(id=number, file_name=name, width=64, height=64))
            box = scene.boxes[0]
            boxes.append(
                dict(id=number + 1, image_id=number, category_id=label, bbox=box, area=box[2] * box[3], iscrowd=0)
            )
            if task == "segmentation":
                save_image(root / "masks" / split / name, scene.mask)
        if task == "detection":
            categories = [dict(id=label, name=name) for label, name in enumerate(names)]
            (root / f"{split}.json").write_text(
                json.dumps(dict(images=images, annotations=boxes, categories=categories))
            )
    if task == "segmentation":
        (root / "classes.txt").write_text("\n".join(["background", *names]))
    return root


def photo(seed, side=64):
    """Smooth colours with detail at several scales, as a photograph has."""
    random = np.random.default_rng(seed)
    layers = [Image.fromarray(random.integers(0, 256, (n, n, 3), np.uint8)).resize((side, side)) for n in (3, 6, 12)]
    return np.average(layers, 0, (3, 2, 1)).astype(np.uint8)


def write(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def write_yolo_photos(root, label="0 0.5 0.5 0.5 0.5", yaml="names: [cat]", image=photo, counts=(4, 4), suffix="png"):
    """``image`` gives the pixels for a number."""
    write(root / "data.yaml", f"train: images/train\nval: images/val\n{yaml}")
    for first, split, count in zip((0, 1000), ("train", "val"), counts, strict=True):
        for number in range(first, first + count):
            save_image(root / f"images/{split}/{number}.{suffix}", image(number))
            write(root / f"labels/{split}/{number}.txt", label(number) if callable(label) else label)
    return root


def splits_of(task, root, **options):
    """The training and validation data, as `train` reads them."""
    config = read_config(CONFIGS[task], options)
    kind = task_of(config)
    recipe = kind.with_data(config, str(root))
    settings = kind.settings.read(recipe)
    splits = read_splits(kind, recipe, settings)
    splits.raise_errors()
    settings = fit_to_data(kind, recipe, settings, splits, {})
    splits = splits.with_pipelines(kind.apply(recipe, settings))
    return splits.train, splits.val


def names_in(data):
    return [os.path.relpath(path.decode(), data.root) for path in data.paths]


def peak_megabytes_added(setup, work):
    """By ``work``, in a process of its own."""
    peak = "int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) / 1024"
    return float(python("-c", f"{setup}\nbefore = {peak}\n{work}\nprint({peak} - before)").split()[-1])


def tools_for(architecture):
    """The prefix of gcc and binutils, and the command that emulates it."""
    triple = dict(x86_64="x86_64-linux-gnu", aarch64="aarch64-linux-gnu", armv7="arm-linux-gnueabihf")[architecture]
    qemu = f"qemu-{triple.partition('-')[0]}"
    if not (shutil.which(f"{triple}-gcc") and shutil.which(qemu)):
        pytest.skip(f"needs {triple}-gcc and qemu-user")
    return f"{triple}-", [qemu, "-L", f"/usr/{triple}"]
