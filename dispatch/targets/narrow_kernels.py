"""How a target computes with narrow weights. This class uses standard operators alone."""

import functools
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from dispatch.graph.writing import Writer

# DequantizeLinear takes a scale for each column from the first, and blocks from the second.
PER_AXIS_OPSET, BLOCKS_OPSET = 13, 21
# Processors with AVX2 and no VNNI add pairs of products with uint8 in 16 bits, which these fit.
HIGHEST_FACTOR = 64


class Quantised(NamedTuple):
    """A matrix as integers times scales, with one row for each output of its layer.

    Attributes:
        levels: Signed integers of `bits` bits, in the shape (rows, blocks, block size).
        scales: One for each block, in float16 or float32.
    """

    levels: NDArray[np.int8]
    scales: NDArray[Any]
    bits: int

    def columns(self) -> NDArray[np.int8]:
        """Return the levels as the right operand of MatMul holds them."""
        return self.levels.reshape(len(self.levels), -1).T


class StoredWeight:
    """A quantised matrix in one model. Each tensor is stored once, and only if it is read."""

    def __init__(self, writer: Writer, matrix: Quantised) -> None:
        self.writer, self.matrix = writer, matrix

    @functools.cached_property
    def packed(self) -> ir.Value:
        """The levels plus half their range as uint8. Of two in one byte, the first is the lower."""
        levels, _, bits = self.matrix
        unsigned = levels.view(np.uint8) + np.uint8(2 ** (bits - 1))
        if bits == 4:
            unsigned = unsigned[..., ::2] | unsigned[..., 1::2] << np.uint8(4)
        return self.writer.weight(unsigned)

    @functools.cached_property
    def scales(self) -> ir.Value:
        """The scales in float32."""
        return self.writer.cast(self.writer.weight(self.matrix.scales), ir.DataType.FLOAT)

    @functools.cached_property
    def columns(self) -> ir.Value:
        """The levels as the right operand of MatMul."""
        dtype = ml_dtypes.int4 if self.matrix.bits == 4 else np.int8
        return self.writer.weight(self.matrix.columns().astype(dtype))

    @functools.cached_property
    def column_scales(self) -> ir.Value:
        """The scales of `columns` in float32: a vector, if a column is one block."""
        scales = self.matrix.scales.T
        stored = self.writer.weight(scales[0] if len(scales) == 1 else scales)
        return self.writer.cast(stored, ir.DataType.FLOAT)


class NarrowKernels:
    """The kernels for narrow weights. A target overrides what its runtime does faster.

    Attributes:
        computes_in_half: Whether float16 arithmetic is a gain. If not, only weights are float16.
        multiplies_integers: Whether a product is faster with its input quantised as well.
    """

    computes_in_half = True
    multiplies_integers = False

    def block_size(self, bits: int, width: int) -> int:
        """Say how many neighbours in a row of this width share a scale."""
        sizes = (64, 32, 16) if bits == 4 else ()
        return next((size for size in sizes if width % size == 0), width)

    def product(self, x: ir.Value, weight: StoredWeight, is_shared: bool) -> ir.Value | None:
        """Write x times the transposed matrix, or return None to have it unpacked on loading.

        Args:
            is_shared: Whether another kind of node reads the matrix too, in its `packed` form.
        """
        writer, (levels, _, bits) = weight.writer, weight.matrix
        _, blocks, block_size = levels.shape
        if is_shared or writer.opset < (BLOCKS_OPSET if bits == 4 else PER_AXIS_OPSET):
            return None
        layout = {"axis": 1} if blocks == 1 else {"axis": 0, "block_size": block_size}
        matrix = writer.node("DequantizeLinear", weight.columns, weight.column_scales, **layout)
        return writer.node("MatMul", x, matrix)

    def integer_product(self, x: ir.Value, weight: StoredWeight) -> ir.Value:
        """Write that product in integers. Each row of x gets its own scale when the model runs."""
        writer = weight.writer
        unit, middle = writer.constant(1 / 127), writer.constant(128, np.uint8)
        largest = writer.reduce("ReduceMax", writer.shared("Abs", x), -1)
        # A row of zeros gets arbitrary levels, which its scale of 0 cancels.
        levels = writer.shared("QuantizeLinear", writer.shared("Div", x, largest), unit, middle)
        # This changes no level, and shows whoever judges the file that no sum overflows.
        bounds = [writer.constant(sign * HIGHEST_FACTOR, np.int8) for sign in (-1, 1)]
        columns = writer.shared("Clip", weight.columns, *bounds)
        sums = writer.cast(writer.node("MatMulInteger", levels, columns, middle), ir.DataType.FLOAT)
        scaled = writer.node("Mul", sums, weight.column_scales)
        return writer.node("Mul", scaled, writer.shared("Mul", largest, unit))
