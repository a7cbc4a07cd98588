import pytest
from PIL import Image

from shufflenet_backbone import export
from shufflenet_backbone.graph.lighting import with_other_lights
from tests.support import photo, save_image

MASK_SIZE = (80, 56)
WIDE_AND_TALL = [(120, 97), (45, 58), (101, 127)]


@pytest.fixture(scope="session")
def models(checkpoints, embedder):
    """A checkpoint of every kind that can be exported, by name."""
    return checkpoints | dict(embedding=embedder)


@pytest.fixture(scope="session")
def jpegs(shared_folders, tiny_data):
    """Three images for each model to be compared on, by the model's name.

    A segmenter's all have the size that it is exported at, since it matches its export only at that size. No image is
    twice a model's input, because C rounds a halved image once and NumPy twice. The sanitisers' test covers those.
    """
    scenes = [Image.open(file) for file in sorted(tiny_data["detection"].glob("images/val/*"))[:3]]
    identities = [Image.fromarray(photo(number)) for number in (100, 103, 105)]  # whose vectors are far apart

    def writer(pictures, sizes):
        def write(folder):
            for number, (picture, size) in enumerate(zip(pictures, sizes, strict=True)):
                save_image(folder / f"{number}.jpg", picture.resize(size))

        return write

    writers = dict(
        scenes=writer(scenes, WIDE_AND_TALL),
        segmentation=writer(scenes, [MASK_SIZE] * 3),
        embedding=writer(identities, WIDE_AND_TALL),
    )
    folders = shared_folders.get(writers, "jpegs")
    return lambda name: sorted(folders.get(name, folders["scenes"]).iterdir())


@pytest.fixture(scope="session")
def calibration_root(jpegs):
    """The folder that a model is calibrated on, by the model's name. None means its training data.

    A segmenter is calibrated at the size that it runs at, so an export and a ``Predictor`` need images of one size.
    """
    return lambda name: jpegs(name)[0].parent if name == "segmentation" else None


@pytest.fixture(scope="session")
def exports(shared_folders, models, calibration_root):
    """A function that returns the folder of an export. Each is made once for all tests, so copy it to change it."""

    def folder_of(name, format, precision="fp32", *, target="x86-64", raw=False):
        options = dict(precision=precision, target=target, raw=raw)
        if name == "segmentation":
            options["size"] = MASK_SIZE
        if precision == "int8":
            options["calibration_root"] = calibration_root(name)
        key = f"{name}_{format}_{precision}_{target}_{raw}"
        return shared_folders.get({key: lambda out: export(models[name], format, out, **options)}, "export")[key]

    return folder_of


@pytest.fixture
def quick_calibration(monkeypatch):
    """Calibrate on one view in each kind of light, and not on sixty views.

    It is for tests that do not judge a calibration's quality, and do not save it beside a shared checkpoint.
    """
    monkeypatch.setattr(with_other_lights, "__defaults__", (5,))  # its only default is the number of views
