"""Makes the casts and constants that a match asks for, and calls its function."""

from collections.abc import Callable
from typing import Any

import onnx_ir as ir
import torch

from dispatch import dtypes
from dispatch._torch.decomposition import fresh_like
from dispatch.graph.builder import Builder
from dispatch.graph.values import op
from dispatch.lowering.bound_calls import BoundCall
from dispatch.matching.arguments import DTYPE, LIST, NUMBER, SETTING, Argument
from dispatch.matching.calls import Call
from dispatch.matching.candidates import Candidate
from dispatch.matching.signatures import ATTRIBUTE, INPUT, Parameter

# torchlib's functions take -1 for "no dtype given".
_NO_DTYPE = -1


def convert(
    builder: Builder, value: ir.Value, source: torch.dtype, target: torch.dtype, repair: bool
) -> ir.Value:
    """Cast a value, giving a real one an imaginary part if it is to be complex."""
    if source is target:
        return value
    value = builder.cast(value, dtypes.stored(target), repair)
    if target.is_complex and not source.is_complex:
        value = op.Pad(op.Unsqueeze(value, [-1]), [0, 1], None, [-1])
    return value


def _promoted_dtype(call: Call, position: int, index: int) -> torch.dtype | None:
    dtype = call.promotion.operands.get(position)
    return dtype[index] if isinstance(dtype, tuple) else dtype


def retyped(builder: Builder, call: Call, bound: BoundCall, widen: bool) -> BoundCall:
    """Return the call with its tensors promoted. With `widen`, its half floats become float32."""

    def retype(example: Any, operand: Any, position: int, index: int) -> tuple[Any, Any]:
        dtype = _promoted_dtype(call, position, index)
        if isinstance(example, torch.Tensor):
            dtype = dtype or example.dtype
            operand = convert(builder, operand, example.dtype, dtype, repair=False)
            if widen and dtype in dtypes.HALVES:
                operand, dtype = builder.cast(operand, ir.DataType.FLOAT, True), torch.float32
            return (example if example.dtype is dtype else fresh_like(example, dtype)), operand
        if widen and isinstance(example, torch.dtype) and example in dtypes.HALVES:
            return torch.float32, torch.float32
        is_rounded = dtype in dtypes.HALVES and position != call.promotion.weak
        if widen and is_rounded and isinstance(example, int | float):
            rounded = torch.tensor(operand, dtype=torch.float64).to(dtype).item()
            return rounded, rounded
        return example, operand

    return _map_arguments(retype, bound)


def converted(builder: Builder, candidate: Candidate, bound: BoundCall) -> BoundCall:
    """Return a promoted call with the further casts that a decomposition's annotations need."""

    def cast(example: Any, operand: Any, position: int, index: int) -> tuple[Any, Any]:
        wanted = candidate.conversions.get((position, index))
        if not isinstance(example, torch.Tensor) or wanted in (None, example.dtype):
            return example, operand
        return fresh_like(example, wanted), convert(builder, operand, example.dtype, wanted, True)

    return bound if all(item.promotion for item in candidate.casts) else _map_arguments(cast, bound)


def _map_arguments(change: Callable[..., tuple[Any, Any]], bound: BoundCall) -> BoundCall:
    """Replace each argument, or each item of a list, in the examples and the operands alike."""

    def visit(example: Any, operand: Any, position: int, index: int) -> tuple[Any, Any]:
        if not (isinstance(example, list) and example):
            return change(example, operand, position, index)
        items = enumerate(zip(example, operand, strict=True))
        examples, values = zip(*(visit(*pair, position, i) for i, pair in items), strict=True)
        return list(examples), list(values)

    arguments = enumerate(zip(bound.examples, bound.operands, strict=True))
    pairs = [visit(*pair, position, 0) for position, pair in arguments]
    return bound._replace(examples=[p[0] for p in pairs], operands=[p[1] for p in pairs])


def invoke(builder: Builder, call: Call, candidate: Candidate, operands: list[Any]) -> Any:
    """Call a candidate's function with each argument in the form that its parameter takes."""
    layout, overload = candidate.layout, candidate.overload
    assert layout is not None
    values: dict[int, Any] = {}
    for position, parameter in enumerate(layout.parameter_for):
        if parameter is None:
            continue
        argument, operand = call.arguments[position], operands[position]
        if operand is None:
            if parameter.required or parameter.takes_none:
                is_dtype = layout.names[position] == "dtype" and parameter.form is ATTRIBUTE
                values[position] = _NO_DTYPE if is_dtype and not parameter.takes_none else None
        elif argument.kind is LIST and isinstance(operand, list):
            items = [
                _prepare(builder, call, candidate, parameter, (position, index), *pair)
                for index, pair in enumerate(zip(argument.value, operand, strict=True))
            ]
            as_tensor = parameter.form is INPUT and not (parameter.is_list or parameter.trusted)
            values[position] = _join(builder, items) if as_tensor else items
        else:
            place = position, 0
            values[position] = _prepare(
                builder, call, candidate, parameter, place, argument, operand
            )
    return layout.invoke(overload.function, overload.parameters, values, call.operator)


def _join(builder: Builder, items: list[ir.Value]) -> Any:
    if not items:
        return builder.constant([], ir.DataType.INT64)
    return op.Concat(*(op.Reshape(item, [-1]) for item in items), axis=0)


def _prepare(
    builder: Builder,
    call: Call,
    candidate: Candidate,
    parameter: Parameter,
    place: tuple[int, int],
    argument: Argument,
    operand: Any,
) -> Any:
    own = argument.dtype
    if own is None:
        if argument.kind is DTYPE:
            return dtypes.TO_ONNX.get(operand, operand)
        return str(operand) if argument.kind is SETTING else operand
    promoted = _promoted_dtype(call, *place)
    wanted = candidate.conversions.get(place, promoted)
    if wanted is None:
        return operand
    if argument.kind is not NUMBER:
        first = promoted or own
        operand = convert(builder, operand, own, first, repair=False)
        is_repair = any(cast.target is wanted and not cast.promotion for cast in candidate.casts)
        return convert(builder, operand, first, wanted, is_repair)
    if parameter.form is ATTRIBUTE:
        return operand
    if wanted.is_complex:
        operand = [complex(operand).real, complex(operand).imag]
    is_weak = place[0] == call.promotion.weak
    if promoted is not None and not is_weak:
        operand = builder.constant(operand, dtypes.stored(promoted)).array
    return builder.constant(operand, dtypes.stored(wanted), is_weak)
