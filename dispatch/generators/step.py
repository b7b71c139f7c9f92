"""Captures one decoding step of a language model."""

import copy
import dataclasses
from typing import Any

import sympy
import torch
from torch import Tensor

from dispatch.capture import cache_layers, caches
from dispatch.capture.source import Source
from dispatch.diagnostics.record import describe_exception
from dispatch.generators import language_model
from dispatch.generators.language_model import takes
from dispatch.lowering.stage import Plan
from dispatch.sizes.assumptions import Assumptions
from dispatch.sizes.axes import Declared
from dispatch.targets.generation import MASK, POSITIONS, TOKENS, MisfitError

_PAST = "past_key_values"
# The example's numbers of tokens. Capture would treat 0 or 1 as special, and have to start again.
_SEEN, _NEW = 4, 3
_PAST_AXES = {0: "batch", 2: "past_length"}
_AXES = {
    TOKENS: {0: "batch", 1: "length"},
    MASK: {0: "batch", 1: "total_length"},
    POSITIONS: {0: "batch", 1: "length"},
}


def with_cache(model: torch.nn.Module, keyword: str) -> Source:
    """Return a step that takes the model's own keys and values, or raise a MisfitError."""
    cache = language_model.transformers().DynamicCache()
    try:
        with torch.no_grad():
            model(torch.ones(2, _SEEN, dtype=torch.long), use_cache=True, **{keyword: cache})
    except Exception as error:
        raise MisfitError(f"with a DynamicCache it raises {describe_exception(error)}") from error
    if cache_layers.is_unused(cache):
        raise MisfitError("it leaves a cache of keys and values empty")

    def forward(**inputs: Any) -> Any:
        inputs[keyword] = cache = inputs.pop(_PAST)
        result = model.forward(**inputs, use_cache=True)
        return {"logits": language_model.logits_in(result), _PAST: cache}

    return _source(model, forward, cache, _PAST_AXES, takes(model, POSITIONS))


def without_cache(model: torch.nn.Module) -> Source:
    """Return a step whose cache holds only the tokens, and which runs the model on all of them."""
    options = {"use_cache": False} if takes(model, "use_cache") else {}

    def forward(**inputs: Any) -> Any:
        new, mask = inputs[TOKENS], inputs[MASK]
        stored = new[:, None, :, None].float()
        cache = {
            name.replace(_PAST, "present"): torch.cat([past, stored], 2)
            for name, past in inputs[_PAST].items()
        }
        tokens = cache["present.0.key"][:, 0, :, 0].long()
        torch._check(mask.shape[1] == tokens.shape[1])
        given: dict[str, Tensor] = {MASK: mask, POSITIONS: (mask.cumsum(1) - 1).clamp(min=0)}
        given = {name: value for name, value in given.items() if takes(model, name)}
        logits = language_model.logits_in(model.forward(tokens, **given, **options))
        return {"logits": logits.narrow(1, -new.shape[1], new.shape[1]), **cache}

    past = {f"{_PAST}.0.{part}": torch.ones(2, 1, _SEEN, 1) for part in ("key", "value")}
    return _source(model, forward, past, dict.fromkeys(past, _PAST_AXES), has_positions=False)


def _source(
    model: torch.nn.Module, forward: Any, cache: Any, cache_axes: Any, has_positions: bool
) -> Source:
    inputs: dict[str, Any] = {
        TOKENS: torch.ones(2, _NEW, dtype=torch.long),
        MASK: torch.ones(2, _SEEN + _NEW, dtype=torch.long),
    }
    if has_positions:
        inputs[POSITIONS] = torch.arange(_SEEN, _SEEN + _NEW).repeat(2, 1)
    shapes = {name: _AXES[name] for name in inputs} | {_PAST: cache_axes}
    # A shallow copy shares the weights, under the same names.
    twin = copy.copy(model)
    twin.forward = forward
    forward.__signature__ = caches.signature_of([*inputs, _PAST])
    return Source.of(twin, (), inputs | {_PAST: cache}, shapes)


def with_needed_guards(plan: Plan) -> Plan:
    """Drop the conditions that a runtime always meets, and state the others without the cache.

    The runtime makes all the inputs itself. Guards would cost time with every token, and a cache
    that is updated in place is longer than the past.
    """
    axes = {(axis.name, axis.index): axis for axis in plan.sizes.axes if axis.symbol is not None}
    kept = [axes.get(place) for place in ((TOKENS, 0), (TOKENS, 1), (MASK, 1))]
    if None in kept:
        return plan
    own = [
        dataclasses.replace(axis, size=axis.symbol, declared=Declared(str(axis)))
        for axis in kept
        if axis is not None
    ]
    batch, length, total = (axis.size for axis in own)
    by_axis = [batch, length, total - length]
    sizes = {axis.symbol: by_axis[axis.index or 0] for axis in axes.values()} | {total: total}
    # Whole numbers from 1 and from 0 up, for sympy to decide with.
    some, new = sympy.symbols("some new", integer=True, positive=True)
    fed = {
        batch: some,
        length: new,
        total: new + sympy.Symbol("old", integer=True, nonnegative=True),
    }
    harms = []
    for condition, witness in plan.sizes.harms:
        claim = condition.expression.xreplace(sizes)
        if claim.xreplace(fed).simplify() is not sympy.true:
            pairs = zip(own, kept, strict=True)
            at = witness and {axis: witness.get(old or axis, axis.example) for axis, old in pairs}
            harms.append(type(plan.sizes.harms[0])(condition._replace(expression=claim), at))
    return dataclasses.replace(plan, sizes=Assumptions(own, plan.sizes.fixed, harms))
