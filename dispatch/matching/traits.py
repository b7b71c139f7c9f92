"""Traits: what an operator's dtypes, operands and results allow, however it is translated.

They come from torch's tags and schemas. The tables hold only what those do not tell.
"""

import enum
import functools
from typing import Any, NamedTuple

import torch

from dispatch._torch.internals import real_tensors, schema_of_operator
from dispatch.matching.arguments import STRING, Argument
from dispatch.matching.operators import Operator, Slot


class Promotes(enum.Enum):
    """How eager finds the dtype that an operator's operands are cast to."""

    TO_COMMON = "the common dtype"
    TO_FLOAT = "the common dtype, with integers becoming the default float"
    AS_DIVISION = "to a float without a rounding mode, and to the common dtype with one"
    TO_REQUESTED = "the dtype argument, if there is one"
    AS_SUM = "the dtype argument, or else int64 for integers"
    TO_FIRST = "the first operand's dtype"
    AS_INDICES = "index lists become int64, or bool where they are masks"


class Traits(NamedTuple):
    """The traits of one operator.

    Attributes:
        promotes: How its operands are promoted, if they are.
        operands: The positions of the arguments that are promoted.
        deciding_option: The position of the `dtype` or `rounding_mode` that has a say in that.
        keeps_scalar_unrounded: Whether a number beside a half tensor stays a float32, so that
            `half * 1e-8` is not 0.
        may_widen: Whether computing it in a wider dtype keeps its answer.
        may_alias: Whether its result can share storage with an argument, or it can write to one.
        is_random: Whether it can draw random numbers; see `draws`.
        is_uninitialised: Whether its result has no defined values.
        result_dtype_option: For a factory, the position of the dtype that eager infers if omitted.
        ignored: Arguments that say where or how a result is stored, never what it is.
    """

    promotes: Promotes | None
    operands: tuple[int, ...]
    deciding_option: int | None
    keeps_scalar_unrounded: bool
    may_widen: bool
    may_alias: bool
    is_random: bool
    is_uninitialised: bool
    result_dtype_option: int | None
    ignored: frozenset[str]


def _families(names: str) -> frozenset[str]:
    return frozenset(name if "::" in name else f"aten::{name}" for name in names.split())


_BINARY = "self other a b"
# (how, the operands' names, the operators). Operators with the pointwise tag need no entry.
_PROMOTION_TABLE = [
    (
        Promotes.TO_COMMON,
        _BINARY,
        """subtract multiply floor_divide less less_equal greater greater_equal where isclose
        allclose equal rsub __lshift__ __rshift__
        _operator::add _operator::sub _operator::mul _operator::floordiv _operator::mod
        _operator::pow _operator::eq _operator::ne _operator::lt _operator::le _operator::gt
        _operator::ge _operator::lshift _operator::rshift
        torch::sym_max torch::sym_min prims::add prims::sub prims::mul prims::div
        prims::pow prims::remainder prims::fmod prims::eq prims::ne prims::lt prims::le prims::gt
        prims::ge prims::where""",
    ),
    (Promotes.TO_COMMON, "self vec1 vec2", "addr"),
    (Promotes.TO_COMMON, "self target", "mse_loss"),
    (Promotes.TO_COMMON, "self sorted_sequence boundaries", "searchsorted bucketize"),
    (Promotes.TO_COMMON, "tensors", "cat concat concatenate stack"),
    (
        Promotes.TO_FLOAT,
        "self",
        "logsumexp special_erf special_erfc special_expm1 special_sinc",
    ),
    (Promotes.TO_FLOAT, _BINARY, "true_divide _operator::truediv"),
    (Promotes.TO_FLOAT, "self tensor1 tensor2", "addcdiv"),
    (Promotes.AS_DIVISION, _BINARY, "div divide"),
    (
        Promotes.TO_REQUESTED,
        "self",
        "softmax log_softmax special_softmax special_log_softmax mean linalg_vector_norm",
    ),
    (Promotes.AS_SUM, "self", "sum prod cumsum cumprod"),
    (Promotes.TO_FIRST, "self value", "masked_fill fill"),
    (Promotes.TO_FIRST, "self src", "slice_scatter select_scatter diagonal_scatter"),
    (Promotes.AS_INDICES, "indices", "index _unsafe_index index_put _unsafe_index_put"),
    # Pointwise, but with operands that keep their own dtypes.
    (None, "", "ldexp float_power"),
]
_PROMOTIONS = {
    family: (promotes, frozenset(operands.split()))
    for promotes, operands, names in _PROMOTION_TABLE
    for family in _families(names)
}
# A pointwise operator's other numbers, such as `alpha`, are options and not operands.
_NUMBER_OPERANDS = frozenset({"self", "other", "exponent", "min", "max", "weight", "x", "n"})

_KEEP_SCALAR_UNROUNDED = _families("mul multiply div divide true_divide floor_divide")
_WIDTH_SENSITIVE = _families(
    """bitwise_not bitwise_left_shift bitwise_right_shift __lshift__ __rshift__ nextafter
    nan_to_num view.dtype view_copy.dtype"""
)
_UNINITIALISED = _families(
    "empty empty_like empty_permuted empty_strided new_empty new_empty_strided"
)
# Attention, dropout and recurrent layers carry the random tag even when these turn it off.
_RANDOMNESS_SWITCHES = frozenset({"dropout_p", "dropout", "train", "training"})

_SETTING_NAMES = frozenset(
    """device layout pin_memory memory_format requires_grad non_blocking implicit cudnn_enable
    cudnn_enabled sparse_grad""".split()
)
_SETTING_TYPES = ("Device", "Layout", "MemoryFormat")


