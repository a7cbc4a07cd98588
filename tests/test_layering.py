"""Imports point one way, as the table in docs/development.md says."""

import ast
import inspect
import re
import sys
from collections import Counter
from importlib.util import resolve_name

import pytest

import shufflenet_backbone
import shufflenet_runtime
from shufflenet_backbone.tasks.registry import TASKS, task_named
from shufflenet_runtime import results
from tests.support import ROOT, python

PACKAGE = ROOT / "shufflenet_backbone"
FOR_ONE_KIND_OF_RESULT = ("exporting/emitters/", "predicting/drafts.py")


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
        used = {name.split(".")[1] for name in imports_in(file) if name.startswith("shufflenet_backbone.")}
        used -= {own, "__version__"}
        assert own.startswith("__") or all(height[other] < height[own] for other in used), (file, used)


def test_the_runtime_needs_only_numpy_and_pillow():
    own_library = {"executors/quiet_onnxruntime.py": {"onnxruntime"}, "executors/ncnn.py": {"ncnn"}}
    own_library |= {"results": {"supervision"}, "video": {"av"}}
    for file in (ROOT / "shufflenet_runtime").rglob("*.py"):
        place = file.relative_to(ROOT / "shufflenet_runtime")
        allowed = own_library.get(place.as_posix()) or own_library.get(place.parts[0], ())
        used = {name.partition(".")[0] for name in imports_in(file)} - sys.stdlib_module_names
        assert used <= {"shufflenet_runtime", "numpy", "PIL", *allowed}, file


def words_in(file):
    """Every name, attribute, keyword and imported name in a file, and every word of its strings but for docstrings."""
    tree = ast.parse(file.read_text())
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
            yield from re.findall(r"\w+", node.value)
        else:
            yield from (getattr(node, field, None) for field in ("id", "attr", "arg", "name"))


def shared_files():
    """All but the tasks' own packages."""
    for file in PACKAGE.rglob("*.py"):
        place = file.relative_to(PACKAGE)
        if place.parts[0] not in TASKS:
            yield file


def names_of_one_task_in(file):
    """The models and the top-level settings that only one task has, and any type of result or decoder."""
    tasks = [task_named(name) for name in TASKS]
    settings = Counter(name for task in tasks for name in task.settings.declarations())
    own_settings = {name for name, count in settings.items() if count == 1}
    models = {name for task in tasks for name in task.own_models}
    types = {name for name, kind in vars(results).items() if isinstance(kind, type)} - {"Result", "Decoder"}
    if file.relative_to(PACKAGE).as_posix().startswith(FOR_ONE_KIND_OF_RESULT):
        types = set()
    from_runtime = {name.rpartition(".")[2] for name in imports_in(file) if name.startswith("shufflenet_runtime")}
    return (own_settings | models).intersection(words_in(file)) | (types & from_runtime)


def test_no_shared_file_names_one_tasks_models_settings_or_results():
    assert names_of_one_task_in(PACKAGE / "detection/task.py") >= {"SSDLite", "mosaic", "ListedBoxes"}
    found = [(str(file.relative_to(PACKAGE)), name) for file in shared_files() for name in names_of_one_task_in(file)]
    assert found == []


def test_nothing_below_the_command_line_prints():
    files = [*PACKAGE.rglob("*.py"), *(ROOT / "shufflenet_runtime").rglob("*.py")]
    for file in (file for file in files if PACKAGE / "cli" not in file.parents):
        names = {node.id for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Name)}
        assert "print" not in names, file


def test_public_functions_document_every_argument():
    for package in (shufflenet_backbone, shufflenet_runtime):
        for name in package.__all__:
            public = getattr(package, name)
            if inspect.isfunction(public) or name in ("Predictor", "ShuffleNet", "Model", "Recogniser"):
                documented = set(re.findall(r"^ +\**(\w+):", inspect.getdoc(public), re.MULTILINE))
                assert set(inspect.signature(public).parameters) <= documented, name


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
