"""Rewrites a function so that each statement is a closure, which the runtime may call again.

    def f(x):                   def f(x):
        if x.sum() > 0:             frame = runtime.frame(lambda: (x, y))
            y = g(x)                def statement():
        ...                             nonlocal y
                                        if runtime.tested(runtime.callee(x.sum)() > 0):
                                            ...
                                    return frame.body((statement, 17), ...)

A closure returns the jump that it makes, or None. Conditions stay Python's own.
"""

import ast
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from dispatch.capture.control_flow.source import desugaring, liveness
from dispatch.capture.control_flow.source.desugaring import PREFIX, RUNTIME, hook, parsed
from dispatch.capture.control_flow.source.expressions import Expressions
from dispatch.capture.control_flow.source.liveness import Live, Names

STATEMENT = f"{PREFIX}statement"
_FRAME, _JUMP = f"{PREFIX}frame", f"{PREFIX}jump"
# These would see the variables of a statement's closure, and not those of the function.
_INTROSPECTION = {"locals", "eval", "exec"}


class Site(NamedTuple):
    """What the runtime needs to know of a statement."""

    assigned: Names
    live: Live
    always_live: Names


# Rewritten code refers to its statements by their places in this list.
SITES: list[Site] = []


def rewrite(function: ast.FunctionDef) -> ast.FunctionDef:
    """Rewrite a definition in place."""
    inside = list(liveness.in_scope(function.body))
    if _INTROSPECTION & {node.id for node in inside if isinstance(node, ast.Name)}:
        return function
    # A generator's statements cannot be run twice, but the functions that it calls are followed.
    is_whole = not any(isinstance(node, ast.Yield | ast.YieldFrom | ast.TryStar) for node in inside)
    desugaring.spell_out_super(function)
    if not is_whole:
        function.body = [Expressions(rewrite).visit(statement) for statement in function.body]
        return function
    function.body = desugaring.without_loop_else(function.body)
    function.body = _Statements(function).body()
    return function


class _Statements:
    """Rewrites the statements of one function."""

    def __init__(self, function: ast.FunctionDef) -> None:
        self._function, body = function, function.body
        inside = list(liveness.in_scope(body))
        self._globals = {n for node in inside if isinstance(node, ast.Global) for n in node.names}
        outer = {n for node in inside if isinstance(node, ast.Nonlocal) for n in node.names}
        given = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
        self._locals = (liveness.assigned(body) | given) - self._globals - outer
        self._live = liveness.analyse(body)
        self._always = liveness.always_live(body)
        self._numbers = itertools.count()

    def body(self) -> list[ast.stmt]:
        names = sorted(self._locals)
        keywords = self._function.args.kwarg
        start = f"if False: {' = '.join([*names, _JUMP])} = None\n"
        start += f"{_FRAME} = {RUNTIME}.frame(lambda: [{', '.join(names)}])\n"
        start += f"{RUNTIME}.new({keywords.arg})" if keywords else ""
        definitions, call = self._run("body", self._function.body)
        return [*parsed(start, self._function), *definitions, ast.Return(call)]

    def _run(self, method: str, body: Sequence[ast.stmt]) -> tuple[list[ast.stmt], ast.expr]:
        """Return the closures of a block, and the call that runs them."""
        definitions, pairs = [], []
        for statement in body:
            names = liveness.assigned([statement])
            number = self._site(names, self._live[statement])
            definition = self._closure(statement, names, self._rewritten(statement))
            definitions.append(definition)
            pairs.append(f"({definition.name}, {number})")
        call: Any = parsed(f"{_FRAME}.{method}({', '.join(pairs)})", body[0])[0]
        return [*definitions], call.value

    def _block(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        if not body:
            return []
        definitions, call = self._run("block", body)
        leave: Any = parsed(f"if {_JUMP} := None: return {_JUMP}", body[0])[0]
        leave.test.value = call
        return [*definitions, leave]

    def _site(self, names: Names, live: Live) -> int:
        SITES.append(Site(names, live, self._always))
        return len(SITES) - 1

    def _closure(
        self, place: ast.AST, names: Names, body: list[ast.stmt], parameter: str = ""
    ) -> ast.FunctionDef:
        lines = [f"def {STATEMENT}{next(self._numbers)}({parameter}):", "pass"]
        if shared := sorted(names - self._globals):
            lines.append(f"nonlocal {', '.join(shared)}")
        if self._globals:
            lines.append(f"global {', '.join(sorted(self._globals))}")
        if names & self._globals:
            lines.append(f"{RUNTIME}.touched(globals())")
        definition: Any = parsed("\n ".join(lines), place)[0]
        definition.body += body
        return definition  # type: ignore[no-any-return]

    def _rewritten(self, node: Any) -> list[ast.stmt]:
        hoisted: list[ast.stmt] = []
        visit = Expressions(rewrite, hoisted).visit
        match node:
            case ast.Global() | ast.Nonlocal() | ast.AnnAssign(value=None):
                return []
            case ast.Break() | ast.Continue():
                return parsed(f"return {RUNTIME}.{type(node).__name__.upper()}", node)
            case ast.Return():
                node.value = hook("returning", visit(node.value or ast.Constant(None)))
            case ast.For() | ast.While():
                return self._loop(node)
            case ast.If():
                node.test = hook("tested", visit(node.test))
                node.body, node.orelse = self._block(node.body), self._block(node.orelse)
            case ast.With():
                node.items, node.body = [*map(visit, node.items)], self._block(node.body)
            case ast.Match():
                node.subject = hook("spelled_out", visit(node.subject))
                for case in node.cases:
                    case.body = self._block(case.body)
            case ast.Try():
                self._try(node)
            case _:
                node = visit(node)
        return [*hoisted, node]

    def _try(self, node: ast.Try) -> None:
        kinds = desugaring.swallowed_kinds(node)
        catching = ast.withitem(hook("catching", kinds))
        node.body = [ast.With([catching], self._block(node.body))]
        for handler in node.handlers:
            handler.body = [ast.Expr(hook("caught")), *self._block(handler.body)]
        node.orelse, node.finalbody = self._block(node.orelse), self._block(node.finalbody)

    def _loop(self, node: ast.For | ast.While) -> list[ast.stmt]:
        hoisted: list[ast.stmt] = []
        visit = Expressions(rewrite, hoisted).visit
        head = self._live[node.body[-1]].on_continue
        header = node.target if isinstance(node, ast.For) else node.test
        own, names = liveness.assigned([header]), liveness.assigned([header, *node.body])
        number = self._site(names, Live(head, self._live[node].after, head))
        if isinstance(node, ast.For):
            item = f"{PREFIX}item"
            assign = ast.copy_location(ast.Assign([node.target], ast.Name(item, ast.Load())), node)
            first = self._closure(node, own, [visit(assign)], item)
            method, more = "for_loop", [visit(node.iter)]
        else:
            test = ast.copy_location(ast.Return(hook("tested", visit(node.test))), node)
            first, method, more = self._closure(node, own, [test]), "while_loop", []
        body = self._closure(node, names, self._block(node.body))
        call: Any = parsed(f"return {_FRAME}.{method}({number}, {first.name}, {body.name})", node)
        call[0].value.args += more
        return [*hoisted, first, body, *call]
