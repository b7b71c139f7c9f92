"""Judges factorisations that are not unique by what defines them, instead of element by element.

A vector's sign is free, and so is the basis of a null space or of a repeated value: the
documentation of `linalg.svd`, `eigh`, `qr` and `lu` says of each that it is not unique. Each error
below is relative to its own matrix, and may be ten times eager's, or ten roundings.
"""

import torch

SLACK = 10


def _size(matrices):
    """The Frobenius norm, which in float64 needs scaling too."""
    flat = torch.nn.functional.pad(matrices.flatten(-2), (0, 1))
    largest = flat.abs().amax(-1).clamp_min(torch.finfo(flat.dtype).tiny)
    return (flat / largest[..., None]).norm(dim=-1) * largest


def distance(found, wanted):
    """Return each matrix's error relative to its size, which for zeros is 0 or huge."""
    return _size(found - wanted) / _size(wanted).clamp_min(torch.finfo(wanted.dtype).tiny)


def _orthogonality(columns):
    product = columns.mT @ columns
    return distance(product, torch.eye(product.shape[-1], dtype=product.dtype).expand_as(product))


def _forbidden(condition):
    """No rounding excuses a matrix whose elements meet this condition."""
    return torch.where(condition.flatten(-2).any(-1), torch.inf, 0.0)


def _spectrum(values, truth):
    return distance(values[..., None], truth[..., None])


def _singular(matrices, left, values, right):
    size = values.shape[-1]
    product = (left[..., :size] * values[..., None, :]) @ right[..., :size].mT
    return {
        "reconstruction": distance(product, matrices),
        "orthogonality of U": _orthogonality(left),
        "orthogonality of V": _orthogonality(right),
        "order": _forbidden((values.diff() > 0)[..., None]) + _forbidden((values < 0)[..., None]),
        "spectrum": _spectrum(values, torch.linalg.svdvals(matrices)[..., :size]),
    }


def _svd(results, matrices, *_, **__):
    left, values, right = results
    return _singular(matrices, left, values, right.mT)


def _older_svd(results, matrices, some=True, compute_uv=True):
    left, values, right = results
    if compute_uv:
        return _singular(matrices, left, values, right)
    return {
        "zeros": _forbidden(left != 0) + _forbidden(right != 0),
        "spectrum": _spectrum(values, torch.linalg.svdvals(matrices)),
    }


def _eigh(results, matrices, UPLO="L"):
    values, vectors = results
    lower = matrices if UPLO.upper() == "L" else matrices.mT
    symmetric = lower.tril() + lower.tril(-1).mT
    return {
        "reconstruction": distance((vectors * values[..., None, :]) @ vectors.mT, symmetric),
        "orthogonality": _orthogonality(vectors),
        "order": _forbidden((values.diff() < 0)[..., None]),
        "spectrum": _spectrum(values, torch.linalg.eigvalsh(symmetric)),
    }


def _qr(results, matrices, *_, **__):
    orthogonal, upper = results
    errors = {"triangularity": _forbidden(upper.tril(-1) != 0)}
    if orthogonal.ndim == 1:  # Only R was asked for.
        return errors | {"reconstruction": distance(upper.mT @ upper, matrices.mT @ matrices)}
    return errors | {
        "reconstruction": distance(orthogonal @ upper, matrices),
        "orthogonality": _orthogonality(orthogonal),
    }


def _lu(results, matrices, **_):
    permutation, lower, upper = results
    return {
        "reconstruction": distance(permutation @ lower @ upper, matrices),
        "permutation": _orthogonality(permutation) + _forbidden(permutation != permutation**2),
        "triangularity": _forbidden(lower.triu(1) != 0) + _forbidden(upper.tril(-1) != 0),
        "unit diagonal": _forbidden((lower.diagonal(0, -2, -1) != 1)[..., None]),
        "pivoting": _forbidden(lower.abs() > 1),
    }


def _low_rank(results, first, second, q=6, M=None, center=False):
    """OpInfo's matrix is a product. The search is random, so it need not find the best rank q."""
    left, values, right = results
    matrices = first @ second.double().mT
    if M is not None:
        matrices = matrices - M
    if center:
        matrices = matrices - matrices.mean(-2, keepdim=True)
    errors = _singular(matrices, left, values, right)
    del errors["spectrum"]
    missed = errors.pop("reconstruction")
    # Whichever subspace was found, the result is the matrix's projection on it.
    projection = left.mT @ matrices @ right - values.diag_embed()
    scale = _size(matrices).clamp_min(torch.finfo(matrices.dtype).tiny)
    unavoidable = torch.linalg.svdvals(matrices)[..., q:].norm(dim=-1) / scale
    return errors | {
        "projection": _size(projection) / scale,
        "reconstruction": (missed - 2 * unavoidable).clamp_min(0),
    }


# By OpInfo's name, a function from the results and the call's arguments to named errors.
JUDGED = {
    "linalg.svd": _svd,
    "svd": _older_svd,
    "linalg.eigh": _eigh,
    "linalg.qr": _qr,
    "qr": _qr,
    "linalg.lu": _lu,
    "svd_lowrank": _low_rank,
    "pca_lowrank": _low_rank,
}


def excess(ours, eager, dtype):
    """Describe the first of some named errors that is too far above eager's, or return None."""
    for name, error in ours.items():
        limit = SLACK * eager[name].clamp_min(torch.finfo(dtype).eps)
        if not (error <= limit).all():
            worst = (error / limit).nan_to_num(torch.inf).argmax()
            found, wanted = error.flatten()[worst], eager[name].flatten()[worst]
            return f"value: the error in {name} is {found:.3g} where eager has {wanted:.3g}"
    return None


def difference(name, args, kwargs, actual, expected):
    """Describe how the results of a call in `JUDGED` fall short of eager's, or return None."""
    forms = [[(item.dtype, list(item.shape)) for item in each] for each in (actual, expected)]
    if forms[0] != forms[1]:
        return f"shape: {forms[0]} where eager has {forms[1]}"
    matrices, *rest = args
    ours, eager = (
        JUDGED[name]([item.double() for item in results], matrices.double(), *rest, **kwargs)
        for results in (actual, expected)
    )
    return excess(ours, eager, matrices.dtype)
