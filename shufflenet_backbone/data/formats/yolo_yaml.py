"""YOLO's data.yaml: the class names, and where each split's images are."""

from collections import Counter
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
MAX_UNNAMED = 100_000
_NOTHING = ("", "null", "~")
_TRIED_PARTS = 16  # of a path from another machine, counted from its end


@dataclass(frozen=True)
class Description:
    """What a data.yaml says: the class names by number, the base ``path``, each split's entries, and the task."""

    file: str = field(compare=False)
    names: dict[int, str]
    named: bool  # otherwise it only counts the classes, and their numbers stand for names
    base: str
    entries: dict[str, list[str]]  # by the key that names their split
    task: str  # "pose", "segment", "obb", or whatever else the file says


def find(tree: Tree) -> Description | None:
    """That of the file nearest the root that describes the data set."""
    files = [file for file in tree.with_suffix(".yaml", ".yml") if _describes_data(file, tree)]
    files = [file for file in tree.nearest(files) if stem_of(file) == "data"] or tree.nearest(files)
    for other in files[1:]:
        if read(Path(other)) != read(Path(files[0])):
            raise tree.two_readings(files[0], other, "describe the data")
    return read(Path(files[0])) if files else None


def _describes_data(file: str, tree: Tree) -> bool:
    """A model's file counts classes too, and any program's may be broken."""
    try:
        keys = _settings(Path(file)).keys()
    except FileError:
        if stem_of(file) == "data" or (not tree.folders_of(file) and "names" in read_text(Path(file), MAX_BYTES)):
            raise
        return False
    return "names" in keys or ("nc" in keys and any(map(split_of, keys)))


def locate(entries: list[str], description: Description, tree: Tree) -> list[Path]:
    """The folder or list that each entry names. Empty if none of them is here."""
    folder, sources = Path(description.file).parent, dict[Path, str]()
    base = folder / description.base.replace("\\", "/")
    for entry in entries:
        source = resolve(entry, base, folder)
        source = source if exists(source) else _by_its_tail(f"{description.base}/{entry}", tree) or source
        if source in sources and not all(exists(base / each) for each in (entry, sources[source])):
            raise FileError(description.file, f"{quoted(sources[source])} and {quoted(entry)} do not both exist")
        sources[source] = entry
    missing = [entry for source, entry in sources.items() if not exists(source)]
    if missing and len(missing) < len(sources):
        raise FileError(description.file, f"names {quoted(missing[0])}, which is not here")
    return [] if missing else list(sources)


def _by_its_tail(entry: str, tree: Tree) -> Path | None:
    """The tree's folder or list that ends most like the entry. They must agree as far back as the split's name."""
    wanted = match_key(entry).strip("/").split("/")
    least = next((at + 1 for at, part in enumerate(wanted[:-3:-1]) if split_of(part)), 1)
    places = {*map(Path, tree.with_suffix(wanted[-1]))} if wanted[-1].endswith(".txt") else set()
    places |= {above for folder in by_folder(tree.images) for above in Path(folder, "_").parents}
    inside = (place for place in places if tree.root in place.parents)
    shared = {place: shared_tail(match_key(str(place)).split("/"), wanted) for place in inside}
    best = sorted(place for place, count in shared.items() if count == max(*shared.values(), least))
    if len(best) > 1:
        raise tree.two_readings(best[0].as_posix(), best[1].as_posix(), f"be {quoted(entry)}")
    return best[0] if best else None


def read(file: Path) -> Description:
    """Read and check a data.yaml, without looking for the paths that it names."""
    settings = _settings(file)
    names = _class_names(settings["names"], file) if "names" in settings else _numbers(settings["nc"], file)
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
    return Description(
        file.as_posix(), names, "names" in settings, base, {key: paths for key, paths in entries.items() if paths}, task
    )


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


def _numbers(count: yaml.Node, file: Path) -> dict[int, str]:
    if not ((text := _text(count, "nc", file)).isdecimal() and 0 < float(text) <= MAX_UNNAMED):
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
        if number in names or not (name := class_name(_text(value, "names", file))):
            raise FileError(file, f"`names` gives class {number} {'twice' if number in names else 'no name'}")
        names[number] = name
    if repeated := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise FileError(file, f"`names` gives {quoted(repeated[0])} to more than one class")
    return dict(sorted(names.items()))
