"""Predicting on many files. No input and no earlier result is ever overwritten."""

import hashlib
import os
import sys
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

from PIL import Image
from tqdm import tqdm

from shufflenet_runtime import Model
from shufflenet_runtime.cores import usable_cores
from shufflenet_runtime.export_folder import DESCRIPTION
from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.reading import page_count, read_image
from shufflenet_runtime.images.resizing import FixedSize, LimitSize
from shufflenet_runtime.pipeline import Pipeline
from shufflenet_runtime.tiles.tiling import Tile
from shufflenet_runtime.video.sources import is_video, name_of

from ..data.folders import files_under, match_key
from ..errors import FileError, InputError
from ..paths import check_output_folder, next_free
from .results_file import Record, ResultsFile, has_work_left

MOST_THREADS = 16
TYPICAL_TILES, TYPICAL_FRAMES = 20, 1000  # for judging whether the kernels will pay
MOST_SHRINKING = 5  # times, along one side, before the user is told of tiles
LONGEST_JPEG_SIDE = 65_500
LONGEST_NAME = 200  # bytes, which leaves room for a number and a suffix


def list_images(sources: Sequence[Path], out: Path | None = None) -> dict[Path, str]:
    """Each image outside ``out``, with a name for its results that no other has, even on a disk that ignores case."""
    names: dict[Path, str] = {}
    taken, numbers = set(), Counter[str]()
    for source in sources:
        if not source.exists():
            raise FileError(source, "no such file or folder")
        images = [Path(file) for file in files_under(source)] if source.is_dir() else [source]
        files = list(files_under(source, [""])) if source.is_dir() else []
        advice = f" To run its videos, name them, as in {source / '*.mp4'}." * any(map(is_video, files))
        if not images:
            raise FileError(source, f"holds no images.{advice}".rstrip("."))
        if (others := len(files) - len(images)) > 0:
            print(f"{source}: {others:,} files are not images, and are passed over.{advice}", file=sys.stderr)
        if out and out.resolve() != source.resolve() and out.resolve().is_relative_to(source.resolve()):
            results = source / out.resolve().relative_to(source.resolve())
            images = [image for image in images if not image.is_relative_to(results)]
        for image in (image for image in images if image not in names):
            folder = image.parent.relative_to(source) if source.is_dir() else Path()
            name = stem = str(folder / os.fsdecode(os.fsencode(image.stem)[:LONGEST_NAME]))
            while match_key(name) in taken:
                numbers[match_key(stem)] += 1
                name = f"{stem}_{numbers[match_key(stem)] + 1}"
            taken.add(match_key(name))
            names[image] = name
    return names


def open_model(
    source: str, images: int, video: bool, score_threshold: float | None, tile: Tile, **options: Any
) -> tuple[Pipeline, str]:
    """An export or a checkpoint, for so many images; and a digest of it with its ``Predictor`` options."""
    threads = 1 if images > 1 else None  # several images at once use the cores better
    images = images * (TYPICAL_TILES if tile else 1) + TYPICAL_FRAMES * video
    model: Pipeline
    if (path := Path(source)).suffix in (".onnx", ".so", ".json", ".param") and path.with_name(DESCRIPTION).exists():
        raise FileError(source, f"is one file of an export; give its folder, {path.parent}")
    if path.is_dir():
        if options:
            raise InputError(f"--{next(iter(options)).replace('_', '-')} is for a checkpoint; {source} is an export")
        model = Model(source, threads, score_threshold, tile)
        content = b"".join(
            hashlib.sha256(file.read_bytes()).digest() for file in sorted(path.glob("*.*")) if file.is_file()
        )
    else:
        from ..inference.predictor import Predictor
        from ..weights.files import stored_bytes

        model = Predictor(
            source, score_threshold=score_threshold, threads=threads, expected_images=images, tile=tile, **options
        )
        content = stored_bytes(model.trained.path)
    model.spec.check_takes_threshold(score_threshold)
    settings = os.fsencode(repr((model.spec, score_threshold, options)))
    return model, hashlib.sha256(content + settings).hexdigest()


def with_gallery(
    embedder: Pipeline, digest: str, gallery: Path, rate: float | None, images: int
) -> tuple[Pipeline, str]:
    """What ``open_model`` gave, made to name what it sees."""
    from shufflenet_runtime.faces.recogniser import USUAL_FALSE_ACCEPT_RATE, Recogniser

    rate = USUAL_FALSE_ACCEPT_RATE if rate is None else rate
    recogniser = Recogniser(embedder, gallery, rate, threads=1 if images > 1 else None)
    return recogniser, hashlib.sha256(f"{digest} {rate}".encode() + gallery.read_bytes()).hexdigest()


