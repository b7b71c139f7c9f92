"""Where the annotations of built-in functions say less, or other, than the functions do."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch
from onnxscript import onnx_types

from dispatch import dtypes
from dispatch.matching import signatures
from dispatch.matching.signatures import ANYTHING, INPUT, UNANNOTATED, Parameter

# torch keeps numeric-only copies of these, which would hide onnxscript's handling of bool.
SUPERSEDED_IN_TORCH = frozenset(
    {"aten::add.Tensor", "aten::add.Scalar", "_operator::add", "aten::abs", "_operator::abs"}
)

# Functions that serve more dtypes than the annotation of their first parameter admits.
MORE_DTYPES: dict[str, frozenset[torch.dtype]] = {
    **dict.fromkeys(
        """aten_gather aten_index_put aten_ne aten_new_ones aten_new_zeros aten_unflatten
        aten_pixel_shuffle aten_pixel_unshuffle aten_reflection_pad1d aten_im2col
        prims_convert_element_type""".split(),
        dtypes.ALL,
    ),
    **dict.fromkeys(
        """aten_bmm aten_dot aten_max_pool2d aten_max_pool3d
        aten_max_pool2d_with_indices aten_max_pool3d_with_indices""".split(),
        dtypes.NUMBERS,
    ),
    "aten_isfinite": dtypes.FLOATS,
}

# Parameters that share a type variable with an argument of an unrelated dtype.
ANNOTATIONS: dict[tuple[str, str], Any] = {
    ("aten_masked_scatter", "mask"): onnx_types.BOOL,
    ("aten_fake_quantize_per_tensor_affine_tensor_qparams", "zero_point"): onnx_types.TensorType,
    ("aten_scaled_dot_product_attention_23", "attn_mask"): onnx_types.TensorType | None,
    ("aten__scaled_dot_product_flash_attention_for_cpu", "attn_mask"): onnx_types.TensorType | None,
}

_SIGNED = frozenset({torch.int32, torch.int64})


def for_function(name: str) -> Callable[[Parameter], Parameter]:
    """Return what corrects each parameter of the built-in function called `name`."""
    return functools.partial(_correct, name)


def _correct(function: str, parameter: Parameter) -> Parameter:
    if (function, parameter.name) in ANNOTATIONS:
        parameter = signatures.annotate(parameter, ANNOTATIONS[function, parameter.name])
    allowed = parameter.allowed
    if parameter.form is INPUT:
        # The annotations predate unsigned types beyond uint8 and float8, and often omit uint8.
        if allowed >= _SIGNED and (parameter.variable or len(allowed) > len(_SIGNED)):
            allowed |= dtypes.ALL if torch.bool in allowed else dtypes.INTEGERS
        if parameter.variable or parameter.name == "a":
            is_index = not allowed & dtypes.FLOATS
            allowed |= frozenset() if is_index else MORE_DTYPES.get(function, frozenset())
    # Traced functions take lists, symbols and None in far more places than they declare.
    form = ANYTHING if parameter.form is UNANNOTATED else parameter.form
    return dataclasses.replace(parameter, form=form, allowed=allowed, trusted=True)
