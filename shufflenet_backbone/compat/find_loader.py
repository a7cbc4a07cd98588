"""MMEngine looks for MMCV's ops with ``pkgutil.find_loader``, which Python 3.14 removed."""

from importlib.util import find_spec
from types import SimpleNamespace

from mmengine.utils.dl_utils import misc


def install() -> None:
    """Give that one module ``find_spec`` in its place, and leave ``pkgutil`` as it is for the rest of the program."""
    misc.pkgutil = SimpleNamespace(find_loader=find_spec)