def job_of(model_digest: str, sources: Sequence[str], files: dict[Path, str], pictures: bool) -> str:
    """A digest of all that decides the results. Files may come and go, unless that renames another's."""
    renamed = {file: name for file, name in files.items() if Path(name).name != file.stem}
    named = [Path(name_of(source)) for source in sources]  # a digest would let a password be guessed
    return hashlib.sha256(os.fsencode(repr((model_digest, Path.cwd(), named, renamed, pictures)))).hexdigest()[:32]


def output_folder(given: Path | None, job: str) -> Path:
    """A new or empty folder, or the one in which this job was left unfinished."""
    if given:
        return given if has_work_left(given, job) else check_output_folder(given)
    return next_free(Path("predictions"), lambda folder: has_work_left(folder, job))


def predict_files(predictor: Pipeline, files: dict[Path, str], results: ResultsFile, pictures: bool) -> int:
    """Add each readable image's results as they come. Return how many were too large to see small things in."""
    out, failures = results.path.parent, results.failures
    too_large: list[bool] = []

    def save(picture: Image.Image, name: str) -> str:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        picture.save(out / name, quality=90, compress_level=1)
        return name

    def process(file: Path, page: int | None) -> Record:
        picture = predictor.read(file, page or 0)
        record: Record = dict(image=str(file), **picture.size._asdict())
        name = files[file] if page is None else f"{files[file]}.pages/{page}"
        try:
            result = predictor(picture)
            too_large.append(_shrinking(predictor, picture.size) > MOST_SHRINKING)
            if pictures:
                reduced = Size.of_shape(picture.rgb.shape) != picture.size
                image = read_image(file, predictor.spec.levels, page or 0) if reduced else picture.rgb
                drawn = Image.fromarray(result.draw(image, predictor.classes))
                suffix = "jpg" if max(drawn.size) <= LONGEST_JPEG_SIDE else "png"
                record["picture"] = save(drawn, f"pictures/{name}.{suffix}")
        except OSError:  # the disk, which is no fault of this image
            raise
        except Exception as error:  # each library has its own kinds
            raise FileError(file, f"could not be processed: {' '.join(str(error).split())}") from None
        if hasattr(result, "index_picture"):
            record["mask"] = save(result.index_picture(), f"masks/{name}.png")
        return record | ({} if page is None else dict(page=page)) | result.to_json(predictor.classes)

    def pending() -> Iterator[tuple[Path, int | None]]:
        for file in tqdm(files, "Predicting", leave=False, disable=None):
            try:
                pages = 1 if (str(file), None) in results.done else page_count(file)
            except FileError as error:
                failures.append(error)
                continue
            yield from (
                (file, p) for p in (range(pages) if pages > 1 else [None]) if (str(file), p) not in results.done
            )

    with closing(_in_order(process, pending(), min(usable_cores(), len(files), MOST_THREADS))) as futures:
        for future in futures:
            try:
                results.add(future.result())
            except FileError as error:
                failures.append(error)
    return sum(too_large)


def _shrinking(predictor: Pipeline, size: Size) -> float:
    resizing = predictor.spec.resizing
    if (
        predictor.spec.tiling
        or not predictor.spec.decoder.joins_tiles
        or not isinstance(resizing, FixedSize | LimitSize)
    ):
        return 1
    fitted = resizing.size if isinstance(resizing, FixedSize) else resizing.size_for(size)
    return max(size.width / fitted.width, size.height / fitted.height)


def _in_order(
    process: Callable[[Path, int | None], Record], images: Iterator[tuple[Path, int | None]], workers: int
) -> Generator[Future[Record], None, None]:
    """Only a few images are under way at a time, so memory stays flat and stopping loses little."""
    torch: Any = sys.modules.get("torch")  # an export needs none
    under_way = deque[Future[Record]]()
    threads = torch.get_num_threads() if torch else 1
    pool = ThreadPoolExecutor(
        workers, initializer=torch and torch.set_num_threads, initargs=(max(threads // workers, 1),)
    )
    try:
        for image in images:
            under_way.append(pool.submit(process, *image))
            if len(under_way) > 4 * workers:
                yield under_way.popleft()
        yield from under_way
    finally:
        pool.shutdown(cancel_futures=True)
        if torch:
            torch.set_num_threads(threads)
