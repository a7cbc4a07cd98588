"""Scoring a checkpoint."""

import tempfile
from pathlib import Path

from mmengine import Config

from ..data.configs import datasets_in
from ..data.problems import summarise
from ..training import Trainer
from .data import point_at_data, read_split
from .engines import EngineChoice
from .trained import Trained


def evaluate(
    trained: Trained,
    engine: EngineChoice,
    data_root: str | None = None,
    split: str | None = None,
    launcher: str = "none",
) -> dict[str, float]:
    config = trained.config
    point_at_data(config, trained.task, data_root)
    root = datasets_in(config)["test_dataloader"].get("data_root", ".")
    # Of data with no splits, score all, unless most of it is what the model was trained on.
    same_folder = trained.data_root is not None and Path(root).resolve() == Path(trained.data_root).resolve()
    hold_out = same_folder or trained.training_data.get("hold_out", False)
    chosen = dict(split=split) if split else {}
    data = read_split(config, trained.task, "test_dataloader", trained.classes, hold_out=hold_out, **chosen)

    with tempfile.TemporaryDirectory() as scratch:
        parts = {key: config[key] for key in ("model", "test_dataloader", "test_evaluator", "env_cfg") if key in config}
        running = dict(work_dir=scratch, launcher=launcher, default_scope=config.get("default_scope"))
        quiet = dict(log_level="WARNING", default_hooks=dict(logger=dict(type="ProgressHook")))
        runner = Trainer.build(
            Config(parts | running | quiet | dict(test_cfg={})), dict(test_dataloader=data) if data else {}
        )
        if data and data.problems:
            runner.logger.warning(summarise(data.problems))
        trained.load_into(runner.bare_model)
        engine.attach(runner.bare_model.eval(), trained, images=len(runner.test_dataloader.dataset))
        return runner.test()
