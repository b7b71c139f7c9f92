"""Calls for which eager is less exact than any translation, so that the two can differ visibly."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import torch

from dispatch import dtypes
from dispatch.lowering.bound_calls import BoundCall

_BICUBIC = 2
_REFLECTION = 2
_ROUNDS_EACH_TERM = "eager may round each term to the half float, and the model rounds only the sum"


class _Caveat(NamedTuple):
    families: str
    dtypes: Collection[torch.dtype]
    text: str
    when: Callable[[dict[str, Any]], object] = lambda arguments: True


_CAVEATS = [
    _Caveat(
        "convolution conv_transpose1d conv_transpose2d conv_transpose3d",
        dtypes.HALVES,
        _ROUNDS_EACH_TERM,
        lambda arguments: arguments.get("transposed", True),
    ),
    _Caveat(
        "grid_sampler grid_sampler_2d",
        dtypes.HALVES,
        _ROUNDS_EACH_TERM,
        lambda arguments: (
            arguments["interpolation_mode"] == _BICUBIC or arguments["padding_mode"] == _REFLECTION
        ),
    ),
    _Caveat(
        "index_put _unsafe_index_put put",
        dtypes.HALVES,
        _ROUNDS_EACH_TERM,
        lambda arguments: arguments["accumulate"],
    ),
    _Caveat("_unsafe_masked_index_put_accumulate", dtypes.HALVES, _ROUNDS_EACH_TERM),
    _Caveat(
        "special_airy_ai special_bessel_j0 special_bessel_j1 special_bessel_y0 special_bessel_y1",
        [torch.float64],
        "eager can be wrong from the sixth digit, and the model is not",
    ),
]
_BY_FAMILY = {f"aten::{name}": item for item in _CAVEATS for name in item.families.split()}


def of(bound: BoundCall) -> tuple[str, ...]:
    """Say how the model can differ from eager in this call."""
    caveat = _BY_FAMILY.get(bound.operator.family)
    if caveat is None or getattr(bound.expected, "dtype", None) not in caveat.dtypes:
        return ()
    names = [slot.name for slot in bound.operator.slots or ()]
    return (caveat.text,) if caveat.when(dict(zip(names, bound.examples, strict=True))) else ()
