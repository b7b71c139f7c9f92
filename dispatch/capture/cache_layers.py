"""What we know of the key-value caches of transformers, which is never imported.

Caches and their layers are recognised by the names of their classes.
"""

import copy
from typing import Any

import torch
from torch import Tensor

from dispatch._torch import internals
from dispatch._torch.internals import pytree

BATCH, LENGTH = 0, 2
_FIELDS = {"keys": "key", "values": "value"}


def _base(item: Any, name: str) -> Any:
    """Return the class of transformers' with this name, if the item is an instance of it."""
    for kind in type(item).__mro__:
        if kind.__name__ == name and kind.__module__.startswith("transformers."):
            return kind
    return None


def is_cache(item: Any) -> bool:
    """Say whether something is a cache of any kind."""
    return _base(item, "Cache") is not None


def is_unused(item: Any) -> bool:
    """Say whether something is a new cache, which knows no shapes yet."""
    return is_cache(item) and not any(tensor.ndim > 1 for tensor in tensors(item, "").values())


def has_encoder(cache: Any) -> bool:
    """Say whether a cache also holds the keys and values of an encoder's states."""
    return _base(cache, "EncoderDecoderCache") is not None


def _parts(cache: Any) -> dict[str, Any]:
    """Return the caches that hold the layers, each by what it adds to a tensor's name."""
    if has_encoder(cache):
        return {".decoder": cache.self_attention_cache, ".encoder": cache.cross_attention_cache}
    return {"": cache}


def _holds_keys(layer: Any) -> bool:
    return isinstance(getattr(layer, "keys", None), Tensor)


def tensors(cache: Any, prefix: str) -> dict[str, Tensor]:
    """Return a cache's tensors by name, layer by layer."""
    found = []
    for infix, part in _parts(cache).items():
        for number, layer in enumerate(part.layers):
            public = {name: item for name, item in vars(layer).items() if name[0] != "_"}
            for path, leaf in pytree.tree_leaves_with_path(public):
                if isinstance(leaf, Tensor):
                    field = ".".join(_FIELDS.get(step, step) for step in steps_of(path))
                    found.append((number, f"{prefix}.{number}{infix}.{field}", leaf))
    return {name: leaf for _, name, leaf in sorted(found, key=lambda entry: entry[0])}


def steps_of(path: Any) -> list[str]:
    """Return the key, index or attribute of each step to a leaf of nested containers."""
    return [str(step).strip(".[]'") for step in path]


def _copied(cache: Any) -> Any:
    """Copy a cache as far as a model changes it: all but the tensors."""
    return copy.deepcopy(cache, {id(tensor): tensor for tensor in tensors(cache, "").values()})


def as_growing(cache: Any) -> Any:
    """Return a copy whose whole state is in its keys and values.

    A sliding window's layer forgets old positions and counts them in a Python int. In the copy it
    keeps them all. The model's mask hides those outside the window, so zeros can stand for them.
    """
    cache = _copied(cache)
    for part in _parts(cache).values():
        for number, layer in enumerate(part.layers):
            if type(layer).__name__ == "DynamicSlidingWindowLayer":
                part.layers[number] = growing = _base(layer, "DynamicLayer")()
                if _holds_keys(layer):
                    forgotten = (0, 0, layer.get_seq_length() - layer.keys.shape[LENGTH], 0)
                    pad = torch.nn.functional.pad
                    growing.update(pad(layer.keys, forgotten), pad(layer.values, forgotten))
    return cache


def emptied(cache: Any, new: Any) -> Any:
    """Return a copy that has seen no position, like `new`, and yet knows its other sizes."""
    cache = as_growing(cache)
    if has_encoder(cache):
        # Before the first step nobody has the encoder's keys, so every step must compute them.
        cache.cross_attention_cache, cache.is_updated = new.cross_attention_cache, new.is_updated
    own_part = next(iter(_parts(cache).values()))
    for layer in filter(_holds_keys, own_part.layers):
        layer.keys, layer.values = layer.keys[:, :, :0].clone(), layer.values[:, :, :0].clone()
    return cache


def rebuilt(template: Any, prefix: str, named: dict[str, Tensor]) -> Any:
    """Return a cache like the template, with other tensors in it."""
    with internals.real_tensors():
        cache = _copied(template)
    for infix, part in _parts(cache).items():
        for layer in part.layers:
            if vars(layer) and type(layer).__name__ != "DynamicLayer":
                raise NotImplementedError(f"a cache with a {type(layer).__name__} is an input")
        layers = [(number, item) for number, item in enumerate(part.layers) if _holds_keys(item)]
        for number, layer in layers:
            layer.keys, layer.values = (
                named[f"{prefix}.{number}{infix}.{field}"] for field in _FIELDS.values()
            )
            for tensor in (layer.keys, layer.values):
                for axis in (BATCH, LENGTH):
                    internals.assume(tensor.shape[axis] == layers[0][1].keys.shape[axis])
            # The layer's own method asks whether it is empty, and capture would keep the answer.
            layer.get_seq_length = lambda layer=layer: layer.keys.shape[LENGTH]
    return cache
