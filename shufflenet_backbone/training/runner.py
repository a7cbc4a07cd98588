"""The runner that trains and tests our models, and any other MMEngine config."""

import atexit
import copy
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
from .best import Best
from .curves import History
from .loading import default_workers
from .loops import ResumableEpochLoop, ResumableIterLoop
from .optimizer import keep_head_outputs_in_fp32, mixed_precision_wrapper
from .plan import Plan
from .replay import ReplayedForward
from .schedule import count_in_steps
from .work_folder import forget_scores_of_other_images, take_over

_RUN_NUMBERS = count()
_ADVICE = "Start a new run from it with --load-from."


class Trainer(Runner):
    """Runs any MMEngine config. Its loops save the checkpoints, with the settings of the config's hook."""

    def __init__(self, **arguments: Any) -> None:
        self.plan = Plan()
        self.history = History()
        self.owes_validation = False  # at this step, to a run that was stopped during it
        self._starting_state: State | None = None
        super().__init__(**arguments)

    @classmethod
    def build(cls, config: Config, datasets: Mapping[str, object], plan: Plan | None = None) -> "Trainer":
        """Build the trainer of a config.

        Args:
            datasets: Those that have already been read and checked, by the name of their loader.
            plan: How the run starts, and what it records. Testing needs none.
        """
        # MMEngine shares its logger and scope between runners of one name that start in the same second.
        config.experiment_name = f"{Path(config.filename or 'run').stem}_{next(_RUN_NUMBERS)}"
        trainer = cls.from_cfg(config)
        trainer.plan = plan or Plan()
        for name in LOADERS:
            trainer._complete_loader(name, datasets.get(name))
        if trainer.plan.starting_state:
            trainer._starting_state = trainer.plan.starting_state(trainer.bare_model)
        return trainer

    def _complete_loader(self, name: str, dataset: object | None) -> None:
        """Give a loader's config our defaults, and its data set if that has been read."""
        loader = getattr(self, f"_{name}")
        if loader is None:
            return
        loader.setdefault("num_workers", default_workers())
        reuses_workers = name != "test_dataloader" and loader["num_workers"] > 0
        loader["persistent_workers"] = reuses_workers and loader.get("persistent_workers", True)
        loader.setdefault("pin_memory", get_device() == "cuda")
        loader.setdefault("worker_init_fn", dict(type="start_worker"))
        if isinstance(self.bare_model.data_preprocessor, StackPixels):
            loader.setdefault("collate_fn", dict(type="stack_images"))
        if dataset is not None:
            dataset_holder(loader)["dataset"] = dataset

    @property
    def bare_model(self) -> Any:
        """The model without its distributed wrapper."""
        return self.model.module if is_model_wrapper(self.model) else self.model

    @property
    def saved_config(self) -> Path:
        """Where training writes the config that it ran with."""
        return Path(self.work_dir, "trained_config.py")

    def dump_config(self) -> None:
        """Write nothing yet: the work folder may hold an earlier run's config, which is set aside first."""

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
        """Lock the work folder, since two runs in one would delete each other's checkpoints."""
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
        hidden: tuple[str, ...] = _LOG_FILE_ONLY
        if "ipykernel" in sys.modules:  # a notebook keeps all that it is shown
            hidden += _EACH_STEP
        logger.handlers[0].addFilter(lambda record: not str(record.msg).lstrip("-\n").startswith(hidden))
        return logger

    def register_default_hooks(self, hooks: dict[str, Any] | None = None) -> None:
        """Register all but the checkpoint and sampler seed hooks, whose work the loops do."""
        hooks = dict(hooks or {})
        self.saving = hooks.get("checkpoint") or {}
        super().register_default_hooks(hooks | dict(checkpoint=None, sampler_seed=None))

    def build_train_loop(self, loop: BaseLoop | dict[str, Any]) -> BaseLoop:
        """Build the resumable counterpart of the loop that ``train_cfg`` asks for."""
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
        """Build MMEngine's evaluator, and make it pass over samples marked ``is_substitute``."""
        built = super().build_evaluator(evaluator)
        process = built.process
        built.process = lambda data_samples, data_batch=None: process(
            [sample for sample in data_samples if not sample.get("is_substitute")], data_batch
        )
        return built

    def build_optim_wrapper(self, optim_wrapper: OptimWrapper | dict[str, Any]) -> OptimWrapper:
        """Build the optimiser's wrapper, which is this device's one for mixed precision if the config has ``amp``."""
        if isinstance(optim_wrapper, dict) and self.cfg.get("amp"):
            optim_wrapper["type"] = mixed_precision_wrapper()
            keep_head_outputs_in_fp32(self.model)
        return super().build_optim_wrapper(optim_wrapper)

    def scale_lr(self, optim_wrapper: OptimWrapper, auto_scale_lr: dict[str, Any] | None = None) -> None:
        """Scale the rate to the batch. With a ``power`` of 0.5 it follows the square root, as suits AdamW."""
        if not (auto_scale_lr and auto_scale_lr.get("enable") and "power" in auto_scale_lr):
            return super().scale_lr(optim_wrapper, auto_scale_lr)
        ratio = self.world_size * self.cfg.train_dataloader.batch_size / auto_scale_lr["base_batch_size"]
        for group in optim_wrapper.param_groups:
            group["lr"] *= ratio ** auto_scale_lr["power"]

    def build_param_scheduler(self, scheduler: dict[str, object] | list[dict[str, object]]) -> list[_ParamScheduler]:
        """Build the schedulers. A phase that is marked ``convert_to_iter_based`` may last a fraction of an epoch."""
        phases = scheduler if isinstance(scheduler, list) else [scheduler]
        in_steps = [count_in_steps(phase, len(self.train_dataloader)) for phase in phases]
        return super().build_param_scheduler([phase for phase in in_steps if phase])

    def _maybe_compile(self, target: str) -> None:
        """Compile or replay only the backbone: it is one graph, while a whole step breaks at every data sample."""
        backbone: Any = getattr(self.bare_model, "backbone", None)
        replayable = isinstance(self.model, PixelModel) and isinstance(backbone, ShuffleNet)  # so not under DDP
        options = self.cfg.get("compile")
        if options:
            backbone.compile(**(options if isinstance(options, dict) else {}))
        elif replayable and get_device() == "cuda" and self.cfg.get("cuda_graphs", True):
            backbone.forward = ReplayedForward(backbone, self.cfg.train_dataloader.batch_size)

    def load_or_resume(self) -> None:
        """Restore the resumed run, or load the starting weights. To train, also take the work folder over."""
        if self.plan.resumed is not None:
            self._resume_from(self.plan.resumed)
        elif self._starting_state is not None:
            self._start_from(self._starting_state)
        if self._train_loop is None or not is_main_process():
            return
        folder = Path(self.work_dir)
        resumed_from = None if self.plan.resumed is None else Path(self.cfg.resume)
        take_over(folder, resumed_from, self.history, self.best(), self.seed)
        forget_scores_of_other_images(folder, self.history, self.plan.validation_digest)
        saved = copy.deepcopy(self.cfg)
        saved.resume = False  # a run from this file is a new one
        saved.dump(self.saved_config)
        self._rotation = checkpoints.Rotation(folder, self.saving.get("max_keep_ckpts", -1), len(self.train_dataloader))

    def _start_from(self, state: State) -> None:
        unfilled_tensors = load_what_fits(self.bare_model, state)
        fresh_layers = sorted({key.rpartition(".")[0] for key in unfilled_tensors})
        if fresh_layers:
            self.logger.info(f"{len(fresh_layers)} layers start fresh: {', '.join(fresh_layers[:12])}")
        self.call_hook("after_load_checkpoint", checkpoint=dict(state_dict=self.bare_model.state_dict(), meta={}))

    def _resume_from(self, checkpoint: Checkpoint) -> None:
        meta = checkpoint["meta"]
        loop = self.train_loop
        if (meta.get("steps_per_epoch"), meta.get("max_iters")) != (len(loop.dataloader), loop.max_iters):
            raise InputError(
                f"Cannot resume: the run had {meta.get('steps_per_epoch')} steps an epoch and {meta.get('max_iters')} "
                f"in all, but now has {len(loop.dataloader)} and {loop.max_iters}. {_ADVICE}"
            )
        current = self.bare_model.state_dict()
        differing = unfilled(current, checkpoint["state_dict"]) + unfilled(checkpoint["state_dict"], current)
        if differing:
            raise InputError(f"Cannot resume: the run's model differs from this one at {differing[0]}. {_ADVICE}")
        self._resume = True
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        self.bare_model.load_state_dict(checkpoint["state_dict"])
        self.optim_wrapper.load_state_dict(checkpoint["optimizer"])
        for scheduler, state in zip(self.param_schedulers or [], checkpoint["param_schedulers"], strict=True):
            scheduler.load_state_dict(state)
        loop._epoch = meta["epoch"]
        loop._iter = meta["iter"]
        self.history = History(**meta["history"])
        self.owes_validation = meta.get("owes_validation", False)
        if self.iter < self.max_iters:
            self.logger.info(f"Resuming at step {self.iter} of {self.max_iters}")
        else:
            self.logger.info(f"This run has already done all of its {self.max_iters} steps")

    def record_validation(self, metrics: dict[str, float]) -> None:
        """Add the score to the history, save the weights for each criterion that they lead, and redraw the curves."""
        names = [criterion.key_in(metrics) for criterion in self.plan.criteria]
        self.owes_validation = False
        if not is_main_process():
            return
        self._note_score(names[0], metrics)
        for file in [*self._files_for_best(), *self._files_for_further_criteria(names, metrics)]:
            checkpoint = self._checkpoint(metrics)
            weights = dict(meta=checkpoint["meta"] | dict(metrics=metrics), state_dict=checkpoint["state_dict"])
            write_checkpoint(Path(self.work_dir, file), weights)
        self.history.draw(Path(self.work_dir, "curves.png"))

    def _note_score(self, name: str, metrics: Mapping[str, float]) -> None:
        history = self.history
        if name != (history.score_name or self.plan.criteria[0].name):  # the earlier scores are of another figure
            history.scores = []
        history.score_name = name
        history.scores.append((self.iter, metrics[name]))
        history.standard_errors[self.iter] = standard_error_of(name, metrics)
        score = with_uncertainty(metrics[name], history.standard_errors[self.iter])
        self.logger.info(f"Step {self.iter:,} of {self.max_iters:,}: {name} {score}")

    def _files_for_best(self) -> list[str]:
        """Return the files that the present weights earn by the first criterion."""
        best = self.best()
        assert best is not None
        files = [checkpoints.BEST] if best.step == self.iter else []
        start = Path(self.work_dir, checkpoints.START)
        if self.iter == 0 and self._has_too_few_to_choose_by():
            files.append(checkpoints.START)
        elif best.step == 0 and start.exists():  # later weights led for a while, and now give best.pth back
            write_atomically(best.checkpoint, start.read_bytes())
        return files

    def _files_for_further_criteria(self, names: Sequence[str], metrics: Mapping[str, float]) -> list[str]:
        """Return the files that the present weights earn by any other criteria, and note those new bests."""
        files = []
        for name, criterion in zip(names[1:], self.plan.criteria[1:], strict=True):
            best_so_far = self.history.bests.get(name, metrics[name])
            if criterion.sign * metrics[name] >= criterion.sign * best_so_far:
                self.history.bests[name] = metrics[name]
                files.append(f"best_{name.replace('/', '_')}.pth")
        return files

    def _has_too_few_to_choose_by(self) -> bool:
        return len(self.val_dataloader.dataset) < FEWEST_TO_CHOOSE_BY

    def best(self) -> Best | None:
        """Return the best validation so far, which is the later of equals.

        On too few images the highest of many scores is luck, so only the latest competes with the starting weights'.
        """
        scores = self.history.scores
        if not scores:
            return None
        if self._has_too_few_to_choose_by():
            latest_step = scores[-1][0]
            scores = [(step, score) for step, score in scores if step in (0, latest_step)]
        criterion = self.plan.criteria[0]

        def merit(point: tuple[float, float]) -> tuple[float, float]:
            step, score = point
            return np.nan_to_num(criterion.sign * score, nan=-np.inf), step

        step, score = max(scores, key=merit)
        name = self.history.score_name or criterion.name
        standard_error = self.history.standard_errors.get(int(step))
        return Best(Path(self.work_dir, checkpoints.BEST), name, score, int(step), standard_error)

    def save(self, name: str) -> Path:
        """Write a resumable checkpoint to the work folder, retire old ones, and return its path."""
        path = Path(self.work_dir, name)
        if is_main_process():
            write_checkpoint(path, self._checkpoint())
            self._rotation.retire_before(path)
        return path

    @contextmanager
    def saved_meanwhile(self, name: str, keep: bool) -> Iterator[None]:
        """Keep a checkpoint in case the validation fails. A run that resumes from it validates first."""
        path = Path(self.work_dir, name)
        self.owes_validation = True
        written = is_main_process() and not path.exists()
        if written:
            write_checkpoint(path, self._checkpoint())
        yield
        if written and not keep:
            path.unlink()

    def _checkpoint(self, metrics: Mapping[str, float] | None = None) -> Checkpoint:
        """Gather all that a resumed run needs. ``metrics`` are the figures of these weights, if they were validated."""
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
            **self.plan.provenance,
        )
        checkpoint = dict(
            meta=meta,
            state_dict=state,
            optimizer=self.optim_wrapper.state_dict(),
            param_schedulers=[scheduler.state_dict() for scheduler in self.param_schedulers or []],
        )
        self.call_hook("before_save_checkpoint", checkpoint=checkpoint)
        if self.plan.describe:  # only now, since a hook may have put the averaged weights in
            meta["spec"] = self.plan.describe(self.bare_model, checkpoint["state_dict"], metrics or {})
        return checkpoint


def _leave_group() -> None:
    """Leave the process group, whose threads would otherwise abort a process that has finished well."""
    if is_distributed():
        gc.collect()  # the model's wrapper holds the group too
        torch.distributed.destroy_process_group()


_EACH_STEP = ("Epoch(train)", "Iter(train)", "Iter(val)", "Epoch(val)")
_LOG_FILE_ONLY = (
    "System environment", "Config:", "Hooks will be executed", "Distributed training is not used", "Exp name",
    '"FileClient" will be deprecated', '"HardDiskBackend" is the alias',
)  # fmt: skip
