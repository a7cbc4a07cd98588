"""MMEngine applies an override after a config has run, so overriding one of its variables does nothing."""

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
    """The top-level names of a config and of its bases."""

    read: set[str] = field(default_factory=set)
    idle: set[str] = field(default_factory=set)  # set in a file that never reads them
    inherits: bool = False

    def add_inherited(self, text: str) -> None:
        """Count as read what the files' ``text`` takes from ``_base_``."""
        names = set(_FROM_BASE.findall(text))
        self.read |= names
        self.idle -= names


@contextmanager
def overriding(values: Mapping[str, object]) -> Iterator[Variables]:
    """While MMEngine reads a config, put ``values`` in place of what its files assign to those variables."""
    variables = Variables()

    class Overriding(RemoveAssignFromAST):
        def visit_Module(self, module: ast.Module) -> ast.AST:
            read = {n.id for n in ast.walk(module) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
            variables.read |= read - {"dict"}
            for statement in module.body:
                if isinstance(statement, ast.Assign) and isinstance(several := statement.targets[0], ast.Tuple):
                    variables.idle |= {each.id for each in several.elts if isinstance(each, ast.Name)} - read
                elif isinstance(statement, ast.Assign) and isinstance(target := statement.targets[0], ast.Name):
                    variables.inherits |= target.id == self.key
                    if target.id not in read:
                        variables.idle.add(target.id)
                    elif target.id in values:
                        value = values[target.id]
                        if isinstance(value, list) and isinstance(statement.value, ast.Tuple):
                            value = tuple(value)
                        statement.value = ast.parse(repr(value), mode="eval").body
            return ast.fix_missing_locations(self.generic_visit(module))

    with patch("mmengine.config.config.RemoveAssignFromAST", Overriding):
        yield variables
