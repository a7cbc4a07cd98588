"""``shufflenet test``, as a function."""

import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from mmengine import Config
from mmengine.dist import is_main_process

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.resizing import Resizing
from shufflenet_runtime.tiles.tiling import Tile, chosen_tiling

from ..argument_types import check_cfg_options
from ..atomic import write_atomically
from ..configs.ranges import PATHS, SWITCH
from ..configs.settings import Settings
from ..data.dataset import LabelledImages
from ..data.problems import summarise
from ..data.tree import check_ignored
from ..errors import FileError, InputError, check_choice
from ..inference.engines import EngineChoice
from ..inference.trained import Trained
from ..paths import checked_path_text
from ..reports.page import Page
from ..runs.scoring import images_to_score
from ..tasks.regions import RegionSettings
from ..tasks.report import Report
from ..training import Trainer

_FOR_TESTING = ("model", "test_dataloader", "test_evaluator", "env_cfg")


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
    """Score a checkpoint on images that it was not trained on.

    Args:
        checkpoint: A file from ``train``, a URL or a catalogue name. A file from elsewhere needs ``config``.
        data_root: The folder of labelled data. By default, the one that the checkpoint was trained on.
        config: A config file or a shipped config's name, in place of the checkpoint's own.
        split: ``"train"``, ``"val"`` or ``"test"``. By default, the images that training validated on.
        score_seen: Also score the images that the model was trained on.
        skip_bad: Go on without the files that the checks refuse.
        ignore: Files, folders or patterns to pass over, relative to the data's folder.
        image_size: The side of the model's input, or its width and height, in place of the trained one.
        engine: ``"kernels"``, ``"torch"``, or ``"auto"`` to choose as ``Predictor`` does.
        precision: ``"fp32"``, or ``"int8"`` on the kernels.
        calibration_root: Images to calibrate INT8 on, in place of the training data.
        label_ids: A folder in which to write a segmenter's masks for Cityscapes' server.
        results_json: A new file in which to write a detector's boxes for COCO's server.
        tile: Take large images in windows of this size, or of the usual one if True. By default, as it was trained.
        work_dir: Where to write ``metrics.json`` and the report of the mistakes. By default, neither is written.
        cfg_options: Any other settings of the config to override, by their dotted keys.
        launcher: ``"pytorch"`` or ``"slurm"``, for one process of several.

    Returns:
        Each figure by its name, such as ``"coco/mAP"``.

    Raises:
        InputError: An argument, the checkpoint or the data is wrong. The message names the cause.
    """
    check_choice("split", split, (None, "train", "val", "test"))
    SWITCH.check("score_seen", score_seen)
    SWITCH.check("skip_bad", skip_bad)
    check_cfg_options(cfg_options)
    PATHS.check("ignore", ignore or ())
    choice = EngineChoice(engine, precision, None, checked_path_text("calibration_root", calibration_root))
    report_folder = _as_path("work_dir", work_dir)
    results_file = _as_path("results_json", results_json)
    data_root = checked_path_text("data_root", data_root)
    given = dict(skip_bad=skip_bad or None, ignore=ignore or None, image_size=image_size)
    overrides = dict(cfg_options or {}) | {name: value for name, value in given.items() if value is not None}
    trained = Trained.read(checkpoint, checked_path_text("config", config), overrides)

    task = trained.task
    settings = _with_label_ids(_with_tiles(trained, tile), checked_path_text("label_ids", label_ids))
    recipe = task.with_data(trained.config, data_root, any_dataset=label_ids is not None)
    needs_labels = not (label_ids or results_json)
    data = images_to_score(replace(trained, config=recipe), split, score_seen, needs_labels)
    if data is not None:
        check_ignored(data.root, ignore)
        settings = task.fit_to_split(settings, recipe, data)
    trained = replace(trained, settings=settings, config=task.apply(recipe, settings))

    if results_file:
        _check_results_file(trained, data, results_file)
    figures, report = _score(trained, choice, data, launcher, bool(report_folder), results_file)
    if results_file and data and not data.is_labelled():
        return {}
    if report_folder and is_main_process():
        report_folder.mkdir(parents=True, exist_ok=True)
        write_atomically(report_folder / "metrics.json", json.dumps(figures, indent=2).encode())
        if report and data and report.confusion:
            title = f"{checkpoint} on {len(data):,} images of {data.root.name}"
            page = Page(report, figures, report.classes or trained.classes, trained.preparation.levels)
            page.write(report_folder, title)
    return figures


