"""Imports point one way, as the table in docs/development.md says."""

import ast
import re
import sys
from importlib.util import resolve_name

import pytest

from shufflenet_backbone.tasks.registry import TASKS, task_of
from tests.support import ROOT, python

PACKAGE = ROOT / "shufflenet_backbone"


def imports_in(file):
    package = ".".join(file.parent.relative_to(ROOT).parts)
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_each_package_imports_only_those_below_it():
    table = (ROOT / "docs/development.md").read_text().split("| Package | Job |")[1].split("\n\n")[0]
    rows = [re.findall(r"`(\w+)`", line.split("|")[1]) for line in table.splitlines()[2:]]
    height = {name: -number for number, names in enumerate(rows) for name in names}
    for file in PACKAGE.rglob("*.py"):
        own = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        used = {name.split(".")[1] for name in imports_in(file) if name.startswith("shufflenet_backbone.")} - {own}
        assert own.startswith("__") or all(height[other] < height[own] for other in used), (file, used)


def test_the_runtime_needs_only_numpy_and_pillow():
    own_library = {"executors/quiet_onnxruntime.py": {"onnxruntime"}, "executors/ncnn.py": {"ncnn"}}
    own_library |= {"results": {"supervision"}, "video": {"av"}}
    for file in (ROOT / "shufflenet_runtime").rglob("*.py"):
        place = file.relative_to(ROOT / "shufflenet_runtime")
        allowed = own_library.get(place.as_posix()) or own_library.get(place.parts[0], ())
        used = {name.partition(".")[0] for name in imports_in(file)} - sys.stdlib_module_names
        assert used <= {"shufflenet_runtime", "numpy", "PIL", *allowed}, file


def test_only_the_tasks_name_their_models():
    kinds = [task_of(dict(task=name)) for name in TASKS]
    models = {name for task in kinds for name in task.safe_types if task.sections(dict(type=name)) is not None}
    assert len(models) == 5
    for file in PACKAGE.rglob("*.py"):
        texts = {node.value for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Constant)}
        assert file.relative_to(PACKAGE).parts[0] in TASKS or not texts & models, file


@pytest.mark.parametrize(
    "imports",
    [
        "shufflenet_backbone, mmengine",
        "mmengine, shufflenet_backbone",
        "shufflenet_backbone.weights.files",
        "shufflenet_backbone.backbone.network",
        "shufflenet_backbone.compat.config_paths",
    ],
)
def test_the_backbone_is_registered_whichever_is_imported_first(imports):
    code = (
        "from mmengine.registry import *; print('ShuffleNet' in MODELS, 'PretrainedShuffleNet' in WEIGHT_INITIALIZERS)"
    )
    assert python("-c", f"import {imports}; {code}").split() == ["True", "True"]
