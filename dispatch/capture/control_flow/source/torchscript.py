"""Turns TorchScript back into Python, which is then rewritten as a model's own code is.

TorchScript's interpreter would fix every size that it reads. The source is made from the graph,
since a module that was loaded from a file has no other. It holds no text of the model's.
"""

import functools
import itertools
import linecache
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from dispatch._torch import internals
from dispatch.capture.control_flow.errors import Refusal
from dispatch.capture.control_flow.journal import UNREAD
from dispatch.capture.control_flow.sequences import as_tensor

FILE = "<frozen torchscript"
_ENDLESS = 2**63 - 1
_SIGNS = dict(
    pair.split(":")
    for pair in (
        "add:+ sub:- mul:* div:/ floordiv:// remainder:% pow:** eq:== ne:!= lt:< le:<= gt:> ge:>= "
        "__and__:& __or__:| __xor__:^ __is__:is __isnot__:is_not add_:+"
    ).split()
)
# Python for the operators that are not a tensor's, by name. Its fields are the arguments.
_ON_OTHERS = {
    **{name: f"{{0}} {sign.replace('_', ' ')} {{1}}" for name, sign in _SIGNS.items()},
    **{name: f"math.{name}({{all}})" for name in ("ceil", "floor", "sqrt", "log", "exp")},
    **{name: f"{name}({{all}})" for name in ("abs", "min", "max", "sum", "list", "any", "all")},
    **{name: f"{{0}}.{name}({{rest}})" for name in ("extend", "insert", "pop", "get", "copy")},
    **{name: f"list({{0}}.{name}())" for name in ("keys", "values", "items")},
    "add_": "{0}.extend({1}) or {0}",
    "neg": "-{0}",
    "round": "float(round({0}))",
    "slice": "{0}[{1}:{2}:None if {3} == 1 else {3}]",
    "format": "{0}.format({rest})",
}
_ON_ANYTHING = {
    "__is__": "{0} is {1}",
    "__isnot__": "{0} is not {1}",
    "__not__": "not {0}",
    "__getitem__": "{0}[{1}]",
    "__contains__": "{1} in {0}",
    "__range_length": "len(range({all}))",
    "__derive_index": "{1} + {0} * {2}",
    "len": "len({0})",
    "append": "{0}.append({1}) or {0}",
    "dim": "{0}.dim()",
    "numel": "{0}.numel()",
    "tolist": "{0}.tolist()",
    "item": "{0}.item()",
    "ScalarImplicit": "{0}.item()",
    **dict.fromkeys(["Int", "IntImplicit"], "int({0})"),
    **dict.fromkeys(["Float", "FloatImplicit"], "float({0})"),
    "Bool": "bool({0})",
    "NumToTensor": "as_tensor({0})",
    "ListConstruct": "[{all}]",
    "TupleConstruct": "({all})",
    "DictConstruct": "dict(zip([{all}][::2], [{all}][1::2]))",
    "TupleIndex": "{0}[{1}]",
    **dict.fromkeys(["ListUnpack", "TupleUnpack", "unchecked_cast", "data"], "{0}"),
    **dict.fromkeys(["warn", "Print", "Enter", "Exit"], "None"),
    "Uninitialized": "UNREAD",
    "device": "{0}.device",
    "shape": "list({0}.shape)",
}
_NUMBERS = itertools.count()


def is_scripted(function: Any) -> bool:
    """Say whether something is a function or a method of TorchScript's."""
    return isinstance(function, torch.jit.ScriptFunction | torch.ScriptMethod)


def as_python(function: Any) -> Any:
    """Return a Python function that computes the same."""
    graph, writer = function.inlined_graph, _Writer()
    parameters = [*graph.inputs()]
    lines = [f"def forward({_names(parameters)}):", *writer.block(graph)]
    lines.append(f" return {_names(graph.outputs()).removesuffix(', ')}")
    file, text = f"{FILE} {next(_NUMBERS)}>", "\n".join(lines) + "\n"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    scope = {"c": writer.constants, "torch": torch, "math": math, "UNREAD": UNREAD}
    scope |= {"as_tensor": as_tensor}
    exec(compile(text, file, "exec", dont_inherit=True), scope)
    return scope["forward"]


