"""Comparing an export with PyTorch: its maps, and the results that a user gets from them."""

from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from ..errors import InputError
from .emitters import emitter_for
from .emitters.emitter import Trial
from .job import Job, Runner, Written

LARGEST_DIFFERENCE = {"fp32": 1e-3, "fp16": 0.05, "int8": 0.5}


class Verdict(NamedTuple):
    """How near an export came."""

    agreement: float  # of the final results, from 0 to 1
    difference: float  # of the maps, as a share of their root mean square; or the share of a mask's pixels


def check_export(job: Job, written: Written, reference: Runner, images: Sequence[np.ndarray]) -> Verdict:
    """Raise unless the export gives for these inputs what the ``reference`` does."""
    emitter, size = emitter_for(job), job.size
    trials = [Trial(pixels, reference(pixels), (written.maps or written.run)(pixels)) for pixels in images]
    decoder, exported = (spec.decoder.with_threshold(0) for spec in (job.spec, written.spec))
    wanted = [decoder(trial.wanted, size, size) for trial in trials]
    found = [written.results(each.pixels) if written.results else exported(each.found, size, size) for each in trials]

    if not (difference := _difference(trials)) <= LARGEST_DIFFERENCE[job.precision]:
        _refuse(job, f"the export differs from PyTorch by {difference:.2g}")
    for run in written.other_copies:
        by_copy = _difference([trial._replace(found=run(trial.pixels)) for trial in trials])
        if not by_copy <= LARGEST_DIFFERENCE[job.precision]:
            _refuse(job, f"its code for another instruction set differs from PyTorch by {by_copy:.2g}")
    if fault := emitter.fault_in(written, trials):
        _refuse(job, fault)
    if not (agreement := emitter.agreement(wanted, found)) >= emitter.least_agreement[job.precision]:
        _refuse(job, f"on {len(images)} images, the export's results agree with PyTorch's only {agreement:.1%}")
    return Verdict(agreement, difference)


def _difference(trials: Sequence[Trial]) -> float:
    sides = [trial.wanted for trial in trials], [trial.found for trial in trials]
    wanted, found = (np.concatenate([each.ravel() for maps in side for each in maps]) for side in sides)
    if wanted.dtype.kind != "f":
        return float((found != wanted).mean())
    return float(np.sqrt(np.mean((found - wanted) ** 2) / np.mean(wanted**2)))


def _refuse(job: Job, cause: str) -> NoReturn:
    advice = ". Calibrate on more typical images, or fine-tune with --qat" * (job.precision == "int8")
    raise InputError(f"{cause}, so nothing was written{advice}")
