"""Tells rounding from a fault, by measuring how far rounding moves eager's own answer."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from dispatch._torch.internals import pytree
from dispatch.capture import comparison
from dispatch.capture.comparison import Difference
from dispatch.legalising.objections import Grade
from dispatch.options import Options

Results = list[torch.Tensor]

_SHAKEN_RUNS = 4
_WIDER = dict.fromkeys([torch.float16, torch.bfloat16, torch.float32], torch.float64)
_WIDER[torch.complex64] = torch.complex128
# One result holds many roundings, unless it is a half float, which is summed in float32.
_SHAKES = {torch.float16: 1, torch.bfloat16: 1, torch.float32: 4, torch.float64: 4}


class Rounding:
    """How one run rounds otherwise than eager: as float64, or by random shakes."""

    def __init__(self, is_wider: bool = False, seed: int | None = None) -> None:
        self._is_wider = is_wider
        self._generator = None if seed is None else torch.Generator().manual_seed(seed)

    def call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Call an operator. Widening its arguments only now keeps no copy of the weights."""
        if self._is_wider:
            with contextlib.suppress(Exception):
                wide_args, wide_kwargs = pytree.tree_map(_widened, (args, kwargs))
                return function(*wide_args, **wide_kwargs)
        return function(*args, **kwargs)

    def shaken(self, value: Any) -> Any:
        """Move each float by about as much as computing it could have."""
        if self._generator is None:
            return value
        return pytree.tree_map_only(torch.Tensor, self._shaken, value)

    def _shaken(self, x: torch.Tensor) -> torch.Tensor:
        if x.dtype.to_real() not in _SHAKES:
            return x
        limits = torch.finfo(x.dtype)
        step = _SHAKES[x.dtype.to_real()] * limits.eps
        noise = torch.empty(x.shape).uniform_(-step, step, generator=self._generator)
        # A mask's fill value is never rounded, and must not overflow. The layout stays.
        moved = torch.where(x.abs() < limits.max / 4, x + x * noise.to(x.device), x)
        return torch.empty_like(x).copy_(moved)


def difference(
    actual: Sequence[torch.Tensor],
    expected: Sequence[torch.Tensor],
    run: Callable[[Rounding | None], Results] | None,
    options: Options,
    measured: dict[int, float] | None = None,
) -> Difference | None:
    """Return the first difference that rounding does not explain.

    Args:
        run: Computes `expected` again in torch, with eager's rounding or with another. It is
            called only as often as is needed.
        measured: The relative error that rounding has caused in each result on other inputs. It
            gains what is measured here.
    """
    tolerance = options.tolerance
    if tolerance is None and options.allowed is Grade.LOSSY:
        # float64 may have gone through float32.
        actual, expected = _as_float32(actual, expected), _as_float32(expected, actual)
    found = comparison.difference(actual, expected, tolerance)
    if not (found and found.text.startswith("value") and tolerance is None and run is not None):
        return found
    measured = {} if measured is None else measured
    for noise in itertools.chain(
        [_earlier_noise(expected, measured)] if measured else [], _noise(run)
    ):
        if not (found := comparison.difference(actual, expected, None, noise)):
            for position, (values, moved) in enumerate(zip(expected, noise, strict=True)):
                if moved is not None and values.is_floating_point() and values.numel():
                    shared = comparison.shared_noise(values, moved)
                    measured[position] = max(shared, measured.get(position, 0.0))
            break
    return found


def _earlier_noise(expected: Sequence[torch.Tensor], measured: dict[int, float]) -> list[Any]:
    return [
        measured[position] * comparison.magnitudes(values) if position in measured else None
        for position, values in enumerate(expected)
    ]


def _noise(run: Callable[[Rounding | None], Results]) -> Iterator[list[torch.Tensor]]:
    """Yield, after each further run, how far each element has moved at most."""
    try:
        plain = run(None)
    except Exception:
        return
    noise = [comparison.distance(item, item) for item in plain]
    others = [Rounding(is_wider=True), *(Rounding(seed=seed) for seed in range(_SHAKEN_RUNS))]
    for rounding in others:
        try:
            results = run(rounding)
        except Exception:
            continue
        for position, (first, second) in enumerate(zip(plain, results, strict=True)):
            if first.shape == second.shape:
                moved = comparison.distance(first, second).to(noise[position].dtype)
                noise[position] = torch.maximum(noise[position], moved)
        yield noise


def _widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(_WIDER.get(value.dtype, value.dtype))
    return _WIDER.get(value, value) if isinstance(value, torch.dtype) else value


def _as_float32(results: Sequence[torch.Tensor], others: Sequence[torch.Tensor]) -> Results:
    are_alike = [item.dtype for item in results] == [item.dtype for item in others]
    return [item.float() if are_alike and item.dtype is torch.float64 else item for item in results]