@functools.lru_cache(maxsize=8192)
def of(operator: Operator) -> Traits:
    """Return an operator's traits."""
    names = [slot.name for slot in operator.slots or ()]
    promotes, operands = _promotion(operator)
    option = "rounding_mode" if promotes is Promotes.AS_DIVISION else "dtype"
    is_factory = operator.is_from_torch and "pin_memory" in names and "dtype" in names
    return Traits(
        promotes=promotes,
        operands=operands,
        deciding_option=names.index(option) if option in names else None,
        keeps_scalar_unrounded=operator.family in _KEEP_SCALAR_UNROUNDED,
        may_widen=_WIDTH_SENSITIVE.isdisjoint([operator.name, operator.family]),
        may_alias=_may_alias(operator),
        is_random=torch.Tag.nondeterministic_seeded in getattr(operator.overload, "tags", ()),
        is_uninitialised=operator.family in _UNINITIALISED,
        result_dtype_option=names.index("dtype") if is_factory else None,
        ignored=frozenset(
            slot.name for slot in operator.slots or () if _is_setting(operator, slot)
        ),
    )


def ignores(operator: Operator, name: str, argument: Argument) -> bool:
    """Say whether an overload may leave this argument out, whatever its value."""
    if operator.slots is not None:
        return name in of(operator).ignored
    # With no schema the value has to tell, and of torch's settings only a device is ever text.
    return name in _SETTING_NAMES and (argument.kind is not STRING or name == "device")


def draws(operator: Operator, arguments: list[Any]) -> bool:
    """Say whether a call, with its arguments in the schema's order, draws random numbers."""
    if not of(operator).is_random:
        return False
    pairs = zip(operator.slots or (), arguments, strict=False)
    switches = [value for slot, value in pairs if slot.name in _RANDOMNESS_SWITCHES]
    return all(value is None or value for value in switches)


def updates_statistics(operator: Operator, arguments: list[Any]) -> bool:
    """Say whether a normalisation writes to its running mean, which its schema may not show."""
    return _follows_the_batch(operator, arguments) and not operator.name.endswith("_functional")


def _follows_the_batch(operator: Operator, arguments: list[Any]) -> bool:
    given = dict(zip((slot.name for slot in operator.slots or ()), arguments, strict=False))
    is_training = given.get("training") or given.get("use_input_stats")
    return operator.is_from_torch and bool(is_training) and given.get("running_mean") is not None


def training_effect(operator: Operator, arguments: list[Any]) -> str | None:
    """Say what a call does that its layer would not do in evaluation mode."""
    if _follows_the_batch(operator, arguments):
        return "normalises by the batch, and not by its running statistics"
    given = dict(zip((slot.name for slot in operator.slots or ()), arguments, strict=False))
    has_switch = not given.keys().isdisjoint(_RANDOMNESS_SWITCHES)
    if has_switch and given.get("p", True) and draws(operator, arguments):
        return "draws random numbers"
    return None


def _may_alias(operator: Operator) -> bool:
    if operator.slots is None:
        return False
    # The schema of this one hides that it updates the running statistics.
    if operator.name == "aten::native_batch_norm":
        return True
    arguments = schema_of_operator(operator.overload).arguments
    is_tagged = torch.Tag.maybe_aliasing_or_mutating in operator.overload.tags
    return is_tagged or any(argument.alias_info for argument in arguments)


def _is_setting(operator: Operator, slot: Slot) -> bool:
    if any(kind in slot.type for kind in _SETTING_TYPES):
        return True
    # In a user's own operator, a name such as `layout` may mean anything.
    return operator.is_from_torch and slot.name in _SETTING_NAMES


def _promotion(operator: Operator) -> tuple[Promotes | None, tuple[int, ...]]:
    slots = operator.slots
    if operator.family in _PROMOTIONS:
        promotes, names = _PROMOTIONS[operator.family]
        if slots is None:
            return promotes, (0, 1)
        return promotes, tuple(place for place, slot in enumerate(slots) if slot.name in names)
    if slots is None or not _is_pointwise(operator):
        return None, ()
    operands = tuple(place for place, slot in enumerate(slots) if _is_operand(slot))
    if _turns_integers_into_floats(operator):
        return Promotes.TO_FLOAT, operands
    return (Promotes.TO_COMMON, operands) if len(operands) > 1 else (None, ())


def _is_pointwise(operator: Operator) -> bool:
    """torch tags only some overloads of a family, such as `add.Tensor` and not `add.Scalar`."""
    if not operator.is_from_torch or operator.family.endswith(("_", "_backward")):
        return False
    if any(slot.name == "dim" for slot in operator.slots or ()):
        return False
    packet = operator.overload.overloadpacket
    return any(torch.Tag.pointwise in getattr(packet, name).tags for name in packet.overloads())


def _is_operand(slot: Slot) -> bool:
    if slot.keyword_only:
        return False
    return "Tensor" in slot.type or ("number" in slot.type and slot.name in _NUMBER_OPERANDS)


def _turns_integers_into_floats(operator: Operator) -> bool:
    """Ask eager, since no tag tells."""
    with real_tensors():
        one = torch.ones(1, dtype=torch.int64, device="cpu")
        required = [slot for slot in operator.slots or () if slot.required]
        try:
            result = operator.overload(*(one if "Tensor" in slot.type else 1 for slot in required))
        except (RuntimeError, TypeError):
            return False
    return isinstance(result, torch.Tensor) and result.is_floating_point()
