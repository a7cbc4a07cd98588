"""Predicting on many files. No input and no earlier result is ever overwritten."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from tqdm import tqdm

from ..data.cores import usable_cores
from ..data.folders import files_under, match_key
from ..data.images import read_image
from ..errors import FileError
from .predictor import Predictor

RESULTS = "predictions.json"
MOST_THREADS = 16


def list_images(sources: Sequence[Path]) -> dict[Path, str]:
    """Each image, with a name for its results that no other has, even on a disk that ignores case."""
    names: dict[Path, str] = {}
    taken = set()
    for source in sources:
        if not source.exists():
            raise FileError(source, "no such file or folder")
        images = [Path(file) for file in files_under(source)] if source.is_dir() else [source]
        if not images:
            raise FileError(source, "holds no images")
        for image in images:
            stem = (image.relative_to(source) if source.is_dir() else Path(image.name)).with_suffix("")
            tries = (f"{stem}_{number}" if number > 1 else str(stem) for number in count(1))
            taken.add(match_key(names.setdefault(image, next(n for n in tries if match_key(n) not in taken))))
    return names


def next_output_folder() -> Path:
    return next(path for number in count(1) if not (path := Path("predictions", str(number))).exists())


def predict_files(predictor: Predictor, files: dict[Path, str], out: Path, pictures: bool) -> list[FileError]:
    """Write the results of every readable file, and return the errors of the others."""

    def save(picture: Image.Image, name: str, **options: Any) -> str:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        picture.save(out / name, **options)
        return name

    def process(file: Path) -> dict[str, Any] | FileError:
        try:
            image = read_image(file)
        except FileError as error:
            return error
        result = predictor(image)
        record = dict(image=str(file), width=image.shape[1], height=image.shape[0])
        if pictures:
            drawn = Image.fromarray(result.draw(image, predictor.classes))
            record["picture"] = save(drawn, f"pictures/{files[file]}.jpg", quality=90)
        if hasattr(result, "index_picture"):
            record["mask"] = save(result.index_picture(), f"masks/{files[file]}.png", compress_level=1)
        return record | result.to_json(predictor.classes)

    out.mkdir(parents=True, exist_ok=True)
    workers = min(usable_cores(), len(files), MOST_THREADS)
    torch_threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(max(torch_threads // workers, 1),))
    try:
        outcomes = list(tqdm(pool.map(process, files), "Predicting", len(files), leave=False, disable=None))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(torch_threads)
    failures = [outcome for outcome in outcomes if isinstance(outcome, FileError)]
    records = ",\n".join(json.dumps(outcome) for outcome in outcomes if not isinstance(outcome, FileError))
    failed = json.dumps([dict(image=failure.file, cause=failure.cause) for failure in failures])
    (out / RESULTS).write_text(
        f'{{"classes": {json.dumps(predictor.classes)},\n"images": [\n{records}\n],\n"failed": {failed}}}\n'
    )
    return failures
