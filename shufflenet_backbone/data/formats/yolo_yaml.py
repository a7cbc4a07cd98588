"""This module reads YOLO's data.yaml, which gives the class names and says where each split's images are."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from ...errors import FileError
from ..folders import MAX_PATH, class_name, exists, match_key, read_text
from ..pairing import shared_tail
from ..problems import quoted
from ..split_names import split_of
from ..tree import Tree, by_folder, stem_of

MAX_BYTES = 1 << 20
MAX_DEPTH = 16
MAX_UNNAMED = 100_000  # classes, in a file that only counts them
_NULLS = ("", "null", "~")
_TRIED_PARTS = 16  # of a path from another machine, counted from its end


@dataclass(frozen=True)
class Description:
    """This is what a data.yaml says."""

    file: str = field(compare=False)
    names: dict[int, str]  # of the classes, by number
    named: bool  # otherwise it only counts the classes, and their numbers stand for names
    base: str  # its `path`, which the entries start from
    entries: dict[str, list[str]]  # folders or lists of images, by the key that names their split
    task: str  # "pose", "segment", "obb", or whatever else the file says


def find(tree: Tree) -> Description | None:
    """Read the YAML file nearest the root of ``tree`` that describes the data set, or return None if none does."""
    candidates = [file for file in tree.with_suffix(".yaml", ".yml") if _describes_data(file, tree)]
    nearest = tree.nearest(candidates)
    if not nearest:
        return None
    called_data = [file for file in nearest if stem_of(file) == "data"]
    first, *others = called_data or nearest
    for other in others:
        if read(Path(other)) != read(Path(first)):
            raise tree.two_readings(first, other, "describe the data")
    return read(Path(first))


def _describes_data(file: str, tree: Tree) -> bool:
    try:
        keys = _settings(Path(file)).keys()
    except FileError:
        # Any program's file may be broken, and that matters only if it was meant for us.
        is_at_root = not tree.folders_of(file)
        if stem_of(file) == "data" or (is_at_root and "names" in read_text(Path(file), MAX_BYTES)):
            raise
        return False
    # A model's file has `nc` too, but no splits.
    return "names" in keys or ("nc" in keys and any(split_of(key) for key in keys))


def read(file: Path) -> Description:
    """Read and check the data.yaml at ``file``, without looking for the paths that it names."""
    settings = _settings(file)
    named = "names" in settings
    names = _class_names(settings["names"], file) if named else _numbers_as_names(settings["nc"], file)
    if "nc" in settings and _text(settings["nc"], "nc", file) != str(len(names)):
        raise FileError(file, f"`nc` is {quoted(settings['nc'].value)}, but `names` lists {len(names)}")
    entries = _split_entries(settings, file)
    base = _text(settings["path"], "path", file) if "path" in settings else ""
    task = _text(settings["task"], "task", file) if "task" in settings else ""
    if "kpt_shape" in settings:
        task = "pose"
    return Description(file.as_posix(), names, named, base, entries, task)


def _split_entries(settings: Mapping[str, yaml.Node], file: Path) -> dict[str, list[str]]:
    """Return the paths under each key that names a split and has any."""
    entries = {}
    for key, node in settings.items():
        if split_of(key):
            nodes = node.value if isinstance(node, yaml.SequenceNode) else [node]
            paths = [_text(path, key, file) for path in nodes]
            entries[key] = list(dict.fromkeys(path for path in paths if path))
    for key, paths in list(entries.items()):
        splits_of_paths = {_split_at_end(Path(path).parts) for path in paths}
        if split_of(key) == "val" and splits_of_paths == {"test"}:  # a test split stays one, whichever key lists it
            del entries[key]
            entries.setdefault("test", paths)
    return {key: paths for key, paths in entries.items() if paths}


def _split_at_end(parts: tuple[str, ...]) -> str | None:
    """Return the split that a path's last two parts name, as in ``images/val`` or ``val/images``."""
    return split_of("/".join(parts[-2:]))


def locate(entries: list[str], description: Description, tree: Tree) -> list[Path]:
    """Return the folder or list that each of a split's entries names, or nothing if none of them is here.

    Args:
        entries: The paths as the file has them.
        description: The file that they are from.
        tree: The data set's files, among which a path from another machine is looked for.
    """
    folder = Path(description.file).parent
    base = folder / description.base.replace("\\", "/")
    entry_by_source: dict[Path, str] = {}
    for entry in entries:
        source = resolve(entry, base, folder)
        if not exists(source):
            source = _by_its_tail(f"{description.base}/{entry}", tree) or source
        # Two entries that come to one place only once they are shortened were two places on the other machine.
        earlier = entry_by_source.get(source)
        if earlier is not None and not (exists(base / entry) and exists(base / earlier)):
            raise FileError(description.file, f"{quoted(earlier)} and {quoted(entry)} do not both exist")
        entry_by_source[source] = entry
    missing = [entry for source, entry in entry_by_source.items() if not exists(source)]
    if not missing:
        return list(entry_by_source)
    if len(missing) < len(entry_by_source):
        raise FileError(description.file, f"names {quoted(missing[0])}, which is not here")
    return []


