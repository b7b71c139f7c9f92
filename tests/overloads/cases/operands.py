"""Tensors that several families of cases share."""

import math

import torch

from tests.helpers import tensor

aten, prims = torch.ops.aten, torch.ops.prims
nan, inf = math.nan, math.inf

torch.manual_seed(0)
x, y, cube = tensor(), tensor(), tensor(torch.float32, 2, 3, 5, 7)
wide, unit = x.double(), x.double() / 10
whole, mask = tensor(torch.int64), tensor(torch.bool)
z = tensor(torch.complex64)
odd = torch.tensor([[1.0, nan, 3.0, -inf], [inf, 0.0, -0.0, 2.0], [-1.5, 4.0, 0.5, -2.0]])
big = torch.tensor([[2**53 + 1, 3, -7], [100000007, -(2**40) - 1, 5]])
rows = torch.tensor([2, 0, 2])
places = torch.tensor([[0, 1, 0], [1, 1, 2]])
single = torch.tensor(1.5)


def spoilt(*shape):
    """Return random numbers, some of which are NaN or infinite."""
    values, chance = torch.randn(shape), torch.rand(shape)
    for share, special in [(0.3, -inf), (0.03, inf), (0.02, nan)]:
        values[chance < share] = special
    return values


def operator(name):
    """Return the overload that a name such as `aten::add.Tensor` stands for."""
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


def call(name, *args, **kwargs):
    """Return the case that calls one operator, with each tensor in its arguments as an input."""
    leaves, structure = torch.utils._pytree.tree_flatten((args, kwargs))

    def function(*tensors):
        given = iter(tensors)
        filled = [next(given) if torch.is_tensor(leaf) else leaf for leaf in leaves]
        args, kwargs = torch.utils._pytree.tree_unflatten(filled, structure)
        return operator(name)(*args, **kwargs)

    return function, *filter(torch.is_tensor, leaves)


def calls(*listed):
    """Make cases from (names, *arguments). A last dict holds the keyword arguments."""
    cases = {}
    for names, *args in listed:
        kwargs = args.pop() if args and isinstance(args[-1], dict) else {}
        for name in names.split():
            name = name if "::" in name else f"aten::{name}"
            cases.setdefault(name, []).append(call(name, *args, **kwargs))
    return cases


def joined(*tables):
    """Merge tables of cases."""
    names = {name: None for table in tables for name in table}
    return {name: [case for table in tables for case in table.get(name, [])] for name in names}
