"""Fuses the two halves of a layer into one node.

These alone are not exact to the bit: a sum's terms are rounded in another order, as they are by
any two kernels. So they apply only to float32 and float64, where no coarser rounding is lost.
"""

import numpy as np
import onnx_ir as ir

from dispatch.graph.editing import Editor
from dispatch.graph.reading import (
    attribute,
    broadcasts_into,
    constant,
    is_used_once,
    made_by,
    operand,
    optional,
    sizes_of,
    stored,
)
from dispatch.passes.rewrites.rewrite import rewrite

_WIDE = (ir.DataType.FLOAT, ir.DataType.DOUBLE)


@rewrite("Add")
def fuse_bias(editor: Editor, node: ir.Node) -> bool:
    """Gemm is specified as the product of two matrices plus a term that broadcasts to it."""
    for position in (0, 1):
        result, bias = operand(node, position), operand(node, 1 - position)
        product = made_by(result, "MatMul")
        if product is None or product.graph is not node.graph or result.dtype not in _WIDE:
            continue
        if any(len(sizes_of(factor) or ()) != 2 for factor in product.inputs):
            continue
        if is_used_once(result) and broadcasts_into(sizes_of(bias), sizes_of(result)):
            return editor.substitute(node, "Gemm", [*product.inputs, bias])
    return False


@rewrite("Gemm")
def absorb_transpose(editor: Editor, node: ir.Node) -> bool:
    """Gemm can read either matrix transposed."""
    for position, flag in enumerate(("transA", "transB")):
        transpose = made_by(node.inputs[position], "Transpose")
        if transpose is not None and list(attribute(transpose, "perm", [1, 0])) == [1, 0]:
            inputs = list(node.inputs)
            inputs[position] = transpose.inputs[0]
            flags = {**node.attributes, flag: 1 - attribute(node, flag, 0)}
            return editor.substitute(node, "Gemm", inputs, **flags)
    return False


@rewrite("BatchNormalization")
def fuse_normalisation(editor: Editor, node: ir.Node) -> bool:
    """With fixed statistics it scales and shifts each channel, as filters and a bias do."""
    source = operand(node, 0)
    convolution = made_by(source, "Conv")
    if convolution is None or convolution.graph is not node.graph or not is_used_once(source):
        return False
    if len(node.outputs) > 1 or attribute(node, "training_mode", 0):
        return False
    filters, own_bias = stored(convolution.inputs[1]), optional(convolution, 2)
    if filters is None or filters.dtype not in _WIDE or not is_used_once(operand(convolution, 1)):
        return False
    found = [*map(constant, node.inputs[1:]), np.zeros(1) if not own_bias else constant(own_bias)]
    arrays = [array.astype(np.float64) for array in found if array is not None]
    if len(arrays) < len(found):
        return False
    scale, shift, mean, variance, bias = arrays
    dtype = filters.dtype.numpy()
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
        bias = ((bias - mean) * factor + shift).astype(dtype)
    if not np.isfinite(factor.astype(dtype)).all() or not np.isfinite(bias).all():
        return False

    def compute() -> ir.Tensor:  # type: ignore[type-arg]
        factors = factor.reshape(-1, *[1] * (len(filters.shape) - 1))
        return ir.Tensor((filters.numpy() * factors).astype(dtype, order="C"))

    # The filters may be large, so they are read only when the model is saved.
    shape = ir.Shape(filters.shape.numpy())
    scaled = editor.initializer(ir.LazyTensor(compute, filters.dtype, shape), True)
    inputs = [convolution.inputs[0], scaled, editor.constant(bias, is_weight=True)]
    return editor.substitute(node, "Conv", inputs, **convolution.attributes)