def resolve(entry: str, *bases: Path) -> Path:
    """Return the path as written if that exists, or else the longest tail of it that does.

    Args:
        entry: A path from a data.yaml or a list of images. Exports name folders as they were on another machine.
        bases: The folders that it may start from. If nothing exists, the result is the whole path under the last.
    """
    parts = Path(entry.replace("\\", "/")).parts
    starts = [start for start in range(1, len(parts))[-_TRIED_PARTS:] if parts[start] != ".."]
    if _split_at_end(parts):  # a tail must not lose the split's name
        starts = [start for start in starts if split_of("/".join(parts[start:]))]
    for start in (0, *starts):
        for base in bases:
            path = base.joinpath(*parts[start:])
            if exists(path):
                return path
    return bases[-1].joinpath(*parts)


def _by_its_tail(entry: str, tree: Tree) -> Path | None:
    """Return the tree's folder or list whose path ends most like the entry, or None."""
    wanted = match_key(entry).strip("/").split("/")
    places: set[Path] = set()
    if wanted[-1].endswith(".txt"):
        places.update(map(Path, tree.with_suffix(wanted[-1])))
    for folder in map(Path, by_folder(tree.images)):
        places.update([folder, *folder.parents])
    shared_parts = {}
    for place in places:
        if tree.root in place.parents:
            shared_parts[place] = shared_tail(match_key(str(place)).split("/"), wanted)

    # They must agree as far back as the split's name, which is last in "images/val" and not in "val/images".
    is_split_second_last = len(wanted) > 1 and not split_of(wanted[-1]) and split_of(wanted[-2]) is not None
    most_shared = max(shared_parts.values(), default=0)
    if most_shared < (2 if is_split_second_last else 1):
        return None
    best, *rivals = sorted(place for place, count in shared_parts.items() if count == most_shared)
    if rivals:
        raise tree.two_readings(best.as_posix(), rivals[0].as_posix(), f"be {quoted(entry)}")
    return best


def _settings(file: Path) -> dict[str, yaml.Node]:
    """Return the file's settings as nodes, which keep a class called "no" as text and never expand an alias."""
    text = read_text(file, MAX_BYTES)
    try:
        _check_depth(text, file)
        top = yaml.compose(text, yaml.BaseLoader)
    except FileError:
        raise
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise FileError(file, f"is not valid YAML: {' '.join(str(error).split())}") from None
    return _mapping(top, file) if isinstance(top, yaml.MappingNode) else {}


def _check_depth(text: str, file: Path) -> None:
    """Raise for nesting so deep that composing it, which recurses, could overflow the stack."""
    depth = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_DEPTH:
            raise FileError(file, f"is nested more than {MAX_DEPTH} deep")


def _mapping(node: yaml.MappingNode, file: Path) -> dict[str, yaml.Node]:
    """Return a map's values by their keys, and raise if a key repeats."""
    content: dict[str, yaml.Node] = {}
    for key, value in node.value:
        name = _text(key, "a key", file)
        if name in content:
            raise FileError(file, f"line {key.start_mark.line + 1} repeats the key {quoted(name)}")
        content[name] = value
    return content


def _text(node: yaml.Node, meaning: str, file: Path) -> str:
    """Return a node's one line of text. YAML's null gives none, except as a class's name."""
    if not isinstance(node, yaml.ScalarNode) or not _is_one_short_line(node.value):
        raise FileError(file, f"line {node.start_mark.line + 1}: `{meaning[:100]}` should be one short line of text")
    if meaning != "names" and node.value in _NULLS:
        return ""
    return str(node.value)


def _is_one_short_line(text: str) -> bool:
    return len(text) <= MAX_PATH and text.replace("\xa0", "").isprintable()  # a no-break space is harmless


def _numbers_as_names(count: yaml.Node, file: Path) -> dict[int, str]:
    text = _text(count, "nc", file)
    if not (text.isdecimal() and 0 < float(text) <= MAX_UNNAMED):
        raise FileError(file, f"`nc` should be the number of classes, not {quoted(text)}")
    return {number: str(number) for number in range(int(text))}


def _class_names(node: yaml.Node, file: Path) -> dict[int, str]:
    if isinstance(node, yaml.SequenceNode):
        numbered = list(enumerate(node.value))
    elif isinstance(node, yaml.MappingNode) and all(key.isdecimal() for key in _mapping(node, file)):
        numbered = [(int(key.value), value) for key, value in node.value]
    else:
        raise FileError(file, "`names` should be a list of class names, or a map from numbers to them")
    names: dict[int, str] = {}
    for number, value in numbered:
        if number in names:
            raise FileError(file, f"`names` gives class {number} twice")
        name = class_name(_text(value, "names", file))
        if not name:
            raise FileError(file, f"`names` gives class {number} no name")
        names[number] = name
    for name, count in Counter(names.values()).items():
        if count > 1:
            raise FileError(file, f"`names` gives {quoted(name)} to more than one class")
    return dict(sorted(names.items()))
