"""Which variables may still be read after each statement. The others need not be joined."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

Names = frozenset[str]
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Live(NamedTuple):
    """The variables that may be read later, for each way of leaving a statement."""

    after: Names
    on_break: Names = frozenset()
    on_continue: Names = frozenset()


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Walk the nodes, but not the bodies of the functions and classes that they define."""
    for node in nodes:
        yield node
        if not isinstance(node, FUNCTIONS):
            yield from in_scope(ast.iter_child_nodes(node))


def assigned(nodes: Iterable[ast.AST]) -> Names:
    """Return the variables that the nodes may bind or delete."""
    inside = list(in_scope(nodes))
    loops = (node.target for node in inside if isinstance(node, ast.comprehension))
    private = set(in_scope(loops))
    names = set()
    for node in inside:
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load) and node not in private:
                names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif name := getattr(node, "name", None) or getattr(node, "rest", None):
            names.add(name)  # A definition, a handler or a pattern.
    return frozenset(names)


def read(*nodes: ast.AST | None) -> Names:
    """Return the variables that the nodes may read."""
    names: set[str] = set()
    for node in filter(None, nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            names.add(node.target.id)
        inner = read(*ast.iter_child_nodes(node))
        if isinstance(node, _COMPREHENSIONS):
            own = assigned(loop.target for loop in node.generators)
            inner = (inner - own) | read(node.generators[0].iter)
        names |= inner
    return frozenset(names)


def always_live(body: Sequence[ast.stmt]) -> Names:
    """Return what a closure or an exception's handler may read at any time."""
    nodes = list(in_scope(body))
    consumed = {item for node in nodes if isinstance(node, ast.Call) for item in node.args}
    names: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            parameters = {item.arg for item in ast.walk(node.args) if isinstance(item, ast.arg)}
            names |= read(node) - parameters
        elif isinstance(node, (*FUNCTIONS, ast.GeneratorExp)) and node not in consumed:
            names |= read(node)
        elif isinstance(node, ast.Try):
            names |= read(*node.finalbody)
    return frozenset(names)


def analyse(body: Sequence[ast.stmt]) -> dict[ast.stmt, Live]:
    """Return what is live after each statement. A loop's `on_continue` is live at its head."""
    found: dict[ast.stmt, Live] = {}
    _before_block(body, Live(frozenset()), frozenset(), found)
    return found


def _before_block(
    body: Sequence[ast.stmt], live: Live, on_raise: Names, found: dict[ast.stmt, Live]
) -> Names:
    for statement in reversed(body):
        found[statement] = live = live._replace(after=live.after | on_raise)
        live = live._replace(after=_before(statement, live, on_raise, found))
    return live.after | on_raise


def _before(node: ast.stmt, live: Live, on_raise: Names, found: dict[ast.stmt, Live]) -> Names:
    def before(body: Sequence[ast.stmt], after: Live = live, raising: Names = on_raise) -> Names:
        return _before_block(body, after, raising, found)

    match node:
        case ast.Return() | ast.Raise():
            return read(node)
        case ast.Break():
            return live.on_break
        case ast.Continue():
            return live.on_continue
        case ast.If():
            return read(node.test) | before(node.body) | before(node.orelse)
        case ast.For() | ast.While():
            is_for = isinstance(node, ast.For)
            header = node.target if isinstance(node, ast.For) else node.test
            bound = assigned([header]) if is_for else frozenset()
            head = live.after | read(header)
            # A second pass adds nothing to the head, but tells the body's statements of it.
            for _ in range(2):
                head |= before(node.body, Live(head, live.after, head)) - bound
            return head | read(getattr(node, "iter", None))
        case ast.With():
            bound = assigned(item.optional_vars for item in node.items if item.optional_vars)
            return read(*node.items) | (before(node.body) - bound)
        case ast.Try():
            before(node.finalbody)
            handled = on_raise.union(*(before(item.body) | read(item) for item in node.handlers))
            return before(node.body, live._replace(after=before(node.orelse)), handled)
        case ast.Match():
            return live.after.union(read(node), *(before(case.body) for case in node.cases))
        case ast.Assign():
            return (live.after - assigned(node.targets)) | read(node)
        case ast.FunctionDef():
            return (live.after - {node.name}) | read(*node.decorator_list, node.args)
    return live.after | read(node)
