"""The runner."""

import atexit
import gc
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine import Config
from mmengine.device import get_device
from mmengine.dist import broadcast_object_list, is_distributed, is_main_process
from mmengine.evaluator import Evaluator
from mmengine.logging import MMLogger
from mmengine.model import is_model_wrapper
from mmengine.optim import OptimWrapper, _ParamScheduler
from mmengine.runner import BaseLoop, Runner
from torch import nn

from shufflenet_runtime.cores import usable_cores

from ..atomic import exclusively, write_atomically
from ..backbone import ShuffleNet
from ..compat.distributed import join_on_cpu, wrap_on_cpu
from ..configs.parts import LOADERS, dataset_holder
from ..data.hold_out import FEWEST_TO_CHOOSE_BY
from ..errors import InputError
from ..tasks.pixel_model import PixelModel, StackPixels
from ..tasks.uncertainty import standard_error_of, with_uncertainty
from ..weights.files import Checkpoint, State, write_checkpoint
from ..weights.pretrained import load_what_fits, unfilled
from . import checkpoints
from .allocator import keep_freed_memory
from .best import Best, Criterion
from .curves import History
from .loading import default_workers
from .loops import ResumableEpochLoop, ResumableIterLoop
from .optimizer import keep_head_outputs_in_fp32, mixed_precision_wrapper
from .replay import ReplayedForward
from .schedule import count_in_steps

_RUN_NUMBERS = count()
_ADVICE = "Start a new run from it with --load-from."


