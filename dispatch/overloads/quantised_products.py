"""Matrix products of int8, int4 and float8 operands.

A weight is widened by a cast in the graph, so that the file holds it in its narrow type.
"""

import functools
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import torch

from dispatch._torch import internals
from dispatch.matching.overload import Decomposition
from dispatch.overloads.registering import register
from dispatch.overloads.types import AnyTensor, FloatTensor, IntegerTensor
from dispatch.overloads.vocabulary import Tensor, Value, aten, is_static, op

_Byte = Annotated[Any, frozenset({torch.int8, torch.uint8})]


@register("aten::_int_mm")
def integer_product(self: _Byte, mat2: _Byte) -> Value:
    """torchlib has none."""
    return op.MatMulInteger(self, mat2)


@register("aten::_weight_int8pack_mm")
@Decomposition
def product_with_int8_weights(
    self: FloatTensor, mat2: IntegerTensor, scales: FloatTensor
) -> Tensor:
    """torchlib has none. Eager sums in float32, and scales each sum."""
    return (self.float() @ mat2.t().float() * scales.float()).to(self.dtype)


@register("aten::_scaled_mm")
@Decomposition
def scaled_product(
    self: AnyTensor,
    mat2: AnyTensor,
    scale_a: FloatTensor,
    scale_b: FloatTensor,
    bias: FloatTensor | None = None,
    scale_result: FloatTensor | None = None,
    out_dtype: Any = None,
    use_fast_accum: bool = False,
) -> Tensor:
    """torchlib has none, and ONNX multiplies no float8. Eager's CPU kernel skips `scale_result`."""
    return _scaled(self, mat2, scale_a, scale_b, bias).to(out_dtype or self.dtype)


@register("aten::_scaled_mm_v2")
@Decomposition
def scaled_product_by_recipe(
    self: AnyTensor,
    mat2: AnyTensor,
    scale_a: Sequence[FloatTensor],
    recipe_a: Any,
    swizzle_a: Any,
    scale_b: Sequence[FloatTensor],
    recipe_b: Any,
    swizzle_b: Any,
    bias: FloatTensor | None,
    out_dtype: Any,
    contraction_dim: Any = (),
    use_fast_accum: bool = False,
) -> Tensor:
    """This is the same product, as `torch.nn.functional.scaled_mm` calls it."""
    if len(scale_a) != 1 or len(scale_b) != 1 or contraction_dim:
        raise NotImplementedError("it takes one level of scales, and the usual axes")
    return _scaled(self, mat2, scale_a[0], scale_b[0], bias).to(out_dtype or self.dtype)


def _scaled(left: Tensor, right: Tensor, rows: Tensor, columns: Tensor, bias: Any) -> Tensor:
    if (rows.ndim == 2 and rows.shape[1] != 1) or (columns.ndim == 2 and columns.shape[0] != 1):
        raise NotImplementedError("it takes a scale for each tensor, row or column, not for blocks")
    product = left.float() @ right.float() * (rows.reshape(-1, 1) * columns.reshape(1, -1))
    return product if bias is None else product + bias.float()


class _Packing(NamedTuple):
    """Rows are packed in blocks, column by column, two rows to a byte.

    In a whole block those two may be half a block apart. Otherwise they are neighbours.
    """

    rows: int
    is_apart: bool

    def unpack(self, packed: Tensor) -> Tensor:
        """Return the transposed matrix of numbers from 0 to 15, in float32."""
        count, width = packed.shape[0], packed.shape[1] * 2
        whole = count - count % self.rows
        parts = []
        for part, rows in [(packed[:whole], self.rows), (packed[whole:], count - whole)]:
            if part.shape[0]:
                pairs = part.reshape(-1, width, rows // 2).transpose(0, 1).float()
                high = (pairs / 16).floor()
                axis = -2 if self.is_apart and rows == self.rows else -1
                parts.append(torch.stack([pairs - high * 16, high], axis).flatten(1))
        return torch.cat(parts, 1)


@functools.cache
def _packing() -> _Packing:
    """torch packs for this processor's vector width. A trial tells which way that is."""
    with internals.real_tensors():
        trial = torch.randint(16, (176, 32), generator=torch.Generator().manual_seed(0)).int()
        packed = aten._convert_weight_to_int4pack_for_cpu(trial, 1)
        for packing in [_Packing(rows, apart) for rows in (64, 32) for apart in (True, False)]:
            if torch.equal(packing.unpack(packed).t(), trial.float()):
                return packing
    raise NotImplementedError("torch packs int4 weights in an unknown way on this processor")


@register("aten::_weight_int4pack_mm_for_cpu")
@Decomposition
def product_with_int4_weights(
    self: FloatTensor, mat2: IntegerTensor, qGroupSize: int, qScaleAndZeros: FloatTensor
) -> Tensor:
    """torchlib has none. Each group of a row has a scale, and a value that 8 stands for."""
    if not is_static(*mat2.shape):
        raise NotImplementedError("packed weights cannot have a dynamic size")
    levels = _packing().unpack(mat2).unflatten(0, (-1, qGroupSize))
    scales, middles = (item.float() for item in qScaleAndZeros.unsqueeze(1).unbind(-1))
    weights: Tensor = ((levels - 8) * scales + middles).flatten(0, 1)
    return (self.float() @ weights).to(self.dtype)
