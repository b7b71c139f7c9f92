"""Patterns for elementwise arithmetic that other operators can express."""

import functools
from typing import Any

import onnx_ir as ir

from dispatch.graph.typed_nodes import TypedNode
from dispatch.graph.values import op
from dispatch.legalising.pattern import pattern
from dispatch.legalising.patterns.vocabulary import is_float, numbers_of, require_full_precision


@pattern("Neg")
def negation_by_product(x: Any) -> Any:
    """Multiply by -1, since 0 - x would lose the sign of a zero."""
    return op.Mul(x, -1)


@pattern("Reciprocal")
def reciprocal_by_division(x: Any) -> Any:
    """The operator is defined as this division."""
    return op.Div(1, x)


@pattern("Sub")
def difference_by_sum(left: Any, right: Any) -> Any:
    """For an unsigned type, -1 wraps to the factor that negates."""
    return left + right * -1


@pattern("Add")
def sum_by_difference(left: Any, right: Any) -> Any:
    """For an unsigned type, -1 wraps to the factor that negates."""
    return left - right * -1


@pattern(["Sum", "Mean"])
def sum_in_pairs(*terms: Any, node: TypedNode) -> Any:
    """Some runtimes have no operator with a varying number of inputs."""
    if len(terms) > 2 and is_float(terms[0]):
        require_full_precision(terms[0])
    total = functools.reduce(op.Add, terms)
    return total / len(terms) if node.op_type == "Mean" else total


@pattern("Abs")
def magnitude_by_sign(x: Any) -> Any:
    """0 - x is 0.0 for both zeros, where -x would be -0.0 for one."""
    return op.Where(x > 0, x, 0 - x) if x.dtype.is_signed() else x


@pattern("Sign")
def sign_by_comparisons(x: Any) -> Any:
    """A NaN stays one, as it does in ONNX's reference."""
    sign = op.CastLike(x > 0, x) - op.CastLike(x < 0, x)
    return op.Where(op.IsNaN(x), x, sign) if is_float(x) else sign


@pattern(["Max", "Min"])
def extreme_by_choice(*operands: Any, node: TypedNode) -> Any:
    """Opset 12 brought integers. A NaN on either side wins."""
    beats = op.Greater if node.op_type == "Max" else op.Less
    best, *others = operands
    for other in others:
        is_better = beats(other, best)
        best = op.Where(is_better | op.IsNaN(other) if is_float(other) else is_better, other, best)
    return best


@pattern("Ceil")
def ceiling_by_floor(x: Any) -> Any:
    """The two mirror each other."""
    return -op.Floor(-x)


@pattern("Floor")
def floor_by_ceiling(x: Any) -> Any:
    """The two mirror each other."""
    return -op.Ceil(-x)


@pattern("Round")
def rounding_by_floor(x: Any) -> Any:
    """Halves go to the even neighbour. Floor(x + 0.5) would round twice."""
    magnitude = op.Abs(x)
    below = op.Floor(magnitude)
    fraction = magnitude - below
    is_odd = below > op.Floor(below * 0.5) * 2
    goes_up = (fraction > 0.5) | (op.Equal(fraction, 0.5) & is_odd)
    # Only a division tells -0.0 from 0.0.
    sign = 1 - 2 * op.CastLike((x < 0) | (1 / x < 0), x)
    return (below + op.CastLike(goes_up, x)) * sign


@pattern("Mod")
def remainder_by_division(left: Any, right: Any, *, fmod: int) -> Any:
    """For floats, the rounding of the quotient would show."""
    if is_float(left):
        raise NotImplementedError("it is exact only for integers")
    if not left.dtype.is_signed():
        return left - left / right * right
    # The least integer over -1 overflows, and 1 leaves the same remainder.
    right = right + 2 * op.CastLike(op.Equal(right, -1), right)
    rest = left - left / right * right
    if fmod:
        return rest
    has_other_sign = ((rest < 0) & (right > 0)) | ((rest > 0) & (right < 0))
    return rest + right * op.CastLike(has_other_sign, right)


@pattern("Pow")
def small_power_by_products(base: Any, exponent: Any) -> Any:
    """Eager multiplies for these exponents too."""
    powers = numbers_of(exponent)
    if powers not in ([1], [2], [3]) or len(exponent.shape) > len(base.shape or ()):
        raise NotImplementedError("the exponent is not one small whole number")
    return functools.reduce(op.Mul, [base] * int(powers[0]))


@pattern("Tan")
def tangent_by_quotient(x: Any) -> Any:
    """The function is defined as this quotient."""
    require_full_precision(x)
    return op.Sin(x) / op.Cos(x)


@pattern("Cast")
def cast_to_half_through_float32(x: Any, *, to: int) -> Any:
    """PyTorch takes this way too."""
    if to not in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16) or x.dtype is ir.DataType.FLOAT:
        raise NotImplementedError("it is for a cast from another type to a half float")
    return op.Cast(op.Cast(x, to=ir.DataType.FLOAT), to=to)


@pattern("CastLike")
def cast_to_named_type(x: Any, like: Any) -> Any:
    """Opset 15 brought the operator."""
    if like.dtype is None:
        raise NotImplementedError("the dtype is not known")
    return op.Cast(x, to=like.dtype)


@pattern("Dropout")
def dropout_outside_training(
    x: Any, ratio: Any = None, training_mode: Any = None, *, seed: Any = None, node: TypedNode
) -> Any:
    """Opset 12 brought the inputs. Nothing is dropped outside training."""
    if any(numbers_of(training_mode)) and numbers_of(ratio) != [0]:
        raise NotImplementedError("it drops elements")
    return [x, op.Expand(True, op.Shape(x))][: len(node.outputs)]
