"""Score a checkpoint on labelled data, and report its mistakes."""

import argparse
import sys
from pathlib import Path

from . import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``shufflenet test``."""
    parser.add_argument("config", nargs="?", help="a config file or name (default: the checkpoint's own)")
    parser.add_argument("checkpoint")
    arguments.add_data_root(parser)
    parser.add_argument(
        "--split", choices=["train", "val", "test"], help="default: val, else test, else what is unseen"
    )
    parser.add_argument("--score-seen", action="store_true", help="also score images that the model was trained on")
    arguments.add_leaving_out(parser)
    parser.add_argument("--work-dir", metavar="DIR", help="for the report (default: reports/N)")
    parser.add_argument("--results-json", metavar="FILE", help="also write the boxes as COCO's results")
    arguments.add_tile(parser)
    parser.add_argument("--label-ids", metavar="DIR", help="write Cityscapes labelIds masks for its server")
    arguments.add_engine(parser)
    arguments.add_config_options(parser)
    arguments.add_launcher(parser)


def run(options: argparse.Namespace) -> int:
    """Score the checkpoint, and print its metrics from the main process."""
    from mmengine.dist import is_main_process

    from ..paths import next_free
    from ..reports.page import PAGE
    from ..workflow.evaluate import evaluate

    options.work_dir = Path(options.work_dir or next_free(Path("reports")))
    metrics = evaluate(**arguments.given(options))
    if is_main_process():
        _print_metrics(metrics)
        page = options.work_dir / PAGE
        if page.exists():
            print(f"The mistakes are in {page}", file=sys.stderr)
    return 0


def _print_metrics(metrics: dict[str, float]) -> None:
    if not metrics:
        print("No labels to score.")
        return
    width = max(len(name) for name in metrics)
    for name, value in metrics.items():
        print(f"{name:<{width}}  {value:8.4f}")
