"""The kernels that ONNX Runtime runs fastest on narrow weights."""

import onnx_ir as ir

from dispatch.graph.reading import sizes_of
from dispatch.targets.narrow_kernels import NarrowKernels, StoredWeight
from dispatch.targets.onnxruntime.sessions import CPU, MICROSOFT
from dispatch.targets.quirks import Release

_BLOCK_SIZES = (128, 64, 32, 16)
# MatMulNBits may then quantise each block of its input to int8, which is several times as fast.
_INT8_ARITHMETIC = 4


class RuntimeKernels(NarrowKernels):
    """MatMulNBits, either written out or left for the runtime to make from DequantizeLinear."""

    def __init__(self, provider: str, release: Release, may_write_it: bool) -> None:
        # The CPU provider has few float16 kernels, and casts around the others in every run.
        self.computes_in_half = provider != CPU
        self.multiplies_integers = provider == CPU
        self._is_cpu, self._may_write_it = provider == CPU, may_write_it
        # These are the releases that it was run on with 8 bits.
        self._bits = (4, 8) if release >= (1, 32) else (4,)

    def block_size(self, bits: int, width: int) -> int:
        """MatMulNBits has no scale for a whole row."""
        if bits == 8 and self._may_write_it:
            return next((size for size in _BLOCK_SIZES if width % size == 0), width)
        return super().block_size(bits, width)

    def product(self, x: ir.Value, weight: StoredWeight, is_shared: bool) -> ir.Value | None:
        """Where there is no kernel, a DequantizeLinear would unpack the matrix in every run."""
        levels, _, bits = weight.matrix
        rows, blocks, block_size = levels.shape
        if bits not in self._bits:
            return None
        if not self._may_write_it:
            return super().product(x, weight, is_shared)
        if block_size not in _BLOCK_SIZES or not (shape := sizes_of(x)):
            return None
        return weight.writer.kernel(
            "MatMulNBits",
            [x, weight.packed, weight.scales],
            [ir.val(None, x.dtype, [*shape[:-1], rows])],
            MICROSOFT,
            K=blocks * block_size,
            N=rows,
            bits=bits,
            block_size=block_size,
            accuracy_level=_INT8_ARITHMETIC if self._is_cpu else 0,
        )[0]
