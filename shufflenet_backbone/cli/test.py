"""Score a checkpoint on labelled data."""

import argparse
import json
from pathlib import Path

from . import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", nargs="?", help="a config file or name (default: the checkpoint's own)")
    parser.add_argument("checkpoint")
    arguments.add_data_root(parser)
    parser.add_argument(
        "--split", choices=["train", "val", "test"], help="default: val, else test, else what is unseen"
    )
    parser.add_argument("--score-seen", action="store_true", help="also score images that the model was trained on")
    arguments.add_skip_bad(parser)
    parser.add_argument("--work-dir", metavar="DIR", help="also write metrics.json there")
    parser.add_argument("--label-ids", metavar="DIR", help="write Cityscapes labelIds masks for its server")
    arguments.add_engine(parser)
    arguments.add_config_options(parser)
    arguments.add_launcher(parser)


def run(options: argparse.Namespace) -> int:
    from mmengine.dist import is_main_process

    from ..errors import InputError
    from ..workflow.engines import EngineChoice
    from ..workflow.evaluate import evaluate
    from ..workflow.trained import Trained

    trained = Trained.read(options.checkpoint, options.config, arguments.settings(options))
    if options.label_ids:
        from ..segmentation.cityscapes import LABEL_IDS

        if trained.config.default_scope != "mmseg" or not set(trained.classes) <= LABEL_IDS.keys():
            raise InputError("--label-ids needs a segmentation model with Cityscapes' classes")
        trained.task.adopt(trained.config, any_dataset=True)
        trained.config.test_evaluator = dict(type="MaskMetric", per_class=True, label_ids_dir=options.label_ids)
    engine = EngineChoice(options.engine, options.precision, None, options.calibration_root)
    metrics = evaluate(trained, engine, options.data_root, options.split, options.launcher, options.score_seen)
    if is_main_process():
        width = max(map(len, metrics), default=0)
        print("\n".join(f"{name:<{width}}  {value:8.4f}" for name, value in metrics.items()) or "No labels to score.")
        if options.work_dir:
            Path(options.work_dir).mkdir(parents=True, exist_ok=True)
            Path(options.work_dir, "metrics.json").write_text(json.dumps(metrics, indent=2))
    return 0
