"""Annotation formats. Each reader returns None if the folder is not in its format."""

from . import coco, voc, yolo
from .annotations import Annotations

READERS = {"coco": coco.read, "yolo": yolo.read, "voc": voc.read}

__all__ = ["READERS", "Annotations"]
