"""Spells some of Python's shorthands out as plain statements, for the rewriter."""

import ast
import itertools
from typing import Any

from dispatch.capture.control_flow.source import liveness

PREFIX = "_dispatch_"
RUNTIME = f"{PREFIX}runtime"
# These read a generator to its end at once, so that a list serves them as well.
_CONSUMERS = {"sum", "tuple", "list", "max", "min", "sorted", "all", "any"}
_NUMBERS = itertools.count()


def parsed(source: str, place: ast.AST) -> list[ast.stmt]:
    """Parse statements, and give them the line of another node."""
    module = ast.parse(source)
    for node in ast.walk(module):
        ast.copy_location(node, place)
    return module.body


def hook(name: str, *args: Any) -> ast.expr:
    """Return a call of one of the runtime's methods."""
    call = ast.Call(ast.Attribute(ast.Name(RUNTIME, ast.Load()), name, ast.Load()), [*args], [])
    return ast.copy_location(call, args[0]) if args and hasattr(args[0], "lineno") else call


def no_parameters() -> ast.arguments:
    """Return the parameters of a function that has none."""
    return ast.arguments([], [], None, [], [], None, [])


def spell_out_super(function: ast.FunctionDef) -> None:
    """`super()` finds its arguments in the frame, which will be a statement's."""
    first = [*function.args.posonlyargs, *function.args.args][:1]
    for node in liveness.in_scope(function.body) if first else ():
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "super" and not node.args:
            node.args = [ast.Name(name, ast.Load()) for name in ("__class__", first[0].arg)]


def without_loop_else(body: list[ast.stmt]) -> list[ast.stmt]:
    """Turn each loop's `else` into an `if` on a flag, which `break` clears."""
    holder = ast.Module(body, [])
    _LoopElse().generic_visit(holder)
    return holder.body


class _LoopElse(ast.NodeTransformer):
    def __init__(self) -> None:
        self._flag = ""

    def visit_FunctionDef(self, node: ast.AST) -> ast.AST:
        return node

    def visit_Break(self, node: ast.Break) -> list[ast.stmt]:
        return [*parsed(f"{self._flag} = False" if self._flag else "", node), node]

    def visit_For(self, node: ast.For | ast.While) -> list[ast.stmt]:
        orelse, node.orelse = node.orelse, []
        outer, flag = self._flag, f"{PREFIX}ended{next(_NUMBERS)}" if orelse else ""
        self._flag = flag
        self.generic_visit(node)
        self._flag = outer
        if not orelse:
            return [node]
        start, end = parsed(f"{flag} = True\nif {flag}: pass", node)
        end.body = orelse  # type: ignore[attr-defined]
        return [start, node, self.visit(end)]

    visit_While = visit_For


def swallowed_kinds(node: ast.Try) -> ast.expr:
    """Return a function that gives the exceptions that a `try` may keep from its callers."""
    kinds = [
        handler.type or ast.Name("BaseException", ast.Load())
        for handler in node.handlers
        if not _passes_on(handler)
    ]
    return ast.Lambda(no_parameters(), ast.Tuple(kinds, ast.Load()))


def _passes_on(handler: ast.ExceptHandler) -> bool:
    last = handler.body[-1]
    has_exit = any(isinstance(node, ast.Return) for node in liveness.in_scope(handler.body))
    return isinstance(last, ast.Raise) and last.exc is None and not has_exit


def list_consumed_generator(call: ast.Call) -> None:
    """Give a built-in function a list for its generator. `all` and `any` still stop early."""
    name = getattr(call.func, "id", "")
    if name in _CONSUMERS and call.args and isinstance(source := call.args[0], ast.GeneratorExp):
        listed = ast.copy_location(ast.ListComp(source.elt, source.generators), source)
        listed.stops_at = {"all": False, "any": True}.get(name)  # type: ignore[attr-defined]
        call.args[0] = listed


def as_function(node: ast.ListComp) -> ast.FunctionDef:
    """Return a function that takes the first iterable, and builds the list in loops."""
    name, items, source = f"{PREFIX}list{next(_NUMBERS)}", f"{PREFIX}items", f"{PREFIX}source"
    inner: Any
    if (stop := getattr(node, "stops_at", None)) is None:
        start, inner, end = parsed(f"{items} = []\n{items}.append(0)\nreturn {items}", node)
        inner.value.args = [node.elt]
    else:
        start, inner, end = parsed(f"pass\nif 0: return [{stop}]\nreturn [{not stop}]", node)
        inner.test = node.elt if stop else ast.UnaryOp(ast.Not(), node.elt)
    for loop in reversed(node.generators):
        for test in reversed(loop.ifs):
            inner = ast.copy_location(ast.If(test, [inner], []), node)
        iterable = ast.Name(source, ast.Load()) if loop is node.generators[0] else loop.iter
        inner = ast.copy_location(ast.For(loop.target, iterable, [inner], []), node)
    definition: Any = parsed(f"def {name}({source}): pass", node)[0]
    definition.body = [start, inner, end]
    return ast.fix_missing_locations(definition)  # type: ignore[no-any-return]
