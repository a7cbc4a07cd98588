"""``shufflenet train``, as a function."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from shufflenet_runtime.addresses import may_hold_secrets

from ..inference.predictor import Predictor
from ..paths import checked_path_text
from ..reports.sheets import draw_predictions
from ..runs.options import TrainingOptions
from ..runs.planning import prepare_run
from ..training.best import Best
from ..weights.catalogue import locate


class Training(NamedTuple):
    """How a run ended."""

    folder: Path
    steps: int
    best: Best | None  # if it validated, in the process that kept the checkpoints


def train(
    config: str | Path | None = None,
    data_root: str | Path | None = None,
    *,
    work_dir: str | Path | None = None,
    demo: bool = False,
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    image_size: int | tuple[int, int] | None = None,
    skip_bad: bool = False,
    ignore: Sequence[str] | None = None,
    pretrained: str | Path | None = None,
    load_from: str | Path | None = None,
    resume: str | Path | bool | None = None,
    amp: bool | None = None,
    auto_scale_lr: bool = False,
    teacher: str | Path | None = None,
    qat: bool = False,
    seed: int | None = None,
    cfg_options: Mapping[str, object] | None = None,
    launcher: str = "none",
) -> Training:
    """Train a model, and write its checkpoints, curves and sample predictions into a work folder.

    Args:
        config: A config file, or the name of a shipped config. Only a resumed run can do without one.
        data_root: The folder of your data, in any of the usual layouts. By default, the config's own.
        work_dir: Where the results go. By default, ``work_dirs/CONFIG``.
        demo: Train briefly on generated shapes, in place of ``data_root``.
        epochs: Stretch or squeeze the whole schedule to this many epochs.
        lr: The peak learning rate, in place of the config's scaled one.
        batch_size: The images of one step, in each process.
        image_size: The side of the model's input, or its width and height.
        skip_bad: Go on without the files that the checks refuse.
        ignore: Files, folders or patterns to pass over, relative to the data's folder.
        pretrained: Start the backbone from this file, URL or catalogue name.
        load_from: Fine-tune the whole of this checkpoint, in place of ``pretrained``.
        resume: Go on from this work folder or checkpoint; or if True, from ``work_dir`` if it has a checkpoint.
        amp: Whether to train in mixed precision. By default, as the config says.
        auto_scale_lr: Scale the learning rate to the real batch size.
        teacher: Also learn from this timm classifier, or from an embedder's ``.onnx`` or ``.npy`` file.
        qat: Fine-tune ``load_from`` for INT8, at a tenth of the rate.
        seed: Make the run repeatable.
        cfg_options: Any other settings of the config to override, by their dotted keys.
        launcher: ``"pytorch"`` or ``"slurm"``, for one process of several.

    Returns:
        The work folder, the number of steps, and the best validation with its checkpoint.

    Raises:
        InputError: An argument, the config or the data is wrong. The message names the cause.
    """
    options = TrainingOptions(
        config=checked_path_text("config", config),
        data_root=checked_path_text("data_root", data_root),
        work_dir=checked_path_text("work_dir", work_dir),
        resume=resume if isinstance(resume, bool) else checked_path_text("resume", resume),
        launcher=launcher,
        cfg_options=cfg_options or {},
        demo=demo or None,
        skip_bad=skip_bad or None,
        auto_scale_lr=auto_scale_lr or None,
        qat=qat or None,
        epochs=epochs,
        lr=lr,
        batch_size=batch_size,
        image_size=image_size,
        amp=amp,
        seed=seed,
        ignore=ignore,
        pretrained=_without_token(pretrained),
        load_from=_without_token(load_from),
        teacher=checked_path_text("teacher", teacher),
    )
    trainer = prepare_run(options)
    trainer.train()

    folder = Path(trainer.work_dir)
    best = trainer.best() if trainer.rank == 0 else None
    if best:
        model = Predictor(best.checkpoint, trainer.saved_config, engine="torch")
        draw_predictions(model.trained.task, model, trainer.val_dataloader.dataset, folder / "predictions.png")
    return Training(folder, trainer.max_iters, best)


def _without_token(weights: str | Path | None) -> str | None:
    """Return the weights' name, or their download's path if the name is a URL that may hold a token.

    The log and every checkpoint keep this name.
    """
    if weights is None:
        return None
    has_query_or_login = "?" in str(weights) or "@" in str(weights)
    if has_query_or_login and may_hold_secrets(weights):
        return str(locate(weights))
    return str(weights)
