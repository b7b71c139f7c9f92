"""Samples from PyTorch's OpInfo database: one call of one operator, as a model."""

import functools
import random
import sys

import torch
from torch.utils import _pytree

from dispatch import dtypes
from dispatch.capture import comparison

DTYPES = "float32 float64 float16 bfloat16 int64 int32 int16 int8 uint8 bool".split()

# The only operators that are not swept: their results have no value to compare.
UNINITIALISED = """
    empty empty_like empty_permuted empty_strided new_empty new_empty_strided resize_ resize_as_
""".split()
RANDOM = """
    bernoulli cauchy exponential geometric log_normal multinomial normal uniform rand_like randint
    randint_like randn randn_like nn.functional.dropout nn.functional.dropout2d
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
# The family of every operator that belongs to none of the others.
CORE = "core"
FAMILIES = (CORE, "factorisations", "special", "masked", "signal", "sparse", "random")


@functools.cache
def operators():
    """Return the swept OpInfo entries by their full name."""
    from torch.testing._internal import common_utils
    from torch.testing._internal.common_methods_invocations import op_db

    # OpInfo searches the call stack for a running test, which takes longer than an export.
    common_utils.extract_test_fn = lambda: None
    # OpInfo reseeds the generator around random calls, which no model does.
    for name, module in list(sys.modules.items()):
        if name.startswith("torch.testing._internal") and "wrapper_set_seed" in vars(module):
            module.wrapper_set_seed = lambda function, *args, **kwargs: function(*args, **kwargs)
    return {info.full_name: info for info in op_db if info.name not in UNINITIALISED}


def family(name):
    """Return which of FAMILIES an operator belongs to."""
    plain = operators()[name].name
    if plain in RANDOM:
        return "random"
    if plain in FACTORISATIONS:
        return "factorisations"
    prefix = plain.removeprefix("to_").partition(".")[0]
    return prefix if prefix in FAMILIES else CORE


def cases(dtype_names=DTYPES):
    """Return every (operator, dtype) pair that eager supports on the CPU."""
    return [
        (name, dtype)
        for name, info in operators().items()
        for dtype in dtype_names
        if dtypes.named(dtype) in info.supported_dtypes("cpu")
    ]


def dense(tensor):
    """Return the dense tensor that stands for a sparse one among a model's inputs and outputs."""
    return tensor if tensor.layout == torch.strided else tensor.to_dense()


class Sample(torch.nn.Module):
    """One call of one operator, with each tensor in it as an input of the model."""

    def __init__(self, function, args, kwargs, name=""):
        super().__init__()
        leaves, structure = _pytree.tree_flatten((args, kwargs))
        self.inputs = tuple(leaf.detach().clone() for leaf in leaves if torch.is_tensor(leaf))

        def arguments(tensors):
            rest = iter(tensors)
            filled = [next(rest) if torch.is_tensor(leaf) else leaf for leaf in leaves]
            return _pytree.tree_unflatten(filled, structure)

        self.function, self.arguments, self.name = function, arguments, name
        self.is_random = False
        self.tie_dimension = None

    def forward(self, *tensors):
        args, kwargs = self.arguments(tensors)
        return self.function(*args, **kwargs)

    def eager(self, seed=None, inputs=None):
        """Return eager's results as a flat list, by default for the sample's own inputs."""
        if seed is not None:
            torch.default_generator.manual_seed(seed)
        result = self(*(tensor.clone() for tensor in inputs or self.inputs))
        return comparison.flatten(_pytree.tree_map_only(torch.Tensor, dense, result))


def _drops_out(name, sample):
    """A small sample of attention may drop the same elements twice, and so seem fixed."""
    if name == "nn.functional.multi_head_attention_forward":
        return sample.args[9] > 0 and sample.kwargs.get("training", True)
    return sample.kwargs.get("dropout_p")


def usable(name, dtype, seed):
    """Yield each sample that can be judged, with eager's results, in the seed's order."""
    info = operators()[name]
    torch.manual_seed(seed)
    samples = list(info.sample_inputs("cpu", dtypes.named(dtype), set_seed=False))
    random.Random(f"{seed} {name} {dtype}").shuffle(samples)
    for sample in samples:
        args = [sample.input, *sample.args]
        # A torch.Size would come back from the pytree as something else.
        args = [tuple(item) if isinstance(item, torch.Size) else item for item in args]
        try:
            model = Sample(info.op, args, sample.kwargs, name).eval()
            expected = model.eager(0)
        except Exception:
            continue
        if name in FREE_AMONG_TIES and not sample.kwargs.get("stable"):
            given = args[FREE_AMONG_TIES[name] :]
            model.tie_dimension = sample.kwargs.get("dim", given[0] if given else -1)
        model.is_random = family(name) == "random"
        varies = _drops_out(name, sample) or comparison.difference(model.eager(1), expected)
        if expected and (not varies or family(name) in ("random", "factorisations")):
            yield model, expected


def pick(name, dtype, seed, finite=False):
    """Return the seed's sample and eager's results, or None if no sample can be judged."""
    for model, expected in usable(name, dtype, seed):
        if not finite or all(dense(tensor).isfinite().all() for tensor in model.inputs):
            return model, expected
    return None
