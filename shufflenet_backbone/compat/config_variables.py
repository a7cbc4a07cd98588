"""Lets an override change a config's variable, and so everything that the config computes from it.

MMEngine applies an override after the config has run, when changing a variable no longer does anything.
"""

import ast
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest.mock import patch

from mmengine.config.utils import RemoveAssignFromAST

_FROM_BASE = re.compile(r"""_base_(?:\.get\(['"]|\[['"]|\.)(\w+)""")


@dataclass
class Variables:
    """What has been learnt about the top-level names of a config and of its bases."""

    read: set[str] = field(default_factory=set)  # the names that some file reads
    idle: set[str] = field(default_factory=set)  # those that are set in a file that never reads them
    inherits: bool = False  # whether the config has a ``_base_``

    def add_inherited(self, text: str) -> None:
        """Count as read the names that the files' ``text`` takes from ``_base_``."""
        names = set(_FROM_BASE.findall(text))
        self.read |= names
        self.idle -= names


@contextmanager
def overriding(values: Mapping[str, object]) -> Iterator[Variables]:
    """While MMEngine reads a config, put ``values`` in place of what its files assign to those variables."""
    variables = Variables()

    # MMEngine passes each file's syntax tree through this class, to remove ``_base_``, before it runs the file.
    class Overriding(RemoveAssignFromAST):
        def visit_Module(self, module: ast.Module) -> ast.AST:
            _override_in(module, values, variables, base_key=self.key)
            return ast.fix_missing_locations(self.generic_visit(module))

    with patch("mmengine.config.config.RemoveAssignFromAST", Overriding):
        yield variables


def _override_in(module: ast.Module, values: Mapping[str, object], variables: Variables, base_key: str) -> None:
    """Rewrite one file's assignments to the variables that it reads, and record its names in ``variables``."""
    read = {node.id for node in ast.walk(module) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    variables.read |= read - {"dict"}
    for statement in module.body:
        match statement:
            case ast.Assign(targets=[ast.Tuple(targets), *_]):
                names = {target.id for target in targets if isinstance(target, ast.Name)}
                variables.idle |= names - read
            case ast.Assign(targets=[ast.Name(name), *_]):
                if name == base_key:
                    variables.inherits = True
                if name not in read:
                    variables.idle.add(name)
                elif name in values:
                    statement.value = _literal(values[name], replacing=statement.value)


def _literal(value: object, replacing: ast.expr) -> ast.expr:
    """Return the syntax for a value. A list becomes a tuple where the config had a tuple."""
    if isinstance(value, list) and isinstance(replacing, ast.Tuple):
        value = tuple(value)
    return ast.parse(repr(value), mode="eval").body
