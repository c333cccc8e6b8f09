"""Recognise Python code that replaces a part of an installed library, which all versions in a process would share."""

import ast
import sys
from collections.abc import Collection


def patches_library(source: bytes, own_packages: Collection[str]) -> bool:
    """Return whether the code assigns a function or class to an attribute of a library, as `F.gelu = fast_gelu`."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return False
    not_libraries = {"", "sweep", *own_packages, *sys.stdlib_module_names}
    libraries, definitions = set[str](), set[str]()
    assignments: list[tuple[ast.expr, ast.expr]] = []
    for node in nodes:
        match node:
            case ast.Import() | ast.ImportFrom():
                for alias in node.names:
                    module = alias.name if isinstance(node, ast.Import) else node.module
                    package = "" if getattr(node, "level", 0) else str(module).partition(".")[0]
                    name = alias.asname or alias.name.partition(".")[0]
                    (definitions if package in not_libraries else libraries).add(name)
            case ast.FunctionDef() | ast.ClassDef():
                definitions.add(node.name)
            case ast.Assign(targets=[ast.Attribute(value=owner), *_], value=value):
                assignments.append((owner, value))
            case ast.Call(func=ast.Name("setattr"), args=[owner, _, value]):
                assignments.append((owner, value))
    return any(
        _first_name(owner) in libraries
        and (isinstance(value, ast.Lambda) or _first_name(value) in definitions)
        for owner, value in assignments
    )


def _first_name(node: ast.expr) -> str | None:
    """Return `a` for an expression such as `a.b.c` or `a.b(c)`."""
    while isinstance(node, ast.Attribute | ast.Call):
        node = node.value if isinstance(node, ast.Attribute) else node.func
    return node.id if isinstance(node, ast.Name) else None
