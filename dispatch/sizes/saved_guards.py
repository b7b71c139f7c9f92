"""Reads the guards of a program that was loaded from a file, which keeps them as Python text."""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sympy
from torch.export import ExportedProgram

from dispatch._torch import internals
from dispatch.sizes.axes import Axis

_SIZE = re.compile(r"L((?:\[[^\]]*\]|\.(?!size\()\w+)+)\.size\(\)\[(\d+)\]")
_MEANINGS: dict[object, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.USub: operator.neg,
    ast.FloorDiv: lambda left, right: internals.FloorDiv(left, right),
    ast.Mod: lambda left, right: internals.PythonMod(left, right),
    ast.Eq: sympy.Eq,
    ast.NotEq: sympy.Ne,
    ast.Lt: sympy.Lt,
    ast.LtE: sympy.Le,
    ast.Gt: sympy.Gt,
    ast.GtE: sympy.Ge,
    ast.And: sympy.And,
    ast.Or: sympy.Or,
    ast.Not: sympy.Not,
    "min": sympy.Min,
    "max": sympy.Max,
}


def read(program: ExportedProgram, axes: Sequence[Axis]) -> Iterator[Any]:
    """Yield each guard that is about the inputs' sizes. The text is parsed, and never run."""
    sizes = {f"{axis.name}_axis_{axis.index}": axis.size for axis in axes}
    for text in internals.guard_texts(program):
        try:
            yield _meaning(ast.parse(_SIZE.sub(_as_name, text), mode="eval").body, sizes)
        except (KeyError, SyntaxError):
            continue  # The guard is on a stride or a static size.


def _as_name(found: re.Match[str]) -> str:
    """Spell `L['x'][0].size()[1]` with the name that torch gives that input: `x_0_axis_1`."""
    return "_".join([*re.findall(r"\w+", found[1].lower()), "axis", found[2]])


def _meaning(tree: ast.expr, sizes: dict[str, Any]) -> Any:
    def applied(key: object, *operands: ast.expr) -> Any:
        return _MEANINGS[key](*(_meaning(operand, sizes) for operand in operands))

    match tree:
        case ast.Name(name):
            return sizes[name]
        case ast.Constant(int(number)):
            return sympy.Integer(number)
        case ast.UnaryOp(sign, operand):
            return applied(type(sign), operand)
        case ast.BinOp(left, sign, right):
            return applied(type(sign), left, right)
        case ast.BoolOp(sign, operands):
            return applied(type(sign), *operands)
        case ast.Call(ast.Name(name), operands):
            return applied(name, *operands)
        case ast.Compare(first, signs, others):
            links = zip(signs, [first, *others], others, strict=False)
            return sympy.And(*(applied(type(sign), left, right) for sign, left, right in links))
    raise KeyError(type(tree))
