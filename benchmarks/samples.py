"""Samples from PyTorch's OpInfo database, and the verdict on one export of one sample."""

import functools
import random

import onnx
import torch
from torch.utils import _pytree

from dispatch import dtypes
from dispatch.exporting import comparison
from dispatch.targets import runtime

DTYPES = "float32 float64 float16 bfloat16 int64 int32 int16 int8 uint8 bool".split()

RANDOM_OR_UNINITIALISED = """
    bernoulli cauchy exponential geometric log_normal multinomial normal uniform rand_like randint
    randint_like randn randn_like empty empty_like empty_permuted empty_strided new_empty
    new_empty_strided resize_ resize_as_ nn.functional.dropout nn.functional.dropout2d
    nn.functional.dropout3d nn.functional.alpha_dropout nn.functional.feature_alpha_dropout
    nn.functional.rrelu nn.functional.fractional_max_pool2d nn.functional.fractional_max_pool3d
""".split()
# Operators that compute a matrix factorisation, or whose eager kernel is built on one.
FACTORISATIONS = """
    cholesky cholesky_inverse cholesky_solve geqrf lu lu_solve lu_unpack ormqr pca_lowrank pinverse
    qr svd svd_lowrank triangular_solve linalg.cholesky linalg.cholesky_ex linalg.cond linalg.eig
    linalg.eigh linalg.eigvals linalg.eigvalsh linalg.householder_product linalg.inv linalg.inv_ex
    linalg.ldl_factor linalg.ldl_factor_ex linalg.ldl_solve linalg.lstsq linalg.lu linalg.lu_factor
    linalg.lu_factor_ex linalg.lu_solve linalg.matrix_rank linalg.pinv linalg.qr linalg.slogdet
    linalg.solve linalg.solve_ex linalg.solve_triangular linalg.svd linalg.svdvals
    linalg.tensorinv linalg.tensorsolve
""".split()
# PyTorch does not say which of several equal elements these return the index of. The value is the
# position of `dim` among the arguments.
FREE_AMONG_TIES = {"sort": 1, "argsort": 1, "mode": 1, "topk": 2, "kthvalue": 2}
FAMILIES_LEFT_OUT = ("sparse.", "to_sparse", "special.", "masked.", "signal.")


@functools.cache
def operators():
    """Return the swept OpInfo entries by their full name."""
    from torch.testing._internal.common_methods_invocations import op_db

    left_out = {*RANDOM_OR_UNINITIALISED, *FACTORISATIONS}
    return {
        info.full_name: info
        for info in op_db
        if info.name not in left_out and not info.name.startswith(FAMILIES_LEFT_OUT)
    }


def cases(dtype_names=DTYPES):
    """Return every (operator, dtype) pair that eager supports on the CPU."""
    return [
        (name, dtype)
        for name, info in operators().items()
        for dtype in dtype_names
        if dtypes.named(dtype) in info.supported_dtypes("cpu")
    ]


class Sample(torch.nn.Module):
    """One call of one operator, with each tensor in it as an input of the model."""

    def __init__(self, function, args, kwargs):
        super().__init__()
        leaves, structure = _pytree.tree_flatten((args, kwargs))
        self.inputs = tuple(leaf.detach().clone() for leaf in leaves if torch.is_tensor(leaf))

        def call(tensors):
            filled = [next(tensors) if torch.is_tensor(leaf) else leaf for leaf in leaves]
            args, kwargs = _pytree.tree_unflatten(filled, structure)
            return function(*args, **kwargs)

        self.call = call
        self.tie_dimension = None

    def forward(self, *tensors):
        return self.call(iter(tensors))

    def eager(self, seed):
        torch.manual_seed(seed)
        return comparison.flatten(self(*(tensor.clone() for tensor in self.inputs)))


def _drops_out(name, sample):
    """OpInfo seeds these calls itself, so running them twice would not show their randomness."""
    if name == "nn.functional.multi_head_attention_forward":
        return sample.args[9] > 0 and sample.kwargs.get("training", True)
    return sample.kwargs.get("dropout_p")


def usable(name, dtype, seed):
    """Yield each sample that has a fixed result, with eager's, in the seed's order."""
    info = operators()[name]
    torch.manual_seed(seed)
    samples = list(info.sample_inputs("cpu", dtypes.named(dtype), set_seed=False))
    random.Random(f"{seed} {name} {dtype}").shuffle(samples)
    for sample in samples:
        args = [sample.input, *sample.args]
        # A torch.Size would come back from the pytree as something else.
        args = [tuple(item) if isinstance(item, torch.Size) else item for item in args]
        try:
            model = Sample(info.op, args, sample.kwargs).eval()
            expected = model.eager(0)
        except Exception:
            continue
        if name in FREE_AMONG_TIES and not sample.kwargs.get("stable"):
            given = args[FREE_AMONG_TIES[name] :]
            model.tie_dimension = sample.kwargs.get("dim", given[0] if given else -1)
        is_random = _drops_out(name, sample) or comparison.difference(model.eager(1), expected)
        if expected and not is_random:
            yield model, expected


def pick(name, dtype, seed):
    """Return the seed's sample and eager's results, or None if no sample has a fixed result."""
    return next(usable(name, dtype, seed), None)


def _differs_only_among_ties(model, actual, expected):
    dim, source = model.tie_dimension, model.inputs[0]
    if dim is None or actual[-1].shape != expected[-1].shape:
        return False
    ours, eager = (
        item[-1] if item[-1].ndim == source.ndim else item[-1].unsqueeze(dim)
        for item in (actual, expected)
    )
    is_distinct = ours.sort(dim).values.diff(dim=dim).all()
    picked = [*actual[:-1], source.gather(dim, ours)], [*expected[:-1], source.gather(dim, eager)]
    return is_distinct and not comparison.difference(*picked)


def judge(export, model, expected):
    """Return ("right" | "refused" | "broken", detail) for one exporter on one sample."""
    try:
        proto = export(model, tuple(tensor.clone() for tensor in model.inputs)).model_proto
    except Exception as error:
        return "refused", str(error)[:1500]
    try:
        onnx.checker.check_model(proto, full_check=True)
        names = [value.name for value in proto.graph.input]
        session = runtime.Session(proto.SerializeToString(), threads=1)
        actual = session(dict(zip(names, model.inputs, strict=True)))
    except Exception as error:
        return "broken", str(error)[:400]
    found = comparison.difference(actual, expected)
    if found and _differs_only_among_ties(model, actual, expected):
        return "right", "ties"
    return ("broken", found) if found else ("right", "")
