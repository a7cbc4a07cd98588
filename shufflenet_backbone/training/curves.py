"""A run's losses and validation scores so far, and their picture."""

import io
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..atomic import write_atomically

MOST_POINTS = 2000

Point = tuple[float, float]  # a step, and the value at that step


@dataclass
class History:
    """What a run has measured so far. Checkpoints store it under these fields' names.

    Args:
        losses: The training loss, averaged over neighbouring steps.
        scores: The figure that picks ``best.pth``, at each validation.
        pending: The latest losses, which are not yet enough to average.
        score_name: The name of that figure.
        standard_errors: The standard error of each score, by step.
        bests: The best value of each further figure that keeps a checkpoint, by name.
        images_digest: A digest of the images that the scores are on, or 0 if that is unknown.
    """

    losses: list[Point] = field(default_factory=list)
    scores: list[Point] = field(default_factory=list)
    pending: list[Point] = field(default_factory=list)
    score_name: str | None = None
    standard_errors: dict[int, float | None] = field(default_factory=dict)
    bests: dict[str, float] = field(default_factory=dict)
    images_digest: int = 0

    def add_loss(self, step: int, loss: float, total_steps: int) -> None:
        """Note one step's loss. Neighbouring steps are averaged, so that a run keeps at most ``MOST_POINTS``.

        Args:
            step: The number of steps taken so far.
            loss: The loss of the last of them.
            total_steps: The length of the whole run.
        """
        self.pending.append((step, loss))
        if len(self.pending) > total_steps // MOST_POINTS:
            mean_step, mean_loss = np.mean(self.pending, axis=0).tolist()
            self.losses.append((mean_step, mean_loss))
            self.pending.clear()

    def draw(self, path: Path) -> None:
        """Draw the loss and the score against the step, side by side.

        Args:
            path: The PNG file to write.
        """
        figure = Figure(figsize=(9, 3.4))
        figure.subplots_adjust(left=0.07, right=0.98, bottom=0.14, top=0.9)
        loss_axes, score_axes = figure.subplots(1, 2, sharex=True)
        _plot(loss_axes, self.losses, title="training loss", marker="")
        _plot(score_axes, self.scores, title=f"validation {self.score_name}", marker="o")
        picture = io.BytesIO()
        figure.savefig(picture, format="png")
        write_atomically(path, picture.getvalue())


def _plot(axes: Axes, points: list[Point], title: str, marker: str) -> None:
    steps, values = np.reshape(points, (-1, 2)).T
    axes.plot(steps, values, marker=marker, linewidth=1, markersize=4)
    axes.set(title=title, xlabel="step")
    axes.grid(alpha=0.3)
