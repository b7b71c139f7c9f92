"""Compares a model's results with eager's, element by element. Nothing here comes from `dispatch`.

Dtypes and shapes must be equal, and so must integers, booleans, NaN and the infinities. A finite
float may differ by a tolerance that scales with the values. PyTorch's note "Numerical accuracy"
leaves rounding open: "PyTorch is not guaranteed to produce bitwise identical results for floating
point computations that are mathematically identical".
"""

import torch
from torch.utils import _pytree

# The error that any element may have, relative to its own size. For half floats, two roundings.
RELATIVE = {torch.float64: 1e-7, torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
# An element near 0 may be off by this share of the tolerance of the result's median element.
OF_TYPICAL = 0.1
# However badly conditioned an element is, its error stays below this share of the values' size.
LARGEST = {torch.float64: 1e-5, torch.float32: 1e-2, torch.float16: 1e-2, torch.bfloat16: 4e-2}
HALVES = (torch.float16, torch.bfloat16)
_WIDER = dict.fromkeys(HALVES, torch.float32) | {torch.float32: torch.float64}
_RERUNS = 8
# Inputs are moved by up to this many roundings, and a model may be this many times as far off.
_ROUNDINGS = _MARGIN = 4


def as_real(tensor):
    """Return the tensor that stands for this one in a model: dense, and real."""
    tensor = tensor if tensor.layout == torch.strided else tensor.to_dense()
    tensor = tensor.detach().resolve_conj().resolve_neg()
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def flatten(result):
    """Return the tensors and numbers in a nested result, in the order of a model's outputs."""
    return [
        as_real(leaf)
        if torch.is_tensor(leaf)
        else torch.tensor(leaf, dtype=torch.float64 if isinstance(leaf, float) else None)
        for leaf in _pytree.tree_leaves(result)
        if isinstance(leaf, torch.Tensor | int | float)
    ]


def difference_in_form(actual, expected):
    """Describe the first difference in the count, dtypes or shapes of results, or return None."""
    if len(actual) != len(expected):
        return f"count: {len(actual)} results where eager has {len(expected)}"
    for position, (ours, eager) in enumerate(zip(actual, expected, strict=True)):
        if ours.dtype != eager.dtype:
            return f"dtype: {ours.dtype} where eager has {eager.dtype} (result {position})"
        if ours.shape != eager.shape:
            return f"shape: {[*ours.shape]} where eager has {[*eager.shape]} (result {position})"
    return None


def typical(tensor):
    """Return the median size of a float tensor's finite elements, zeros aside."""
    sizes = tensor.double().abs()
    sizes = sizes[sizes.isfinite() & (sizes > 0)]
    return sizes.median().item() if len(sizes) else 0.0


def differs(actual, expected, relative=None, allowance=0.0):
    """Return which elements differ by more than the tolerance and an allowance for each."""
    dtype = expected.dtype
    if not dtype.is_floating_point:
        return actual != expected
    relative = RELATIVE.get(dtype, 0.0) if relative is None else relative
    actual, expected = actual.double(), expected.double()
    limit = relative * (expected.abs() + OF_TYPICAL * typical(expected)) + allowance
    if relative:
        # Below the smallest normal number a float has fewer digits. In float16 that is 6e-5.
        smallest = torch.finfo(dtype).tiny
        limit = limit + (smallest * relative if dtype is torch.float16 else smallest)
    is_near = ((actual - expected).abs() <= limit) & expected.isfinite()
    return ~(is_near | (actual == expected) | (actual.isnan() & expected.isnan()))


def describe(actual, expected, wrong):
    """Describe the first of the wrong elements, which `wrong` marks in each result."""
    for position, (ours, eager, marks) in enumerate(zip(actual, expected, wrong, strict=True)):
        if marks.any():
            at = tuple(marks.nonzero()[0].tolist())
            return (
                f"value: {ours[at].item():.9g} where eager has {eager[at].item():.9g} at {[*at]}; "
                f"{int(marks.sum())} of {marks.numel()} differ (result {position})"
            )
    return None


def difference(actual, expected):
    """Describe the first difference beyond the plain tolerance, or return None."""
    return difference_in_form(actual, expected) or describe(
        actual, expected, list(map(differs, actual, expected))
    )


def allowances(eager, inputs, expected):
    """Return how far rounding alone can move each element of each result.

    That is measured on eager, without the model: by moving the inputs a few roundings, and by
    computing in a wider type. So a sum whose terms cancel is judged by the size of its terms.

    Args:
        eager: Returns the results for a list of inputs.
    """
    floats = [as_real(item) for item in inputs if item.is_floating_point() or item.is_complex()]
    generator = torch.Generator().manual_seed(0)
    found = [torch.zeros(item.shape, dtype=torch.float64) for item in expected]
    for _ in range(_RERUNS if floats else 0):
        steps = [torch.rand(item.shape, generator=generator) * 2 - 1 for item in inputs]
        up, down = (
            _distances(eager, [_moved(x, sign * step) for x, step in zip(inputs, steps)], expected)  # noqa: B905
            for sign in (1, -1)
        )
        # At a jump, as of `floor`, only one of two opposite moves shows. That earns nothing.
        found = list(map(torch.maximum, found, map(torch.minimum, up, down)))
    wide = [item.to(_WIDER.get(item.dtype, item.dtype)) for item in inputs]
    own_errors = _distances(eager, wide, expected)
    size = max(map(typical, floats), default=0.0)
    for position, result in enumerate(expected):
        moves = found[position] * (1 if result.dtype in HALVES else _MARGIN)
        sizes = result.double().abs().clamp_min(max(size, typical(result)))
        most = LARGEST.get(result.dtype, 0.0) * sizes
        # Eager may round an element luckily, so each may be twice as far off as its worst one.
        scales = result.double().abs() + typical(result)
        shares = (own_errors[position] / scales).nan_to_num(0, 0)
        own = 2 * shares.max() * scales if shares.numel() else scales
        found[position] = torch.minimum(moves + own, most).nan_to_num(0, 0)
    return found


def _moved(tensor, steps):
    if tensor.dtype not in RELATIVE or tensor.layout != torch.strided:
        return tensor
    reach = torch.finfo(tensor.dtype).eps * (1.5 if tensor.dtype in HALVES else _ROUNDINGS)
    return (tensor.double() * (1 + reach * steps.double())).to(tensor.dtype)


def _distances(eager, inputs, expected):
    """Inputs that eager refuses, or that change a shape, tell nothing."""
    try:
        others = eager(inputs)
    except Exception:
        others = []
    if [item.shape for item in others] != [item.shape for item in expected]:
        others = expected
    pairs = zip(others, expected, strict=True)
    return [(other.double() - own.double()).abs().nan_to_num(0, 0) for other, own in pairs]
