"""Makes up a valid call of an operator from its schema, by trying guesses in eager PyTorch."""

import itertools
import warnings
from typing import Any, NamedTuple

import torch

from dispatch._torch.internals import pytree
from dispatch.coverage.literals import TensorSpec
from dispatch.matching.operators import Operator, Slot

_INDICES = frozenset({"index", "indices", "offsets", "repeats"})
_MASKS = frozenset({"mask", "condition"})
_PER_CHANNEL = frozenset({"bias", "running_mean", "running_var", "vec", "boundaries"})
_SHAPES = frozenset({"size", "shape", "normalized_shape", "repeats"})
_NAMED = {
    "equation": "ij,jk->ik",
    "rounding_mode": "floor",
    "reduce": "sum",
    "quant_min": 0,
    "quant_max": 255,
    "low": 0,
    "sizes": [2, 1],
}


class Guess(NamedTuple):
    """The choices from which every argument follows.

    Attributes:
        vectors: Whether indices and weights have one dimension, and not `rank`.
        length: How many items a list of sizes has.
    """

    rank: int
    vectors: bool
    length: int


_GUESSES = [
    Guess(*choice)
    for choice in itertools.product((2, 4, 3, 1, 5, 0), (False, True), (1, 2, 3, 4, 6))
]


def is_private(operator: Operator) -> bool:
    """Say whether only torch calls the operator, with arguments that it has already checked."""
    return "::_" in operator.name or operator.name.startswith("prims::")


def find(operator: Operator) -> Guess | None:
    """Return a guess that eager accepts in some common dtype."""
    for dtype, guess in itertools.product((torch.float32, torch.int64), _GUESSES):
        if call_of(operator, guess, dtype) is not None:
            return guess
    return None


def call_of(operator: Operator, guess: Guess, dtype: torch.dtype) -> tuple[Any, Any] | None:
    """Return (args, kwargs) with `TensorSpec`s, or None if eager refuses them."""
    values = [_argument(operator, slot, guess, dtype) for slot in operator.slots or ()]
    # Kernels trust their arguments more than meta functions do, and private ones check nothing.
    devices = ["meta"] if is_private(operator) else ["meta", "cpu"]
    for device in devices:
        try:
            with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
                args, kwargs = operator.split(_tensors(values, device), ())
                operator.overload(*args, **kwargs)
        except Exception as error:
            # A result whose size depends on the data cannot be computed on the meta device.
            if device == devices[-1] or not isinstance(error, NotImplementedError):
                return None
    return operator.split(values, ())


def _tensors(values: list[Any], device: str) -> Any:
    return pytree.tree_map_only(
        TensorSpec, lambda spec: torch.ones(spec.shape, dtype=spec.dtype, device=device), values
    )


def _argument(operator: Operator, slot: Slot, guess: Guess, dtype: torch.dtype) -> Any:
    name, kind, shape = slot.name, slot.type, (2,) * guess.rank
    has_tensor = any("Tensor" in other.type for other in operator.slots or ())
    if "ScalarType" in kind and (slot.required or not has_tensor):
        return dtype
    if name in _NAMED:
        return _NAMED[name]
    if not slot.required and name not in ("min", "max"):
        return slot.default
    if "Tensor" in kind:
        is_class = name == "target" and operator.family in (
            "aten::nll_loss",
            "aten::nll_loss_forward",
        )
        if name in _PER_CHANNEL or (guess.vectors and (name in {*_INDICES, "weight"} or is_class)):
            shape = (2,)
        dtype = (
            torch.int64 if name in _INDICES or is_class else torch.bool if name in _MASKS else dtype
        )
        tensor = TensorSpec(shape, dtype)
        return [tensor] * (1 if name in _INDICES else 2) if "List" in kind else tensor
    if "List" in kind:
        if "float" in kind:
            return None
        if name in ("dim", "dims", "dimensions"):
            return list(range(min(guess.length, guess.rank)))
        if name in _SHAPES and not guess.vectors:
            return list(shape)
        return [0 if "pad" in name else 1] * guess.length
    if name.startswith("dim") or name in ("axis", "start"):
        return int(name == "dim1")
    scalars = {"bool": False, "float": 0.5, "str": "sum", "int": 1, "number": 1}
    return next((value for word, value in scalars.items() if word in kind.lower()), None)
