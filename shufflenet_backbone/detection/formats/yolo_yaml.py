"""YOLO's data.yaml: the class names, and where each split's images are."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import yaml

from ...data.folders import MAX_PATH, class_name, exists, files_in, read_text, split_of
from ...data.problems import quoted
from ...errors import FileError

MAX_BYTES = 1 << 20
MAX_DEPTH = 16
_NOTHING = ("", "null", "~")
_TRIED_PARTS = 16  # of a path from another machine, counted from its end


@dataclass(frozen=True)
class Description:
    """What a data.yaml says: the class names by number, the base ``path``, each split's entries, and the task."""

    names: dict[int, str]
    base: str
    entries: dict[str, list[str]]  # by the key that names their split
    task: str  # "pose", "segment", "obb", or whatever else the file says


def find(root: Path) -> Path | None:
    """The file that describes the data set."""
    files = [file for file in files_in(root, ".yaml", ".yml") if "names" in read_text(file, MAX_BYTES)]
    files = [file for file in files if file.stem == "data"] or [file for file in files if "names" in _settings(file)]
    for other in files[1:]:
        if read(other) != read(files[0]):
            raise FileError(files[0], f"could describe the data, and so could {other}; move one away")
    return files[0] if files else None


def read(file: Path) -> Description:
    """Read and check a data.yaml, without looking for the paths that it names."""
    settings = _settings(file)
    names = _class_names(settings.get("names"), file)
    if "nc" in settings and _text(settings["nc"], "nc", file) != str(len(names)):
        raise FileError(file, f"`nc` is {quoted(settings['nc'].value)}, but `names` lists {len(names)}")
    entries = {}
    for key, node in settings.items():
        if split_of(key):
            items = node.value if isinstance(node, yaml.SequenceNode) else [node]
            entries[key] = list(dict.fromkeys(filter(None, (_text(item, key, file) for item in items))))
    for key, paths in list(entries.items()):  # a test split stays one, whichever key lists it
        if (
            split_of(key) == "val"
            and paths
            and all(split_of("/".join(Path(each).parts[-2:])) == "test" for each in paths)
        ):
            entries.setdefault("test", entries.pop(key))
    base, task = (_text(settings[key], key, file) if key in settings else "" for key in ("path", "task"))
    task = "pose" if "kpt_shape" in settings else task
    return Description(names, base, {key: paths for key, paths in entries.items() if paths}, task)


def resolve(entry: str, *bases: Path) -> Path:
    """The path as written, if that exists. Exports name folders as they were elsewhere, so then try its tails."""
    parts = Path(entry.replace("\\", "/")).parts
    starts = [start for start in range(1, len(parts))[-_TRIED_PARTS:] if parts[start] != ".."]
    if split_of("/".join(parts[-2:])):  # a tail must not lose the split's name
        starts = [start for start in starts if split_of("/".join(parts[start:]))]
    tries = (base.joinpath(*parts[start:]) for start in (0, *starts) for base in bases)
    return next(filter(exists, tries), bases[-1].joinpath(*parts))


def _settings(file: Path) -> dict[str, yaml.Node]:
    """As nodes: they keep a class called "no" as text, show repeated keys, and never expand an alias."""
    text, depth = read_text(file, MAX_BYTES), 0
    try:
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise FileError(file, f"is nested more than {MAX_DEPTH} deep")
        top = yaml.compose(text, yaml.BaseLoader)
    except FileError:
        raise
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise FileError(file, f"is not valid YAML: {' '.join(str(error).split())}") from None
    return _mapping(top, file) if isinstance(top, yaml.MappingNode) else {}


def _mapping(node: yaml.MappingNode, file: Path) -> dict[str, yaml.Node]:
    content: dict[str, yaml.Node] = {}
    for key, value in node.value:
        if (name := _text(key, "a key", file)) in content:
            raise FileError(file, f"line {key.start_mark.line + 1} repeats the key {quoted(name)}")
        content[name] = value
    return content


def _text(node: yaml.Node, meaning: str, file: Path) -> str:
    if (
        not isinstance(node, yaml.ScalarNode)
        or len(node.value) > MAX_PATH
        or not node.value.replace("\xa0", "").isprintable()
    ):
        raise FileError(file, f"line {node.start_mark.line + 1}: `{meaning[:100]}` should be one short line of text")
    return "" if meaning != "names" and node.value in _NOTHING else str(node.value)


def _class_names(node: yaml.Node | None, file: Path) -> dict[int, str]:
    if isinstance(node, yaml.SequenceNode):
        numbered = list(enumerate(node.value))
    elif isinstance(node, yaml.MappingNode) and all(key.isdecimal() for key in _mapping(node, file)):
        numbered = [(int(key.value), value) for key, value in node.value]
    else:
        raise FileError(file, "`names` should be a list of class names, or a map from numbers to them")
    names: dict[int, str] = {}
    for number, value in numbered:
        if number in names or not (name := class_name(_text(value, "names", file))):
            raise FileError(file, f"`names` gives class {number} {'twice' if number in names else 'no name'}")
        names[number] = name
    if repeated := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise FileError(file, f"`names` gives {quoted(repeated[0])} to more than one class")
    return dict(sorted(names.items()))
