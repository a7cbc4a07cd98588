"""Generated scenes of discs, squares and triangles, which every task's demo labels in its own way."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

SHAPES = ("disc", "square", "triangle")


class Scene(NamedTuple):
    """A generated image, with its mask and the box and label of each shape in it."""

    image: Image.Image
    mask: Image.Image  # 0 for background, else 1 + the shape's index
    boxes: list[tuple[int, int, int, int]]  # x, y, width, height
    labels: list[int]


def scenes(split: str, count: int, side: int, grid: int) -> Iterator[Scene]:
    """Square scenes with at most one shape in each cell of a grid. Each split has its own seed."""
    random = np.random.default_rng(list(split.encode()))
    cell = side // grid
    for _ in range(count):
        blotches = Image.fromarray(random.integers(0, 100, (6, 6, 3), dtype=np.uint8))
        scene = Scene(blotches.resize((side, side)), Image.new("L", (side, side)), [], [])
        for place in random.permutation(grid * grid)[: random.integers(1, grid * grid + 1)].tolist():
            label, size = int(random.integers(len(SHAPES))), int(cell * random.uniform(0.55, 0.95))
            x, y = (int(at * cell + random.integers(cell - size + 1)) for at in divmod(place, grid))
            _draw(scene.image, label, x, y, size, tuple(random.integers(130, 256, 3).tolist()))
            _draw(scene.mask, label, x, y, size, label + 1)
            scene.boxes.append((x, y, size, size))
            scene.labels.append(label)
        yield scene


def _draw(picture: Image.Image, label: int, x: int, y: int, size: int, fill: int | tuple[int, ...]) -> None:
    pen, right, bottom = ImageDraw.Draw(picture), x + size - 1, y + size - 1
    if SHAPES[label] == "triangle":
        pen.polygon([(x, bottom), (right, bottom), (x + size // 2, y)], fill)
    else:
        (pen.ellipse if SHAPES[label] == "disc" else pen.rectangle)((x, y, right, bottom), fill)