class Trainer(Runner):
    """Runs any MMEngine config. Its loops save the checkpoints, with the settings of the config's hook."""

    criteria: Sequence[Criterion] = ()  # the first picks best.pth
    provenance: Mapping[str, object] = {}  # more entries for each checkpoint's ``meta``
    owes_validation = False  # at this step, to a run that was stopped during it
    initial_state: State | None = None  # weights to start from
    scores_its_start = False  # they know the classes already, so training must beat them
    resumed: Checkpoint | None = None
    validation_digest = 0  # of the validation images, where our own reader has them

    @classmethod
    def build(cls, config: Config, datasets: Mapping[str, object]) -> "Trainer":
        """``datasets`` holds those already read and checked, by the name of their loader."""
        # MMEngine shares its logger and scope between runners of one name that start in the same second.
        config.experiment_name = f"{Path(config.filename or 'run').stem}_{next(_RUN_NUMBERS)}"
        trainer = cls.from_cfg(config)
        for name in LOADERS:
            if (loader := getattr(trainer, f"_{name}")) is None:
                continue
            loader.setdefault("num_workers", default_workers())
            reused = name != "test_dataloader" and loader["num_workers"] > 0
            loader["persistent_workers"] = reused and loader.get("persistent_workers", True)
            loader.setdefault("pin_memory", get_device() == "cuda")
            loader.setdefault("worker_init_fn", dict(type="start_worker"))
            if isinstance(trainer.bare_model.data_preprocessor, StackPixels):
                loader.setdefault("collate_fn", dict(type="stack_images"))
            if name in datasets:
                dataset_holder(loader)["dataset"] = datasets[name]
        trainer.history = History()
        return trainer

    @property
    def bare_model(self) -> Any:
        """The model without its distributed wrapper."""
        return self.model.module if is_model_wrapper(self.model) else self.model

    @property
    def saved_config(self) -> Path:
        """Where training writes the config that it ran with."""
        return Path(self.work_dir, "trained_config.py")

    def dump_config(self) -> None:
        """Nothing yet: the work folder may hold an earlier run's config, which is set aside first."""

    def train(self) -> nn.Module:
        """Run to the end, with the work folder locked against other runs, and return the model."""
        threads = torch.get_num_threads()
        if get_device() == "cpu":
            keep_freed_memory()
            torch.set_num_threads(min(threads, usable_cores()))
        else:
            torch.set_num_threads(1)  # more would wait for cores that the workers hold
        try:
            with self._work_folder_held():
                return super().train()
        finally:
            torch.set_num_threads(threads)
            # Left to the garbage collector, each lasting worker takes five seconds to stop.
            for loop in (self._train_loop, self._val_loop):
                if hasattr(loop, "dataloader"):
                    loop.dataloader._iterator = None

    @contextmanager
    def _work_folder_held(self) -> Iterator[None]:
        """Two runs in one folder would delete each other's checkpoints."""
        with ExitStack() as stack:
            refusal = [""]
            try:
                if is_main_process():
                    stack.enter_context(exclusively(Path(self.work_dir)))
            except InputError as error:
                refusal = [f"{error} with --work-dir"]
            broadcast_object_list(refusal)
            if refusal[0]:
                raise InputError(refusal[0])
            yield

    def setup_env(self, env_cfg: dict[str, Any]) -> None:
        if self.distributed and not is_distributed():
            atexit.register(_leave_group)
            if get_device() == "cpu":
                join_on_cpu(self.launcher)
        super().setup_env(env_cfg)

    def wrap_model(self, model_wrapper_cfg: dict[str, Any] | None, model: nn.Module) -> nn.Module:
        if isinstance(model, PixelModel):  # as its input is; DDP wants gradients laid out as their weights are
            model.to(memory_format=torch.channels_last)
        if self.distributed and get_device() == "cpu":
            return wrap_on_cpu(model, self.cfg.get("find_unused_parameters", False))
        return super().wrap_model(model_wrapper_cfg, model)

    def build_logger(self, log_level: int | str = "INFO", **options: object) -> MMLogger:
        logger = super().build_logger(log_level, **options)
        # Pages of set-up go to the log file alone, so that the terminal shows progress.
        hidden = _LOG_FILE_ONLY + _EACH_STEP * ("ipykernel" in sys.modules)  # a notebook keeps all that it is shown
        logger.handlers[0].addFilter(lambda record: not str(record.msg).lstrip("-\n").startswith(hidden))
        return logger

    def register_default_hooks(self, hooks: dict[str, Any] | None = None) -> None:
        """All but the checkpoint and sampler seed hooks, whose work the loops do."""
        hooks = dict(hooks or {})
        self.saving = hooks.get("checkpoint") or {}
        super().register_default_hooks(hooks | dict(checkpoint=None, sampler_seed=None))

    def build_train_loop(self, loop: BaseLoop | dict[str, Any]) -> BaseLoop:
        """The resumable counterpart of the loop that ``train_cfg`` asks for."""
        if not isinstance(loop, dict):
            return loop
        if loop.get("type", "IterBasedTrainLoop") not in ("EpochBasedTrainLoop", "IterBasedTrainLoop"):
            raise InputError(f"train_cfg.type must be one of MMEngine's two loops; got {loop['type']!r}")
        if loop.get("by_epoch", "max_epochs" in loop) != ("max_epochs" in loop):
            raise InputError("train_cfg needs max_epochs if by_epoch is True, and otherwise max_iters in its place")
        options = {key: value for key, value in loop.items() if key not in ("type", "by_epoch", "_scope_")}
        kind = ResumableEpochLoop if "max_epochs" in loop else ResumableIterLoop
        return kind(self, dataloader=self._train_dataloader, **options)

    def build_evaluator(self, evaluator: Evaluator | dict[str, Any] | list[dict[str, Any]]) -> Evaluator:
        """As in MMEngine, but it passes over samples marked ``is_substitute``."""
        built = super().build_evaluator(evaluator)
        process = built.process
        built.process = lambda data_samples, data_batch=None: process(
            [sample for sample in data_samples if not sample.get("is_substitute")], data_batch
        )
        return built

    def build_optim_wrapper(self, optim_wrapper: OptimWrapper | dict[str, Any]) -> OptimWrapper:
        """With the config's ``amp``, the wrapper is this device's one for mixed precision."""
        if isinstance(optim_wrapper, dict) and self.cfg.get("amp"):
            optim_wrapper["type"] = mixed_precision_wrapper()
            keep_head_outputs_in_fp32(self.model)
        return super().build_optim_wrapper(optim_wrapper)

    def scale_lr(self, optim_wrapper: OptimWrapper, auto_scale_lr: dict[str, Any] | None = None) -> None:
        """With a ``power`` of 0.5, the rate follows the batch's square root, as suits AdamW."""
        if not (auto_scale_lr and auto_scale_lr.get("enable") and "power" in auto_scale_lr):
            return super().scale_lr(optim_wrapper, auto_scale_lr)
        ratio = self.world_size * self.cfg.train_dataloader.batch_size / auto_scale_lr["base_batch_size"]
        for group in optim_wrapper.param_groups:
            group["lr"] *= ratio ** auto_scale_lr["power"]

    def build_param_scheduler(self, scheduler: dict[str, object] | list[dict[str, object]]) -> list[_ParamScheduler]:
        """Phases marked ``convert_to_iter_based`` may last a fraction of an epoch."""
        phases = scheduler if isinstance(scheduler, list) else [scheduler]
        in_steps = [count_in_steps(phase, len(self.train_dataloader)) for phase in phases]
        return super().build_param_scheduler([phase for phase in in_steps if phase])

    def _maybe_compile(self, target: str) -> None:
        """Only the backbone: it is one graph, while a whole step breaks at every data sample."""
        backbone: Any = getattr(self.bare_model, "backbone", None)
        replayable = isinstance(self.model, PixelModel) and isinstance(backbone, ShuffleNet)  # so not under DDP
        if options := self.cfg.get("compile"):
            backbone.compile(**(options if isinstance(options, dict) else {}))
        elif replayable and get_device() == "cuda" and self.cfg.get("cuda_graphs", True):
            backbone.forward = ReplayedForward(backbone, self.cfg.train_dataloader.batch_size)

    def load_or_resume(self) -> None:
        """Restore ``resumed`` or load ``initial_state``; to train, set aside any other run in the folder."""
        if self.resumed is not None:
            self._resume_from(self.resumed)
        elif self.initial_state is not None:
            fresh = {key.rpartition(".")[0] for key in load_what_fits(self.bare_model, self.initial_state)}
            if fresh:
                self.logger.info(f"{len(fresh)} layers start fresh: {', '.join(sorted(fresh)[:12])}")
            self.call_hook("after_load_checkpoint", checkpoint=dict(state_dict=self.bare_model.state_dict(), meta={}))
        if self._train_loop is not None and is_main_process():
            self._make_the_folder_ours()
            self._forget_scores_of_other_images()
            self.cfg.dump(self.saved_config)
            keep, steps = self.saving.get("max_keep_ckpts", -1), len(self.train_dataloader)
            self._rotation = checkpoints.Rotation(Path(self.work_dir), keep, steps)

    def _make_the_folder_ours(self) -> None:
        """Set any other run's files aside. A resumed run brings its best weights, and keeps its own checkpoint."""
        folder, continues = Path(self.work_dir), self._continues_work_folder()
        if continues and (folder / checkpoints.BEST).exists():
            return
        inherited = self._best_files_to_inherit()
        if self.resumed is not None and (source := Path(self.cfg.resume)).parent.samefile(folder):
            inherited.setdefault(source.name, source.read_bytes())
        if not continues and (archive := checkpoints.set_aside(folder)):
            self.logger.info(f"The earlier run's checkpoints were moved to {archive}")
        for name, content in inherited.items():
            write_atomically(folder / name, content)

    def _forget_scores_of_other_images(self) -> None:
        """Scores on different images cannot be compared, so the choice of best.pth begins again if those changed."""
        history, best = self.history, Path(self.work_dir, checkpoints.BEST)
        if history.scores and history.images_digest not in (0, self.validation_digest):
            history.scores, history.bests = [], {}
            kept = best.with_name(checkpoints.SUPERSEDED)
            write_atomically(kept, best.read_bytes())
            self.logger.warning(
                f"The validation images have changed, so best.pth is chosen afresh. The earlier one is kept as {kept}"
            )
        history.images_digest = self.validation_digest

    def _best_files_to_inherit(self) -> dict[str, bytes]:
        """The resumed run's best weights so far, by their new names. If they are gone, their scores are forgotten."""
        self.history.bests = {}
        if (best := self.best()) is None:
            return {}
        source = Path(self.cfg.resume).parent
        if (leader := checkpoints.saved_at(source, best.step, self.seed)) is None:
            self.logger.warning(
                f"The run's best weights so far, which scored {best.score:.3f} at step {best.step:,}, are no longer "
                f"in {source}. So best.pth is chosen among those to come."
            )
            self.history.scores = []
            return {}
        files = {checkpoints.BEST: leader}
        if (source / checkpoints.START).exists():
            files[checkpoints.START] = source / checkpoints.START
        return {name: file.read_bytes() for name, file in files.items()}

    def _continues_work_folder(self) -> bool:
        if self.resumed is None:
            return False
        newest = checkpoints.newest(Path(self.work_dir))
        return newest is not None and newest.samefile(self.cfg.resume)

    def _resume_from(self, checkpoint: Checkpoint) -> None:
        meta, loop = checkpoint["meta"], self.train_loop
        plan = meta.get("steps_per_epoch"), meta.get("max_iters")
        if plan != (len(loop.dataloader), loop.max_iters):
            raise InputError(
                f"Cannot resume: the run had {plan[0]} steps an epoch and {plan[1]} in all, but now has "
                f"{len(loop.dataloader)} and {loop.max_iters}. {_ADVICE}"
            )
        current, stored = self.bare_model.state_dict(), checkpoint["state_dict"]
        if differing := unfilled(current, stored) + unfilled(stored, current):
            raise InputError(f"Cannot resume: the run's model differs from this one at {differing[0]}. {_ADVICE}")
        self._resume = True
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        self.bare_model.load_state_dict(checkpoint["state_dict"])
        self.optim_wrapper.load_state_dict(checkpoint["optimizer"])
        for scheduler, state in zip(self.param_schedulers or [], checkpoint["param_schedulers"], strict=True):
            scheduler.load_state_dict(state)
        loop._epoch, loop._iter, self.history = meta["epoch"], meta["iter"], History(**meta["history"])
        self.owes_validation = meta.get("owes_validation", False)
        self.logger.info(f"Resuming at step {self.iter} of {self.max_iters}")

    def record_validation(self, metrics: dict[str, float]) -> None:
        """Add the score to the history, save the weights for each criterion they lead, and redraw."""
        names = [criterion.key_in(metrics) for criterion in self.criteria]
        self.owes_validation = False
        history, folder = self.history, Path(self.work_dir)
        if not is_main_process():
            return
        if names[0] != (history.score_name or self.criteria[0].name):  # the earlier scores are of another figure
            history.scores = []
        history.score_name = names[0]
        history.scores.append((self.iter, metrics[names[0]]))
        history.standard_errors[self.iter] = standard_error_of(names[0], metrics)
        score = with_uncertainty(metrics[names[0]], history.standard_errors[self.iter])
        self.logger.info(f"Step {self.iter:,} of {self.max_iters:,}: {names[0]} {score}")
        best = self.best()
        files = [checkpoints.BEST] if best and best.step == self.iter else []
        if self.iter == 0 and len(self.val_dataloader.dataset) < FEWEST_TO_CHOOSE_BY:
            files.append(checkpoints.START)
        elif best and best.step == 0 and (folder / checkpoints.START).exists():  # later weights led for a while
            write_atomically(folder / checkpoints.BEST, (folder / checkpoints.START).read_bytes())
        for name, (_, sign) in zip(names[1:], self.criteria[1:], strict=True):
            if sign * metrics[name] >= sign * history.bests.get(name, metrics[name]):
                history.bests[name] = metrics[name]
                files.append(f"best_{name.replace('/', '_')}.pth")
        for file in files:
            checkpoint = self._checkpoint()
            weights = dict(meta=checkpoint["meta"] | dict(metrics=metrics), state_dict=checkpoint["state_dict"])
            write_checkpoint(folder / file, weights)
        history.draw(folder / "curves.png")

    def best(self) -> Best | None:
        """The best validation so far. Of equals, the later.

        On too few images the highest of many scores is luck, so only the latest competes with the starting weights'.
        """
        if not (scores := self.history.scores):
            return None
        name, sign = self.criteria[0]
        if len(self.val_dataloader.dataset) < FEWEST_TO_CHOOSE_BY:
            scores = [point for point in scores if point[0] in (0, scores[-1][0])]
        step, score = max(scores, key=lambda point: (np.nan_to_num(sign * point[1], nan=-np.inf), point[0]))
        error = self.history.standard_errors.get(int(step))
        return Best(Path(self.work_dir, checkpoints.BEST), self.history.score_name or name, score, int(step), error)

    def save(self, name: str) -> Path:
        """Write a resumable checkpoint to the work folder, retire old ones, and return its path."""
        path = Path(self.work_dir, name)
        if is_main_process():
            write_checkpoint(path, self._checkpoint())
            self._rotation.retire_before(path)
        return path

    @contextmanager
    def saved_meanwhile(self, name: str, keep: bool) -> Iterator[None]:
        """Around a validation, so that no training is lost if it fails. A resumed run then starts with it."""
        path = Path(self.work_dir, name)
        self.owes_validation = True
        if written := is_main_process() and not path.exists():
            write_checkpoint(path, self._checkpoint())
        yield
        if written and not keep:
            path.unlink()

    def _checkpoint(self) -> Checkpoint:
        state = self.bare_model.state_dict()
        if not all(torch.stack([tensor.isfinite().all() for tensor in state.values()])):
            raise InputError(f"The weights are not finite at step {self.iter}; saved checkpoints are untouched.")
        meta = dict(
            config=self.cfg.to_dict(),
            dataset_meta=getattr(self.train_dataloader.dataset, "metainfo", {}),
            seed=self.seed,
            epoch=self.epoch,
            iter=self.iter,
            steps_per_epoch=len(self.train_dataloader),
            max_iters=self.max_iters,
            history=asdict(self.history),
            owes_validation=self.owes_validation,
            **self.provenance,
        )
        checkpoint = dict(
            meta=meta,
            state_dict=state,
            optimizer=self.optim_wrapper.state_dict(),
            param_schedulers=[scheduler.state_dict() for scheduler in self.param_schedulers or []],
        )
        self.call_hook("before_save_checkpoint", checkpoint=checkpoint)
        return checkpoint


def _leave_group() -> None:
    """Otherwise its threads abort a process that has finished well."""
    if is_distributed():
        gc.collect()  # the model's wrapper holds the group too
        torch.distributed.destroy_process_group()


_EACH_STEP = ("Epoch(train)", "Iter(train)", "Iter(val)", "Epoch(val)")
_LOG_FILE_ONLY = (
    "System environment", "Config:", "Hooks will be executed", "Distributed training is not used", "Exp name",
    '"FileClient" will be deprecated', '"HardDiskBackend" is the alias',
)  # fmt: skip
