"""A detector's decisions. Each function returns the settings with one more taken, and writes nothing."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from mmengine import Config

from shufflenet_runtime.geometry import Size

from ..configs.parts import datasets_in, leaves, steps_in
from ..configs.stored import StoredConfig, unsafe_part
from . import sizing
from .anchors import COCO_SIZE, fit_anchors
from .dataset import BoxData
from .handedness import reason_not_to_mirror
from .metric import COCO_LIMIT
from .settings import DetectionSettings

BOXES_PER_OBJECT = 2  # of the most crowded image: room for a fuller one, and for some false boxes
CANDIDATES_PER_BOX = 10
_COCO_SIZED = 50_000  # images. With these and COCO's classes, a run keeps the published way of resizing


def input_size_in(config: Config | StoredConfig) -> tuple[int, ...] | None:
    """Return the width and the height that a config's test pipeline stretches images to, if it does."""
    steps = steps_in([config.get("test_dataloader"), config.get("val_dataloader")], "Stretch", "SmoothStretch")
    return tuple(steps[0]["size"]) if steps else None


def input_size(settings: DetectionSettings, recipe: Config) -> tuple[int, ...] | None:
    """Return the size that the test pipeline will stretch images to, once the settings are applied."""
    in_recipe = input_size_in(recipe)
    if in_recipe and settings.image_size:
        return tuple(Size.of_setting(settings.image_size))
    return in_recipe


def choose_mirroring(settings: DetectionSettings, recipe: Config, train: BoxData) -> DetectionSettings:
    """Mirror the images unless that could change a label's meaning. Unlike the other tasks, detection gains by it."""
    is_open = any("flip" not in step for step in steps_in(datasets_in(recipe), "ZoomCropFlip"))
    if settings.mirror is not None or not is_open or settings.mirrors_by_default:
        return settings
    objection = reason_not_to_mirror(train)
    if objection is None:
        reason = "Images are mirrored, since no class seems to depend on left and right. mirror=False overrides that."
        return settings.because(reason, mirrors_by_default=True)
    reason = f"Images are not mirrored, since {objection}. mirror=True overrides that."
    return settings.because(reason, mirrors_by_default=False)


def choose_size(settings: DetectionSettings, train: BoxData) -> DetectionSettings:
    """Choose the input's size within ``input_pixels``, and take windows if the objects would be too small in it."""
    if not settings.input_pixels or settings.image_size:
        return settings
    size, cause = sizing.size_for(train, *settings.input_pixels)
    window = sizing.window_for(train, size) if settings.tile is None else None
    if window:
        reason = f"At {size} the objects would be too small, so it takes windows of {window}."
        settings = settings.because(f"{reason} tile=False overrides that.", tile=tuple(window))
    if settings.tile:
        size = sizing.TILE_INPUT
        cause = "that is for one window"
    return settings.because(f"The input is {size}: {cause}. --image-size overrides that.", image_size=tuple(size))


def choose_epochs(settings: DetectionSettings, recipe: Config, train: BoxData) -> DetectionSettings:
    """Choose as many epochs as ``training_pixels`` pays for."""
    if not settings.training_pixels or "train_cfg.max_epochs" in settings.overridden:
        return settings
    size = Size.of_setting(settings.image_size or input_size_in(recipe) or COCO_SIZE)
    # An epoch takes one window of each image, so it takes several epochs to see the images whole.
    windows = sizing.windows_per_image(train, settings.window) if settings.window else 1
    whole_passes = sizing.epochs_for(len(train) * windows, size, settings.training_pixels)
    epochs = round(whole_passes * windows)
    reason = f"{len(train):,} images of that size get {epochs} epochs. --epochs overrides that."
    return settings.because(reason, epochs=epochs, epochs_per_save=round(windows))


def choose_aspect_limits(settings: DetectionSettings, recipe: Config, train: BoxData) -> DetectionSettings:
    """Pad any image whose shape is far from those of the training images."""
    steps = steps_in(datasets_in(recipe), "SmoothStretch")
    is_coco = train.has_benchmark_classes() and len(train) > _COCO_SIZED
    if is_coco or settings.tile or not steps:
        return settings
    size = Size.of_setting(settings.image_size or steps[0]["size"])
    return replace(settings, aspect_limits=sizing.aspect_limits_for(train, size))


