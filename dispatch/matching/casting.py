"""Chooses, among the dtypes that a parameter allows, the one that loses least information."""

import functools
from collections.abc import Sequence

import torch

from dispatch import dtypes
from dispatch.matching.arguments import NUMBER, Argument

_BY_WIDTH = sorted(dtypes.TO_ONNX, key=lambda dtype: (dtypes.category(dtype), dtype.itemsize))
_OWN_DTYPES = (torch.bool, torch.int64, torch.float32, torch.complex64)


def holds_all(dtype: torch.dtype, scalars: Sequence[Argument]) -> bool:
    """Say whether weakly typed numbers and symbols can take this dtype."""
    for kind, own, value in scalars:
        assert own is not None
        if dtypes.category(dtype) < dtypes.category(own):
            return False
        if kind is NUMBER and not (dtype is own or dtypes.holds(dtype, value)):
            return False
    return True


def for_scalars(
    allowed: frozenset[torch.dtype], scalars: Sequence[Argument]
) -> tuple[torch.dtype, int] | None:
    """Return the dtype for numbers that no tensor binds, and its distance from their own."""
    category = max(dtypes.category(scalar.dtype) for scalar in scalars if scalar.dtype)
    own = _OWN_DTYPES[category]
    if own in allowed and holds_all(own, scalars):
        return own, 0
    choices = [dtype for dtype in _BY_WIDTH if dtype in allowed and holds_all(dtype, scalars)]
    if not choices:
        return None
    best = min(choices, key=lambda dtype: (dtypes.category(dtype), -dtype.itemsize))
    return best, 1 + dtypes.category(best) - category


@functools.lru_cache(maxsize=4096)
def choices(source: torch.dtype, allowed: frozenset[torch.dtype]) -> list[tuple[torch.dtype, bool]]:
    """Return (dtype, lossy) for each cast worth making, the best first."""
    if source not in dtypes.TO_ONNX and source not in dtypes.REAL_PART:
        return []
    category = dtypes.category(source)
    # A cast to a lower category, as from a float to an integer, would change the computation.
    usable = [
        dtype
        for dtype in _BY_WIDTH
        if dtype in allowed
        and dtypes.category(dtype) >= category
        and dtype.is_complex == source.is_complex
    ]
    safe = [dtype for dtype in usable if dtypes.contains(dtype, source)]
    if source in dtypes.EXACT:
        # The operator may sum its input: 256 bools overflow a byte, and half floats drop digits.
        wide = [dtype for dtype in safe if dtype.itemsize >= 4]
        if source is torch.bool:
            safe = wide
        else:
            safe = [dtype for dtype in safe if dtype in dtypes.INTEGERS or dtype in wide]
    lossy = sorted(
        (dtype for dtype in usable if dtype not in safe),
        key=lambda dtype: (-dtype.itemsize, dtypes.category(dtype)),
    )
    return [(dtype, False) for dtype in safe] + [(dtype, True) for dtype in lossy]
