"""Compares an export with PyTorch: first its maps, and then the results that a user gets from them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from shufflenet_runtime.results import Result

from ..errors import InputError
from .emitters import emitter_for
from .emitters.emitter import Trial
from .job import Job, Runner, Written

LARGEST_DIFFERENCE = {"fp32": 1e-3, "fp16": 0.05, "int8": 0.5}


class Verdict(NamedTuple):
    """How near an export came to PyTorch."""

    agreement: float  # of the final results, from 0 to 1
    difference: float  # of the maps, as a share of their root mean square; or the share of a mask's pixels


def check_export(job: Job, written: Written, reference: Runner, images: Sequence[np.ndarray]) -> Verdict:
    """Raise ``InputError`` unless the export gives what PyTorch does.

    Args:
        job: What was to be exported.
        written: What the format's writer made of it.
        reference: Runs the network in PyTorch.
        images: The RGB images to compare on, at the input's size.
    """
    # Every limit is tested as "not within it", so that NaN fails too.
    largest_difference = LARGEST_DIFFERENCE[job.precision]
    run_to_maps = written.maps or written.run
    trials = [Trial(pixels, reference(pixels), run_to_maps(pixels)) for pixels in images]
    difference = _difference(trials)
    if not difference <= largest_difference:
        _refuse(job, f"the export differs from PyTorch by {difference:.2g}")

    for run_copy in written.other_copies:
        copy_difference = _difference([trial._replace(actual=run_copy(trial.pixels)) for trial in trials])
        if not copy_difference <= largest_difference:
            _refuse(job, f"its code for another instruction set differs from PyTorch by {copy_difference:.2g}")

    emitter = emitter_for(job)
    fault = emitter.fault_in(written, trials)
    if fault:
        _refuse(job, fault)

    agreement = emitter.agreement(_expected_results(job, trials), _actual_results(job, written, trials))
    if not agreement >= emitter.least_agreement[job.precision]:
        _refuse(job, f"on {len(images)} images, the export's results agree with PyTorch's only {agreement:.1%}")
    return Verdict(agreement, difference)


def _expected_results(job: Job, trials: Sequence[Trial]) -> list[Result]:
    decoder = job.spec.decoder.with_threshold(0)
    return [decoder(trial.expected, job.size, job.size) for trial in trials]


def _actual_results(job: Job, written: Written, trials: Sequence[Trial]) -> list[Result]:
    """Decode with the export's own code if it has any, and otherwise as the runtime would."""
    if written.results:
        return [written.results(trial.pixels) for trial in trials]
    decoder = written.spec.decoder.with_threshold(0)
    return [decoder(trial.actual, job.size, job.size) for trial in trials]


def _difference(trials: Sequence[Trial]) -> float:
    """Return the relative root-mean-square error of the maps or, for labels, the share that differ."""
    expected = _all_values(trial.expected for trial in trials)
    actual = _all_values(trial.actual for trial in trials)
    if expected.dtype.kind != "f":
        return float((actual != expected).mean())
    return float(np.sqrt(np.mean((actual - expected) ** 2) / np.mean(expected**2)))


def _all_values(outputs_by_image: Iterable[Sequence[np.ndarray]]) -> np.ndarray:
    return np.concatenate([output.ravel() for outputs in outputs_by_image for output in outputs])


def _refuse(job: Job, cause: str) -> NoReturn:
    message = f"{cause}, so nothing was written"
    if job.precision == "int8":
        message += ". Calibrate on more typical images, or fine-tune with --qat"
    raise InputError(message)