def choose_anchors(settings: DetectionSettings, recipe: Config, train: BoxData) -> DetectionSettings:
    """Fit SSDLite's anchors to the shapes of the training boxes."""
    objects = train.boxes[~train.boxes["crowd"]]
    sides = objects["box"][:, 2:] - objects["box"][:, :2]
    shares_of_image = sides / train.images["size"][objects["image"]]
    sides_at_input = shares_of_image * np.array(input_size(settings, recipe) or COCO_SIZE)
    assert settings.fitted_anchors
    return replace(settings, anchors=fit_anchors(sides_at_input, settings.fitted_anchors))


def stored_anchors(stored: StoredConfig, safe_types: Collection[str]) -> dict[str, object] | None:
    """Return the anchor generator of an SSDLite checkpoint, if it has one that is safe to build."""
    heads = steps_in(stored, "SSDLiteHead")
    anchors = heads[0].get("anchor_generator") if heads else None
    if not isinstance(anchors, dict) or unsafe_part(anchors, safe_types):
        return None
    return {key: value for key, value in anchors.items() if key != "_scope_"}


def make_room_for_boxes(settings: DetectionSettings, recipe: Config, data: BoxData) -> DetectionSettings:
    """Let the model give more boxes than its recipe does, if this data's most crowded image needs them."""
    most_objects = data.most_objects()
    keeps_cocos_limit = most_objects <= COCO_LIMIT and data.has_benchmark_classes()
    if keeps_cocos_limit or any(key.endswith("max_per_img") for key in settings.overridden):
        return settings
    present = _box_limits_in(recipe) | dict(settings.box_limits)
    needed = BOXES_PER_OBJECT * most_objects
    raised = {}
    for key, limit in present.items():
        if key.endswith("max_per_img") and 0 < limit < needed:
            raised[key] = needed
            candidates_key = key.removesuffix("max_per_img") + "nms_pre"
            if present.get(candidates_key, 0) > 0:
                raised[candidates_key] = max(present[candidates_key], CANDIDATES_PER_BOX * needed)
    return replace(settings, box_limits={**settings.box_limits, **raised})


def inherit_box_limits(settings: DetectionSettings, recipe: Config, trained_as: StoredConfig) -> DetectionSettings:
    """Keep any limit on boxes that training raised, unless the user has set it."""
    trained = _box_limits_in(trained_as)
    raised = {}
    for key, limit in _box_limits_in(recipe).items():
        if key not in settings.overridden and trained.get(key, limit) > limit:
            raised[key] = trained[key]
    return replace(settings, box_limits=raised)


def inherit_aspect_limits(settings: DetectionSettings, recipe: Config, trained_as: StoredConfig) -> DetectionSettings:
    """Pad as the weights were scored. Weights without limits get the usual ones if the input has another shape."""
    size = input_size(settings, recipe)
    trained_size = input_size_in(trained_as)
    if not (size and trained_size):
        return settings
    trained_steps = steps_in(trained_as.get("test_dataloader"), "SmoothStretch")
    limits = trained_steps[0].get("aspect_limits") if trained_steps else None
    is_reshaped = size[0] * trained_size[1] != size[1] * trained_size[0]
    if not limits and is_reshaped:
        limits = (1 / sizing.HARMLESS_STRETCH, sizing.HARMLESS_STRETCH)
    return replace(settings, aspect_limits=limits)


def remark_on_sizes(settings: DetectionSettings, recipe: Config, train: BoxData) -> DetectionSettings:
    """Say how large the objects are at the model's input."""
    sides = input_size(settings, recipe)
    if sides is None:
        return settings
    size = Size(*sides)
    across = np.sqrt(sizing.shares_of_image(train) * size.width * size.height)
    spread = ", ".join(f"{share}% are under {np.percentile(across, share):.0f}" for share in (10, 50, 90))
    remarks = [f"Objects' sizes in pixels, at the model's input of {size}: {spread}."]
    tiny = np.mean(across < sizing.SMALLEST_FOUND)
    if tiny > 0.01:
        remarks.append(f"{tiny:.0%} are under {sizing.SMALLEST_FOUND}, and will seldom be found; raise --image-size.")
    return replace(settings, remarks=tuple(remarks))


def _box_limits_in(config: Config | StoredConfig) -> dict[str, int]:
    settings = leaves(config.get("model"), "model")
    return {key: value for key, value in settings if key.endswith((".max_per_img", ".nms_pre"))}
