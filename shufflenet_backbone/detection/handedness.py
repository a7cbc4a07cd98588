"""Whether a data set's objects look as much themselves in a mirror."""

import os
import re

import cv2
import numpy as np

from shufflenet_runtime.images.reading import decode

from .dataset import BoxData

MOST_IMAGES = 300
FEWEST_OBJECTS, MOST_OF_A_CLASS, MOST_OBJECTS = 20, 300, 3000
# Shares of a class. By chance, half are less like their fellows once mirrored; light from one side makes it two thirds.
MOST_ESTRANGED, MOST_CONFUSED = 0.85, 0.15
_SIDE = 16
_HANDED_NAME = re.compile(r"left|right|clockwise|mirror|east|west|(^|[\W_])([lr]h?|c?cw)($|[\W_])|^.$", re.IGNORECASE)


def is_ambidextrous(data: BoxData) -> bool:
    """True only on evidence: mirroring takes no class's objects far from their fellows, and swaps no two classes."""
    if any(map(_HANDED_NAME.search, data.classes)):
        return False
    images, labels, crops = _sample_objects(data)
    counts = np.bincount(labels, minlength=len(data.classes))
    if (counts[data.counts() > 0] < FEWEST_OBJECTS).any():
        return False
    known, fellows, elsewhere = _unit_vectors(crops), labels[:, None] == labels, images[:, None] != images
    likenesses = [np.where(elsewhere, each @ known.T, -1) for each in (known, _unit_vectors(crops[:, :, ::-1]))]
    plain, mirrored = (np.where(fellows, likeness, -1).max(1) for likeness in likenesses)
    estranged = np.bincount(labels, mirrored <= plain, len(counts)) / counts.clip(1)

    # Two classes that are each other's mirror image trade places. Other mistakes go one way, or are scattered.
    mistakes = np.zeros((len(counts), len(counts)))
    for likeness, sign in zip(likenesses, (-1, 1), strict=True):
        np.add.at(mistakes, (labels, labels[likeness.argmax(1)]), sign / counts[labels])
    np.fill_diagonal(mistakes, 0)
    return bool(estranged.max() < MOST_ESTRANGED and np.minimum(mistakes, mistakes.T).max() < MOST_CONFUSED)


def _sample_objects(data: BoxData) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each, its image's number, its label, and a thumbnail of it."""
    objects, room = [], np.full(len(data.classes), min(MOST_OF_A_CLASS, MOST_OBJECTS // len(data.classes)))
    for row in np.random.default_rng(0).permutation(len(data))[:MOST_IMAGES].tolist():
        if not room[(boxes := data.boxes_of(row))["label"]].any():
            continue
        image = decode(os.fsdecode(data.paths[row]), least_side=480).pixels()
        scale = np.tile(np.divide(image.shape[1::-1], data.images["size"][row]), 2)
        corners = (boxes["box"] * scale).round().astype(int)  # cutting off the fraction would favour one side
        for (left, top, right, bottom), label in zip(corners, boxes["label"], strict=True):
            if room[label] and right > left and bottom > top:
                room[label] -= 1
                crop = cv2.resize(image[top:bottom, left:right], (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
                objects.append((row, label, crop))
    rows = np.array(objects, [("image", int), ("label", int), ("crop", "f4", (_SIDE, _SIDE, 3))])
    return rows["image"], rows["label"], rows["crop"]


def _unit_vectors(crops: np.ndarray) -> np.ndarray:
    centred = (crops - crops.mean((1, 2), keepdims=True)).reshape(len(crops), -1)
    return centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-6)
