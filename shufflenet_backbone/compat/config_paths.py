"""Makes ``_base_ = "package::path"`` work for this package, and for OpenMMLab's where ``pkg_resources`` is gone."""

from importlib.util import find_spec
from pathlib import Path

import mmengine.config.config
from mmengine import Config

_PACKAGE = Path(__file__).parents[1]
# The configs are inside the package once it is installed, and beside it in a clone.
_INSTALLED = _PACKAGE / "shipped_configs"
SHIPPED_CONFIGS = _INSTALLED if _INSTALLED.is_dir() else _PACKAGE.parent / "configs"

_stock_resolve = Config._get_cfg_path


def _resolve(base: str, including_file: str) -> tuple[str, str | None]:
    """Return a base config's path, and the registry scope that it belongs to."""
    package, _, path = base.partition("::")
    if package == "shufflenet":
        return str(SHIPPED_CONFIGS / path), None
    return _stock_resolve(base, including_file)


def _installed_path(distribution: str) -> str | None:
    package = "mmseg" if distribution == "mmsegmentation" else distribution
    spec = find_spec(package)
    if spec is None or not spec.origin:
        return None
    return str(Path(spec.origin).parent)


def install() -> None:
    """Patch MMEngine's lookup of ``_base_`` files, for the whole process."""
    Config._get_cfg_path = staticmethod(_resolve)
    if find_spec("pkg_resources") is None:
        vars(mmengine.config.config).update(get_installed_path=_installed_path, is_installed=_installed_path)
