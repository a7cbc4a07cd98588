"""Predicting on many images, several at a time."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from shufflenet_runtime.cores import usable_cores
from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.inputs import Picture
from shufflenet_runtime.images.reading import page_count, read_image
from shufflenet_runtime.images.resizing import FixedSize, LimitSize
from shufflenet_runtime.pipeline import Pipeline
from shufflenet_runtime.results import Result
from shufflenet_runtime.spec import ModelSpec

from ..errors import FileError
from .results_file import Record, ResultsFile

MOST_WORKERS = 16
QUEUED_PER_WORKER = 4  # images. With so few under way, memory stays flat and stopping loses little
MOST_SHRINKING = 5  # times, along one side, before the user is told of tiles
LONGEST_JPEG_SIDE = 65_500


class ImageJob:
    """Runs a model on images, and adds each one's record to the results file, in order.

    An image that cannot be read or processed goes into the file's failures, and the others are still done.

    Args:
        model: What to run.
        names: Each image, with the name of its picture and mask.
        results: The open results file. Pictures and masks go into its folder.
        pictures: Whether to draw each result on its image.
    """

    def __init__(self, model: Pipeline, names: dict[Path, str], results: ResultsFile, pictures: bool) -> None:
        self._model = model
        self._names = names
        self._results = results
        self._pictures = pictures
        self.workers = min(usable_cores(), len(names), MOST_WORKERS)
        self.too_large: list[Path] = []  # the images that were shrunk so far that small things are lost

    def run(self, pool: Executor) -> None:
        """Predict on the images that have no record yet, on a pool of ``workers`` threads."""
        under_way = deque[Future[Record]]()
        for file, page in self._pages_to_do():
            under_way.append(pool.submit(self._predict, file, page))
            if len(under_way) > QUEUED_PER_WORKER * self.workers:
                self._collect(under_way.popleft())
        for future in under_way:
            self._collect(future)

    def _pages_to_do(self) -> Iterator[tuple[Path, int | None]]:
        """Yield each file with the number of a page that has no record. A file of one page has None for that."""
        done = self._results.done
        for file in tqdm(self._names, "Predicting", leave=False, disable=None):
            if (str(file), None) in done:
                continue
            try:
                count = page_count(file)
            except FileError as error:
                self._results.failures.append(error)
                continue
            pages = range(count) if count > 1 else [None]
            for page in pages:
                if (str(file), page) not in done:
                    yield file, page

    def _collect(self, future: Future[Record]) -> None:
        """Wait for one image, and add its record or its failure."""
        try:
            self._results.add(future.result())
        except FileError as error:
            self._results.failures.append(error)

    def _predict(self, file: Path, page: int | None) -> Record:
        """Run the model on one page, save its picture and its mask, and return its record."""
        image = self._model.read(file, page or 0)
        record: Record = dict(image=str(file), width=image.size.width, height=image.size.height)
        name = self._names[file]
        if page is not None:
            name = f"{name}.pages/{page}"
        try:
            result = self._model(image)
            if _shrinking(self._model.spec, image.size) > MOST_SHRINKING:
                self.too_large.append(file)
            if self._pictures:
                drawn = self._draw(result, image, file, page or 0)
                suffix = "jpg" if max(drawn.size) <= LONGEST_JPEG_SIDE else "png"
                record["picture"] = self._save(drawn, f"pictures/{name}.{suffix}")
        except OSError:  # the disk's fault and not this image's, so it stops the job
            raise
        except Exception as error:  # each library has its own kinds
            cause = " ".join(str(error).split())
            raise FileError(file, f"could not be processed: {cause}") from None
        if hasattr(result, "index_picture"):
            record["mask"] = self._save(result.index_picture(), f"masks/{name}.png")
        if page is not None:
            record["page"] = page
        return record | result.to_json(self._model.classes)

    def _draw(self, result: Result, image: Picture, file: Path, page: int) -> Image.Image:
        """Draw the result on the image at its full size, which may be more than was read for the model."""
        rgb = image.rgb
        if Size.of_shape(rgb.shape) != image.size:
            rgb = read_image(file, self._model.spec.levels, page)
        return Image.fromarray(result.draw(rgb, self._model.classes))

    def _save(self, picture: Image.Image, relative_path: str) -> str:
        """Save the picture in the output folder, and return its path from there."""
        file = self._results.path.parent / relative_path
        file.parent.mkdir(parents=True, exist_ok=True)
        picture.save(file, quality=90, compress_level=1)
        return relative_path


def _shrinking(spec: ModelSpec, size: Size) -> float:
    """Return how many times the model shrinks an image along one side, or 1 where tiles would not help."""
    if spec.tiling or not spec.decoder.joins_tiles:
        return 1
    if isinstance(spec.resizing, FixedSize):
        input_size = spec.resizing.size
    elif isinstance(spec.resizing, LimitSize):
        input_size = spec.resizing.size_for(size)
    else:
        return 1
    return max(size.width / input_size.width, size.height / input_size.height)