def _as_path(name: str, path: str | Path | None) -> Path | None:
    text = checked_path_text(name, path)
    return Path(text) if text else None


def _with_tiles(trained: Trained, tile: Tile) -> Settings:
    """Return the checkpoint's settings, with the user's choice of tiles in place of its own."""
    settings = trained.settings
    if tile is None:
        return settings
    if not (isinstance(settings, RegionSettings) and trained.task.is_own_model(trained.config.model)):
        raise InputError("--tile scores only this package's own detectors and segmenters")
    tiling = chosen_tiling(tile, trained.preparation.tiling, trained.preparation.resizing or Resizing())
    return replace(settings, tile=None, scored_tiling=tiling or False)


def _with_label_ids(settings: Settings, folder: str | None) -> Settings:
    if folder is None:
        return settings
    if not hasattr(settings, "label_ids"):
        raise InputError("--label-ids needs a segmentation model with Cityscapes' classes")
    return replace(settings, label_ids=folder)  # type: ignore[call-arg]


def _check_results_file(trained: Trained, data: LabelledImages | None, file: Path) -> None:
    if data is None or not trained.task.reporter.writes_results:
        raise InputError("--results-json writes a detector's boxes, on data that our reader takes")
    if file.exists():
        raise FileError(file, "exists; --results-json must be a new file")


def _score(
    trained: Trained,
    engine: EngineChoice,
    data: LabelledImages | None,
    launcher: str,
    is_reporting: bool,
    results_file: Path | None,
) -> tuple[dict[str, float], Report | None]:
    """Run the test loop, and return its figures with the report of its mistakes, if one is wanted."""
    with _tester(trained, data, launcher) as tester:
        if data and data.problems:
            tester.logger.warning(summarise(data.problems))
        trained.load_into(tester.bare_model)
        passes = _windows_per_image(trained, data) * len(tester.test_dataloader.dataset)
        engine.attach(tester.bare_model.eval(), trained, images=passes)
        if not (data and (is_reporting or results_file)):
            return tester.test(), None
        reporter = trained.task.reporter(data, trained.score_threshold, results_file)
        tester.test_evaluator.metrics.append(reporter)
        return tester.test(), reporter.report


@contextmanager
def _tester(trained: Trained, data: LabelledImages | None, launcher: str) -> Iterator[Trainer]:
    """Yield a quiet runner with only a test loop, whose log goes to a folder that is then deleted."""
    with tempfile.TemporaryDirectory() as scratch:
        parts = {key: trained.config[key] for key in _FOR_TESTING if key in trained.config}
        running: dict[str, object] = dict(
            work_dir=scratch, launcher=launcher, default_scope=trained.config.get("default_scope"), test_cfg={}
        )
        quiet = dict(log_level="WARNING", default_hooks=dict(logger=dict(type="ProgressHook")))
        datasets = dict(test_dataloader=data.with_pipeline(trained.preparation.steps)) if data else {}
        tester = Trainer.build(Config(parts | running | quiet), datasets)
        try:
            yield tester
        finally:
            for log_file in tester.logger.handlers[1:]:  # Windows cannot delete an open one
                tester.logger.removeHandler(log_file)
                log_file.close()


def _windows_per_image(trained: Trained, data: LabelledImages | None) -> int:
    if not data or not trained.preparation.tiling:
        return 1
    first_size = Size(*data.images["size"][0].tolist())
    return len(trained.preparation.tiling.windows(first_size))
