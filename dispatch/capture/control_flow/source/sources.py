"""Finds a function's source, and compiles its rewritten form. The function is not changed."""

import __future__

import ast
import copy
import functools
import linecache
import warnings
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType
from typing import Any

from dispatch.capture.control_flow.source import statements
from dispatch.capture.control_flow.source.desugaring import PREFIX, RUNTIME, parsed

_Definition = ast.FunctionDef | ast.Lambda


def is_rewritten(code: CodeType) -> bool:
    """Say whether code came from the rewriter."""
    return RUNTIME in code.co_freevars


def rewritten(function: FunctionType, runtime: object) -> FunctionType | None:
    """Return a function that shares the variables of this one, or None if it has no source."""
    if is_rewritten(function.__code__):
        return function
    # A notebook's cells and imported archives keep their sources here too.
    linecache.lazycache(function.__code__.co_filename, function.__globals__)
    code = _compiled(function.__code__, function.__code__.co_filename)
    if code is None:
        return None
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    cells[RUNTIME] = CellType(runtime)
    closure = tuple(cells.get(name, CellType()) for name in code.co_freevars)
    result = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    return result


@functools.lru_cache(maxsize=4096)
def _compiled(code: CodeType, file: str) -> CodeType | None:
    definitions, compiled = _parsed_file("".join(linecache.getlines(file)), file)
    place = code.co_name, code.co_firstlineno
    found = definitions.get(place, [])
    if len(found) != 1 or not any(_is_same(code, other) for other in compiled.get(place, [])):
        return None
    node, owner = found[0]
    definition: Any = parsed(f"def {PREFIX}function(): pass", node)[0]
    definition.args, body = copy.deepcopy((node.args, node.body))
    is_lambda = isinstance(node, ast.Lambda)
    definition.body = [ast.copy_location(ast.Return(body), node)] if is_lambda else body
    # The function has its defaults already.
    definition.args.defaults = []
    definition.args.kw_defaults = [None] * len(definition.args.kwonlyargs)
    outer = {
        name for item in ast.walk(node) if isinstance(item, ast.Nonlocal) for name in item.names
    }
    if shared := sorted(outer & {*code.co_freevars}):
        definition.body[:0] = parsed(f"nonlocal {', '.join(shared)}", node)
    # Python spells private names with the name of the class around them.
    scope = f"def scope({', '.join([RUNTIME, *code.co_freevars])}): pass"
    module: Any = parsed(f"class {owner}:\n {scope}", node)
    module[0].body[0].body = [statements.rewrite(definition)]
    tree = ast.fix_missing_locations(ast.Module(module, []))
    for item in ast.walk(tree):
        if getattr(item, "end_lineno", None) is not None:
            item.end_lineno, item.end_col_offset = item.lineno, item.col_offset  # type: ignore[attr-defined]
    try:
        with warnings.catch_warnings(action="ignore"):
            whole = compile(tree, file, "exec", __future__.annotations.compiler_flag, True)
    except SyntaxError:
        return None
    inner = next(item for item in _codes(whole) if item.co_name == definition.name)
    return _renamed(inner, code.co_name) if is_rewritten(inner) else None


def _is_same(code: CodeType, other: CodeType) -> bool:
    """The file may have been edited since it was imported."""
    if any(name.startswith("@py") for item in _codes(code) for name in item.co_names):
        return True  # pytest has rewritten its assertions.

    def contents(whole: CodeType) -> list[Any]:
        return [
            (item.co_code, item.co_names, [c for c in item.co_consts if type(c) is not CodeType])
            for item in _codes(whole)
        ]

    return contents(code) == contents(other)


@functools.lru_cache(maxsize=32)
def _parsed_file(text: str, file: str) -> tuple[dict[Any, list[Any]], dict[Any, list[CodeType]]]:
    """Return the definitions with their classes' names, and their code, by name and line."""
    definitions: dict[Any, list[tuple[_Definition, str]]] = {}
    compiled: dict[Any, list[CodeType]] = {}

    def visit(node: ast.AST, owner: str) -> None:
        if isinstance(node, _Definition):
            line = min(item.lineno for item in [node, *getattr(node, "decorator_list", [])])
            place = getattr(node, "name", "<lambda>"), line
            definitions.setdefault(place, []).append((node, owner))
        for child in ast.iter_child_nodes(node):
            visit(child, node.name if isinstance(node, ast.ClassDef) else owner)

    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
            # A notebook compiles each statement alone, which changes how it calls imported names.
            parts = [tree] if file.endswith(".py") and "ipykernel" not in file else None
            parts = parts or [tree, *(ast.Module([item], []) for item in tree.body)]
            wholes = [compile(part, file, "exec", dont_inherit=True) for part in parts]
    except (SyntaxError, ValueError):
        return {}, {}
    visit(tree, "_")
    for code in (code for whole in wholes for code in _codes(whole)):
        compiled.setdefault((code.co_name, code.co_firstlineno), []).append(code)
    return definitions, compiled


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _renamed(code: CodeType, name: str) -> CodeType:
    """Tracebacks should name the user's function."""
    name = name if code.co_name.startswith(PREFIX) else code.co_name
    constants = [_renamed(c, name) if isinstance(c, CodeType) else c for c in code.co_consts]
    return code.replace(co_name=name, co_qualname=name, co_consts=tuple(constants))
