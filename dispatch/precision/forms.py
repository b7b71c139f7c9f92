"""The forms that a layer can take, from the narrowest to the widest."""

from typing import NamedTuple

from dispatch.precision.layers import Layer
from dispatch.targets.narrow_kernels import HIGHEST_FACTOR, PER_AXIS_OPSET, NarrowKernels


class Form(NamedTuple):
    """One way to store a layer and to compute it.

    Attributes:
        highest: The highest level of an integer.
        cost: Bits for each weight, and a little more for a slower kernel.
    """

    name: str
    bits: int
    highest: int
    cost: float


INT4 = Form("int4", 4, 7, 4.5)
INT8_ARITHMETIC = Form("int8 arithmetic", 8, HIGHEST_FACTOR, 8)
INT8 = Form("int8", 8, 127, 10)
FLOAT16 = Form("float16", 16, 0, 16)
WIDE = Form("wide", 32, 0, 32)

# The relative error that each precision allows by default.
TOLERANCES = {"float16": 0.005, "int8": 0.1, "int4": 0.4}


def choices(layer: Layer, precision: str, kernels: NarrowKernels, opset: int) -> list[Form]:
    """Return the forms to try for a layer, the narrowest first and `WIDE` last."""
    wider = [FLOAT16, WIDE] if layer.tensor.dtype.bitwidth > 16 else [WIDE]
    if precision == "float16":
        return wider
    if precision == "int4" and layer.width % 2 == 0:
        return [INT4, INT8, *wider]
    if kernels.multiplies_integers and opset >= PER_AXIS_OPSET and layer.products == layer.readers:
        return [INT8_ARITHMETIC, INT8, *wider]
    return [INT8, *wider]


def is_narrow(form: Form, precision: str) -> bool:
    """Say whether a form is what a precision is for. With integers, float16 counts as wide."""
    return form.bits <= (16 if precision == "float16" else 8)
