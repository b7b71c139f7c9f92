"""Sends calls, changes to objects and uses of containers through the runtime."""

import ast
from collections.abc import Callable
from typing import Any

from dispatch.capture.control_flow.source import desugaring
from dispatch.capture.control_flow.source.desugaring import hook


class Expressions(ast.NodeTransformer):
    """Rewrites what is inside a statement.

    Args:
        rewrite: Rewrites a function that is defined there.
        hoisted: Takes the functions that stand for comprehensions, where there is room for them.
    """

    def __init__(
        self,
        rewrite: Callable[[ast.FunctionDef], ast.FunctionDef],
        hoisted: list[ast.stmt] | None = None,
    ) -> None:
        self._rewrite, self._hoisted = rewrite, hoisted

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        return self._rewrite(node)

    def visit_ClassDef(self, node: ast.AST) -> ast.AST:
        return node

    visit_AsyncFunctionDef = visit_ClassDef

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        node.body = Expressions(self._rewrite).visit(node.body)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if self._hoisted is not None:
            desugaring.list_consumed_generator(node)
        self.generic_visit(node)
        node.func = hook("callee", node.func)
        return node

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        if self._hoisted is None or any(isinstance(n, ast.NamedExpr) for n in ast.walk(node)):
            return self.visit_GeneratorExp(node)
        definition = desugaring.as_function(node)
        self._hoisted.append(self._rewrite(definition))
        name, source = ast.Name(definition.name, ast.Load()), self.visit(node.generators[0].iter)
        return ast.copy_location(ast.Call(name, [source], []), node)

    def visit_GeneratorExp(self, node: ast.expr) -> ast.AST:
        return hook("new", Expressions(self._rewrite).generic_visit(node))

    visit_SetComp = visit_DictComp = visit_GeneratorExp

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        node.iter = hook("spelled_out", node.iter)
        node.ifs = [hook("tested", test) for test in node.ifs]
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        node.iter = hook("spelled_out", node.iter)
        return node

    def visit_List(self, node: Any) -> ast.AST:
        self.generic_visit(node)
        is_target = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
        return node if is_target else hook("new", node)

    visit_Dict = visit_Set = visit_List

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        return hook("new", node) if isinstance(node.op, ast.Add | ast.Mult) else node

    def visit_Starred(self, node: ast.Starred) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = hook("spelled_out", node.value)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            node.value = hook("attributes", node.value)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        node.value = hook(
            "items" if isinstance(node.ctx, ast.Load) else "changed_items", node.value
        )
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ops[-1], ast.In | ast.NotIn):
            node.comparators[-1] = hook("members", node.comparators[-1])
        elif isinstance(node.ops[0], ast.Eq | ast.NotEq):
            node.left = hook("tested", node.left)  # As in `kept == []`.
        elif isinstance(node.ops[0], ast.Is | ast.IsNot) and len(node.ops) == 1:
            node.left = hook("identity", node.left)  # As in `flag is True`.
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        node.values = [hook("tested", self.visit(value)) for value in node.values]
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Not):
            node.operand = hook("tested", node.operand)
        return node

    def visit_IfExp(self, node: Any) -> ast.AST:
        self.generic_visit(node)
        node.test = hook("tested", node.test)
        return node  # type: ignore[no-any-return]

    visit_If = visit_While = visit_IfExp

    def visit_withitem(self, node: ast.withitem) -> ast.AST:
        self.generic_visit(node)
        node.context_expr = hook("manager", node.context_expr)
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        text = [node.msg] if node.msg else []
        error = ast.Call(ast.Name("AssertionError", ast.Load()), text, [])
        check = ast.If(ast.UnaryOp(ast.Not(), node.test), [ast.Raise(error)], [])
        return self.visit(ast.copy_location(check if __debug__ else ast.Pass(), node))  # type: ignore[no-any-return]

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        if node.exc is not None:
            # The message may need values that only a run has, and is then left out.
            none = desugaring.no_parameters()
            kind = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
            node.exc = hook("raising", ast.Lambda(none, node.exc), ast.Lambda(none, kind))
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        plain = ast.Assign([node.target], node.value) if node.value else ast.Pass()
        return self.visit(ast.copy_location(plain, node))  # type: ignore[no-any-return]

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        if isinstance(target := node.targets[0], ast.Tuple | ast.List):
            is_open = any(isinstance(item, ast.Starred) for item in target.elts)
            count = ast.Constant(None if is_open else len(target.elts))
            node.value = hook("spelled_out", node.value, count)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.target, ast.Name):
            node.value = hook("updating", ast.Name(node.target.id, ast.Load()), node.value)
        return node
