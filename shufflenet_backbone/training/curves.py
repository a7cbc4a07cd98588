"""The loss and the validation score so far, as a picture."""

import io
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ..atomic import write_atomically

MOST_POINTS = 2000


@dataclass
class History:
    """Pairs of step and value."""

    losses: list[tuple[float, float]] = field(default_factory=list)
    scores: list[tuple[float, float]] = field(default_factory=list)
    pending: list[tuple[float, float]] = field(default_factory=list)
    score_name: str | None = None
    standard_errors: dict[int, float | None] = field(default_factory=dict)  # of the scores, by step
    bests: dict[str, float] = field(default_factory=dict)  # of any further figures that keep a checkpoint
    images_digest: int = 0  # of those that the scores are on, or 0 if that is unknown

    def add_loss(self, step: int, loss: float, total_steps: int) -> None:
        """Note one step's loss. Neighbouring steps are averaged, so a run keeps at most ``MOST_POINTS``."""
        self.pending.append((step, loss))
        if len(self.pending) > total_steps // MOST_POINTS:
            mean_step, mean_loss = np.mean(self.pending, 0).tolist()
            self.losses.append((mean_step, mean_loss))
            self.pending.clear()

    def draw(self, path: Path) -> None:
        """Write a PNG of the loss and the score against the step, side by side."""
        figure = Figure((9, 3.4))
        figure.subplots_adjust(left=0.07, right=0.98, bottom=0.14, top=0.9)
        titles = "training loss", f"validation {self.score_name}"
        for axes, title, points, marker in zip(
            figure.subplots(1, 2, sharex=True), titles, (self.losses, self.scores), ("", "o"), strict=True
        ):
            axes.plot(*np.reshape(points, (-1, 2)).T, marker=marker, linewidth=1, markersize=4)
            axes.set(title=title, xlabel="step")
            axes.grid(alpha=0.3)
        picture = io.BytesIO()
        figure.savefig(picture, format="png")
        write_atomically(path, picture.getvalue())