def arranged(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """Return a call's arguments in the order of the graph's inputs, with their defaults."""
    given = [function.owner, *args] if isinstance(function, torch.ScriptMethod) else [*args]
    rest = function.schema.arguments[len(given) :]
    return [*given, *(kwargs.get(item.name, item.default_value) for item in rest)]


def _names(values: Any) -> str:
    return "".join(f"v{value.unique()}, " for value in values)


def _assignment(targets: Any, values: Any) -> list[str]:
    return [f"{left}= {_names(values)}"] if (left := _names(targets)) else []


class _Writer:
    def __init__(self) -> None:
        self.constants: list[Any] = []

    def block(self, block: Any, before: Sequence[str] = (), after: Sequence[str] = ()) -> list[str]:
        lines = (line for node in block.nodes() for line in self._node(node))
        return [f" {line}" for line in (*before, *lines, *after, "pass")]

    def _constant(self, value: Any) -> str:
        self.constants.append(value)
        return f"c[{len(self.constants) - 1}]"

    def _node(self, node: Any) -> Iterator[str]:
        name, inputs, outputs = node.kind().partition("::")[2], [*node.inputs()], [*node.outputs()]
        args = [f"v{value.unique()}" for value in inputs]
        if name == "If":
            for header, block in zip((f"if {args[0]}:", "else:"), node.blocks(), strict=True):
                yield from (header, *self.block(block, after=_assignment(outputs, block.outputs())))
        elif name == "Loop":
            yield from self._loop(node, inputs, outputs)
        elif name == "RaiseException":
            yield f"raise RuntimeError({args[0]})"
        elif name == "_set_item":
            yield "{}[{}] = {}".format(*args)
        else:
            is_unpacked = len(outputs) > 1 or name.endswith("Unpack")
            targets = _names(outputs) if is_unpacked else _names(outputs).removesuffix(", ")
            yield f"{targets or '_'} = {self._expression(node, name, args)}"

    def _loop(self, node: Any, inputs: list[Any], outputs: list[Any]) -> Iterator[str]:
        (body,) = node.blocks()
        (counter, *carried), (goes_on, *results) = body.inputs(), body.outputs()
        count, start, index = (f"v{value.unique()}" for value in (*inputs[:2], counter))
        after = _assignment(carried, results)
        yield from _assignment(carried, inputs[2:])
        if (
            goes_on.toIValue() is True
            and inputs[1].toIValue() is True
            and inputs[0].toIValue() != _ENDLESS
        ):
            yield f"for {index} in range({count}):"
        else:
            limit = "" if inputs[0].toIValue() == _ENDLESS else f" and {index} < {count}"
            yield from (f"{index}, on{index} = 0, {start}", f"while on{index}{limit}:")
            after = [f"on{index} = v{goes_on.unique()}", *after, f"{index} = {index} + 1"]
        yield from self.block(body, after=after)
        yield from _assignment(outputs, carried)

    def _expression(self, node: Any, name: str, args: list[str]) -> str:
        if name == "Constant":
            return self._constant(node.output().toIValue())
        if name == "GetAttr":
            return f"{args[0]}.getattr({self._constant(node.s('name'))})"
        if name == "ConstantChunk":
            return f"{args[0]}.chunk({node.i('chunks')}, {node.i('dim')})"
        if name == "size":
            return f"{args[0]}.shape[{args[1]}]" if args[1:] else f"list({args[0]}.shape)"
        has_tensor = any(isinstance(value.type(), torch.TensorType) for value in node.inputs())
        is_on_list = args and not isinstance(next(node.inputs()).type(), torch.TensorType)
        template = _ON_ANYTHING.get(name) if args or name != "device" else None
        if template is None and (not has_tensor or (is_on_list and name in ("insert", "get"))):
            template = _ON_OTHERS.get(name)
        if template is not None:
            spelled = "".join(f"{item}, " for item in args)
            return template.format(*args, all=spelled, rest=spelled.partition(" ")[2])
        if node.schema() == "(no schema)":
            return f"{self._constant(functools.partial(_refuse, node.kind()))}()"
        schema = internals.parse_schema(node.schema())
        if name in ("tensor", "as_tensor"):
            return f"{self._constant(_with_dtype)}(torch.tensor({args[0]}), {args[1]})"
        if name in ("stack", "cat"):
            return f"torch.{name}({args[0]}, {args[1]})"
        if name in ("unbind", "split") and "List[int]" not in str([*node.inputs()][1].type()):
            return f"list({args[0]}.{name}({', '.join(args[1:])}))"
        namespace = getattr(torch.ops, node.kind().partition("::")[0])
        overload = getattr(getattr(namespace, name), schema.overload_name or "default")
        given = (
            f"**{{{self._constant(item.name)}: {value}}}" if item.kwarg_only else value
            for item, value in zip(schema.arguments, args, strict=True)
        )
        return f"{self._constant(overload)}({', '.join(given)})"


def _with_dtype(tensor: torch.Tensor, number: int | None) -> Any:
    return tensor if number is None else torch.ops.aten.to.dtype(tensor, number)


def _refuse(kind: str) -> None:
    raise Refusal(
        f"TorchScript's {kind} has no counterpart", "export the module before it is scripted"
    )
