"""How the lengths of a decoder's arguments hang together: the past, the new tokens and the mask."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.export import Dim

from dispatch._torch import internals
from dispatch.capture.cache_layers import LENGTH


def _past_length(cache: dict[str, Tensor]) -> Any:
    return next((item.shape[LENGTH] for item in cache.values() if item.ndim > LENGTH), 0)


class Mask(NamedTuple):
    """The names of an attention mask, and of the cache and the new tokens that it covers."""

    name: str
    past: str
    tokens: str

    @classmethod
    def among(cls, arguments: dict[str, Any], past: str) -> "Mask | None":
        """Find the mask of an example, if it has one that is as long as both together."""
        names = [
            name
            for name, item in arguments.items()
            if isinstance(item, Tensor) and item.ndim > 1 and "encoder" not in name
        ]
        names = [name for name in names if name.startswith("decoder_")] or names
        masks = [name for name in names if "mask" in name]
        others = [name for name in names if name not in masks]
        found = cls(masks[0], past, others[0]) if masks and others else None
        return found if found and found._is_whole(arguments) else None

    def assume_whole(self, arguments: dict[str, Any]) -> None:
        """Assume that the mask covers past and new tokens, since transformers branches on it."""
        message = f"{self.name} must be as long as the past and {self.tokens} together"
        internals.assume(self._is_whole(arguments), lambda: message)

    def _is_whole(self, arguments: dict[str, Any]) -> Any:
        total = _past_length(arguments[self.past]) + arguments[self.tokens].shape[1]
        return arguments[self.name].shape[-1] == total


def with_two_tokens(arguments: dict[str, Any], past: str, shapes: Any) -> list[Any]:
    """Repeat the token of an example that has only one, if that length is dynamic.

    Attention has a shortcut for a single token, and capture would keep it for every length.
    """
    values = list(arguments.values())
    given = shapes.values() if isinstance(shapes, dict) else shapes
    pairs = zip(values, given, strict=False) if isinstance(given, Iterable) else ()
    lengths = {
        position: (dim, value.shape[dim])
        for position, (value, axes) in enumerate(pairs)
        if isinstance(value, Tensor) and (dim := _length_axis(value, axes)) is not None
    }
    if all(size != 1 for _, size in lengths.values()):
        return values
    growing = {1, _past_length(arguments[past]) + 1}
    for position, (dim, size) in lengths.items():
        if size in growing:
            values[position] = torch.cat(
                [values[position], values[position].narrow(dim, -1, 1)], dim
            )
    return values


def _length_axis(tensor: Tensor, axes: Any) -> int | None:
    """Return the axis after the batch, or a vector's only one, if it is dynamic."""
    axes = dict(enumerate(axes)) if isinstance(axes, tuple | list) else axes or {}
    dim = min(tensor.ndim - 1, 1)
    return None if axes.get(dim) in (None, Dim.STATIC) else dim
