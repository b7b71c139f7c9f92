"""How an operator of the fuzzer is defined, with how much of its result PyTorch fixes."""

import dataclasses
import inspect
import math
from collections.abc import Callable

import torch
from torch.nn import functional

from conformance.fuzz import exemptions

# How a float result may differ between two right implementations.
EXACT = "not at all: it is moved, or rounded as IEEE 754 prescribes"
TIED = "in the sign of a zero, which ties with the other zero"
ROUNDED = "by a few roundings of operands and result"
SATURATING = "as ROUNDED, and by a few roundings of 1, since it is computed from terms of that size"
SUMMED = "as ROUNDED, in any order of its terms"


@dataclasses.dataclass(frozen=True)
class Operator:
    """`jumps`: it is discontinuous. `exemption`: the elements that have no fixed value."""

    function: Callable
    accuracy: str
    jumps: bool
    exemption: exemptions.Exemption | None
    arity: int
    parameters: tuple[str, ...]


OPERATORS = {}


def define(accuracy, jumps=False, exemption=None, **functions):
    for name, function in functions.items():
        names = list(inspect.signature(function).parameters)
        arity = sum(item in ("x", "y", "z") for item in names)
        own = exemption
        if accuracy == SUMMED:
            own = exemptions.sum_overflows(function, name.endswith("prod"))
        OPERATORS[name] = Operator(function, accuracy, jumps, own, arity, (*names[arity:],))


def _find(name):
    return getattr(torch, name, None) or getattr(functional, name)


def unary(names):
    return {name: (lambda f: lambda x: f(x))(_find(name)) for name in names.split()}


def binary(names):
    return {name: (lambda f: lambda x, y: f(x, y))(_find(name)) for name in names.split()}


def with_scalar(names):
    return {f"{name}_s": (lambda f: lambda x, s: f(x, s))(_find(name)) for name in names.split()}


def along(names):
    return {name: (lambda f: lambda x, dim: f(x, dim))(_find(name)) for name in names.split()}


def reducing(names):
    def wrap(f):
        return lambda x, dim, keep: f(x, dim=dim, keepdim=keep)

    return {name: wrap(_find(name)) for name in names.split()}


def weights(like, *shape):
    """Return a constant of small numbers in the dtype of `like`."""
    numbers = [(index * 7 % 11 - 5) / 4 for index in range(math.prod(shape))]
    numbers = numbers if like.is_floating_point() else [int(abs(item) * 4) for item in numbers]
    return torch.tensor(numbers, dtype=like.dtype).reshape(shape)


def changed(x, change):
    copy = x.clone()
    change(copy)
    return copy
