"""Generated scenes of discs, squares and triangles, which every task's demo labels in its own way."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

SHAPES = ("disc", "square", "triangle")


class Scene(NamedTuple):
    """A generated image, with its mask and the box and label of each shape in it."""

    image: Image.Image
    mask: Image.Image  # it is 0 for the background, and otherwise 1 more than the shape's label
    boxes: list[tuple[int, int, int, int]]  # x, y, width, height
    labels: list[int]  # indices into SHAPES


def scenes(split: str, count: int, side: int, grid: int) -> Iterator[Scene]:
    """Yield square scenes of bright shapes on a dark, blotchy background.

    Args:
        split: Any name. It seeds the scenes, so that each split has its own and always gets the same.
        count: The number of scenes.
        side: Their width and height, in pixels.
        grid: A scene is divided into this many cells each way. A cell has one shape at most.
    """
    random = np.random.default_rng(list(split.encode()))
    for _ in range(count):
        yield _random_scene(random, side, grid)


def _random_scene(random: np.random.Generator, side: int, grid: int) -> Scene:
    blotches = Image.fromarray(random.integers(0, 100, (6, 6, 3), dtype=np.uint8))
    scene = Scene(image=blotches.resize((side, side)), mask=Image.new("L", (side, side)), boxes=[], labels=[])

    cell_side = side // grid
    cells = random.permutation(grid * grid).tolist()
    shape_count = int(random.integers(1, len(cells) + 1))
    for cell in cells[:shape_count]:
        label = int(random.integers(len(SHAPES)))
        size = int(cell_side * random.uniform(0.55, 0.95))
        column, row = divmod(cell, grid)
        x = column * cell_side + int(random.integers(cell_side - size + 1))
        y = row * cell_side + int(random.integers(cell_side - size + 1))
        colour = tuple(random.integers(130, 256, 3).tolist())

        _draw(scene.image, SHAPES[label], x, y, size, fill=colour)
        _draw(scene.mask, SHAPES[label], x, y, size, fill=label + 1)
        scene.boxes.append((x, y, size, size))
        scene.labels.append(label)
    return scene


def _draw(picture: Image.Image, shape: str, left: int, top: int, size: int, fill: int | tuple[int, ...]) -> None:
    pen = ImageDraw.Draw(picture)
    right = left + size - 1
    bottom = top + size - 1
    if shape == "triangle":
        pen.polygon([(left, bottom), (right, bottom), (left + size // 2, top)], fill)
    elif shape == "disc":
        pen.ellipse((left, top, right, bottom), fill)
    else:
        pen.rectangle((left, top, right, bottom), fill)
