"""Scoring a checkpoint."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from mmengine import Config
from mmengine.dist import is_main_process
from mmengine.registry import METRICS

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.resizing import Resizing
from shufflenet_runtime.tiles.tiling import Tile, chosen_tiling

from ..atomic import write_atomically
from ..configs.parts import dicts_in
from ..configs.reading import follow_settings, score_in_tiles
from ..data.dataset import LabelledImages
from ..data.problems import summarise
from ..data.repeats import Seen
from ..data.tree import check_ignored
from ..errors import FileError, InputError, check_choice
from ..inference.engines import EngineChoice
from ..inference.trained import Trained
from ..inference.training_data import seen_by
from ..paths import as_text
from ..reports.page import Page
from ..runs.data import point_at_data, read_split
from ..runs.splits import leave_out_seen
from ..tasks.report import Report
from ..training import Trainer

_ADVICE = "score every image with --score-seen"


def evaluate(
    checkpoint: str | Path,
    data_root: str | Path | None = None,
    *,
    config: str | Path | None = None,
    split: str | None = None,
    score_seen: bool = False,
    skip_bad: bool = False,
    ignore: Sequence[str] | None = None,
    image_size: int | tuple[int, int] | None = None,
    engine: str = "auto",
    precision: str = "fp32",
    calibration_root: str | Path | None = None,
    label_ids: str | Path | None = None,
    results_json: str | Path | None = None,
    tile: Tile = None,
    work_dir: str | Path | None = None,
    cfg_options: Mapping[str, object] | None = None,
    launcher: str = "none",
) -> dict[str, float]:
    """``shufflenet test``: each figure by its name. Each argument is the flag of that name.

    The report is written only with ``work_dir``.
    """
    check_choice("split", split, (None, "train", "val", "test"))
    work_dir, results_json, label_ids = map(as_text, (work_dir, results_json, label_ids))
    flags = dict(skip_bad=skip_bad or None, ignore=ignore or None, image_size=image_size)
    flags = {name: value for name, value in flags.items() if value is not None}
    trained = Trained.read(checkpoint, as_text(config), {**(cfg_options or {}), **flags})
    if label_ids:
        trained.task.write_label_ids(trained.config, trained.classes, str(label_ids))
    choice = EngineChoice(engine, precision, None, as_text(calibration_root))
    data = _data_to_score(trained, as_text(data_root), split, score_seen, tile, unlabelled=bool(results_json))
    if data is not None:
        check_ignored(data.root, ignore)
    if results_json and (data is None or not trained.task.has_results_format):
        raise InputError("--results-json writes a detector's boxes, on data that our reader takes")
    if results_json and Path(results_json).exists():
        raise FileError(results_json, "exists; --results-json must be a new file")
    metrics, report = _score(
        trained, choice, data, launcher, bool(work_dir), Path(results_json) if results_json else None
    )
    if results_json and data and not data.is_labelled():
        return {}
    if work_dir and is_main_process():
        Path(work_dir).mkdir(parents=True, exist_ok=True)
        write_atomically(Path(work_dir, "metrics.json"), json.dumps(metrics, indent=2).encode())
        if report and data and report.confusion:
            title = f"{checkpoint} on {len(data):,} images of {data.root.name}"
            Page(report, metrics, report.classes or trained.classes, trained.levels).write(Path(work_dir), title)
    return metrics


def _data_to_score(
    trained: Trained, data_root: str | None, split: str | None, score_seen: bool, tile: Tile, unlabelled: bool
) -> LabelledImages | None:
    config = trained.config
    point_at_data(config, trained.task, data_root)
    if tile is not None:
        if "tile" not in trained.task.settings or trained.task.sections(config.model) is None:
            raise InputError("--tile scores only this package's own detectors and segmenters")
        score_in_tiles(config, chosen_tiling(tile, trained.tiling, trained.resizing or Resizing()))
        config.tile = None
    follow_settings(config, trained.task, trained_as=config.to_dict())
    if (data := _images_to_score(trained, split, score_seen, unlabelled)) is not None:
        trained.task.fit_limits(config, data)
    return data


def _score(
    trained: Trained,
    engine: EngineChoice,
    data: LabelledImages | None,
    launcher: str,
    reporting: bool,
    results_file: Path | None,
) -> tuple[dict[str, float], Report | None]:
    config = trained.config
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        parts = {key: config[key] for key in ("model", "test_dataloader", "test_evaluator", "env_cfg") if key in config}
        running = dict(work_dir=scratch, launcher=launcher, default_scope=config.get("default_scope"))
        quiet = dict(log_level="WARNING", default_hooks=dict(logger=dict(type="ProgressHook")))
        runner = Trainer.build(
            Config(parts | running | quiet | dict(test_cfg={})), dict(test_dataloader=data) if data else {}
        )
        for log_file in runner.logger.handlers[1:]:  # Windows cannot delete an open one
            stack.callback(log_file.close)
            stack.callback(runner.logger.removeHandler, log_file)
        if data and data.problems:
            runner.logger.warning(summarise(data.problems))
        trained.load_into(runner.bare_model)
        windows = len(trained.tiling.windows(Size(*data.images["size"][0].tolist()))) if data and trained.tiling else 1
        engine.attach(runner.bare_model.eval(), trained, images=windows * len(runner.test_dataloader.dataset))
        if not (data and (reporting or results_file)):
            return runner.test(), None
        reporter = METRICS.get(trained.task.reporter)(data, trained.score_threshold, results_file)
        runner.test_evaluator.metrics.append(reporter)
        return runner.test(), reporter.report


def _images_to_score(trained: Trained, split: str | None, score_seen: bool, unlabelled: bool) -> LabelledImages | None:
    def read(**options: object) -> LabelledImages | None:
        return read_split(trained.config, trained.task, "test_dataloader", trained.classes, **options)

    data = read(split=split) if split else read(named_only=True)
    if data is not None and data.absent and not split:
        data = read(split="test")
        assert data is not None
        if any(not error.skippable for error in data.problems.errors) or not data.is_labelled():  # it has no labels
            data = read()
        else:
            data.problems.note(data.root, "has no validation split, so its test split is scored")
    if data is None:
        return None
    data.problems.raise_errors()
    was_labelled = data.is_labelled()
    if split == "train" and not score_seen:
        _keep_those_trained_on(data, trained)
    elif not score_seen:
        seen = seen_by(trained.meta, trained.path, data, _ADVICE)
        leave_out_seen(data, seen, trained.task.is_benchmark_split(data))
        was_topped_up = len(seen.held_out) and data.split == "val"
        may_have_held_out = not (split or data.unsplit) and (was_topped_up or not len(data))
        if may_have_held_out and (train := read(split="train")) and not train.problems.errors:
            _add_held_out(data, train, seen)
        if not len(data):
            cause = f"has nothing to score, since every image is or repeats one that {trained.path} was trained on"
            raise InputError(f"{data.root}: {cause}. Give new images, or {_ADVICE}")
    writes_masks = any(part.get("label_ids_dir") for part in dicts_in(trained.config.test_evaluator))
    if not (data.is_labelled() or writes_masks or unlabelled):
        if was_labelled:
            cause = f"has too few labelled images to score, besides those that {trained.path} was trained on"
            raise InputError(f"{data.root}: {cause}. Give new images, or {_ADVICE}")
        raise InputError(f"{data.root}: the {data.split} split has no labels, so there is nothing to score")
    return data


def _add_held_out(val: LabelledImages, train: LabelledImages, seen: Seen) -> None:
    """Add the training split's images that the run validated on, because its validation split was not enough."""
    if len(val):  # otherwise any that it has not seen will do
        train.keep(np.flatnonzero(seen.was_held_out(train.images)))
    leave_out_seen(train, seen)
    if len(train):
        val.extend(train)
        val.problems.note(val.root, f"{len(train):,} training images that the run held out are scored as well")


def _keep_those_trained_on(data: LabelledImages, trained: Trained) -> None:
    """Leave out the images that the run held out. Data that it never saw stays whole."""
    seen = Seen.load(trained.meta) or Seen()
    is_trained_on = np.isin(data.images["digest"], seen.prints["digest"])
    is_its_data = 2 * is_trained_on.sum() >= min(len(data), seen.own or len(data))
    if is_its_data and not is_trained_on.all():
        data.problems.note(data.root, f"{(~is_trained_on).sum():,} images were not trained on, and are left out")
        data.keep(np.flatnonzero(is_trained_on))
