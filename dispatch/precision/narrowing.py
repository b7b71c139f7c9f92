"""Writes a copy of a model in which each layer has a chosen form."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from torch import Tensor

from dispatch import progress
from dispatch.graph.reading import operand, optional, sizes_of
from dispatch.graph.writing import Writer
from dispatch.options import Options
from dispatch.precision import forms, half, layers, quantising
from dispatch.precision.forms import Form
from dispatch.precision.layers import Layer
from dispatch.targets.narrow_kernels import Quantised, StoredWeight

# The input of a model with switches: one bool for each layer, true where it is to be narrow.
SWITCHES = "narrow_layers"
_FLOAT = ir.DataType.FLOAT


class Narrower:
    """Narrows one model in many ways, and quantises each weight only once for each form.

    Attributes:
        inputs: Rows that a layer's products were seen to get, by its weight's name.
        ranges: The largest magnitude that was seen in each value, by its name.
    """

    def __init__(self, model: ir.Model, options: Options) -> None:
        self._model, self._judge, self._precision = model, options.judge, options.precision
        self.layers = layers.of(model)
        self.kernels = options.judge.target.narrow_kernels(options.contrib)
        self.inputs: dict[str, Tensor] = {}
        self.ranges: dict[str, float] = {}
        self._quantised = functools.cache(self._quantise)

    def narrowed(self, chosen: Mapping[str, Form]) -> ir.Model:
        """Return the model with its layers in these forms."""
        writer = Writer(self._model.clone())
        for _, old, new in self._replacements(writer, chosen):
            writer.replace(old, new)
        writer.finish()
        if self._precision == "float16" and self.kernels.computes_in_half:
            half.convert(writer.model, self.ranges, self._judge)
        return writer.model

    def with_switches(self, chosen: Mapping[str, Form]) -> ir.Model:
        """Return a model that computes each layer in both ways, and takes what `SWITCHES` says."""
        writer = Writer(self._model.clone())
        switches = ir.val(SWITCHES, ir.DataType.BOOL, [len(chosen)])
        writer.model.graph.inputs.append(switches)
        for position, old, new in self._replacements(writer, chosen):
            switch = writer.node("Gather", switches, writer.constant(position, np.int64))
            readers = old.uses()
            # Few runtimes have a Where for bfloat16.
            either = writer.node("Where", switch, *(writer.cast(x, _FLOAT) for x in (new, old)))
            writer.replace(old, writer.cast(either, old.dtype or _FLOAT), readers)
        writer.finish()
        return writer.model

    def _replacements(
        self, writer: Writer, chosen: Mapping[str, Form]
    ) -> Iterator[tuple[int, ir.Value, ir.Value]]:
        """Yield a layer's position, one of its values, and that value's narrow counterpart."""
        own = layers.of(writer.model)
        for position, (name, form) in enumerate(chosen.items()):
            layer = own[name]
            writer.origin = layer.readers[0]
            if form is forms.FLOAT16:
                stored = writer.weight(layer.tensor.numpy().astype(np.float16))
                yield position, layer.weight, writer.cast(stored, layer.tensor.dtype)
            elif form is not forms.WIDE:
                for old, new in self._with_levels(writer, layer, form):
                    yield position, old, new

    def _with_levels(
        self, writer: Writer, layer: Layer, form: Form
    ) -> Iterator[tuple[ir.Value, ir.Value]]:
        quantised, balance = self._quantised(str(layer.weight.name), form)
        weight, is_unpacked = StoredWeight(writer, quantised), bool(layer.others)
        factors = None if balance is None else writer.weight(1 / balance)
        for node in layer.lookups:
            indices = operand(node, 1)
            rows, scales = (
                writer.node("Gather", x, indices) for x in (weight.packed, weight.scales)
            )
            yield (
                node.outputs[0],
                _unpacked(weight, rows, scales, rank=len(sizes_of(indices) or ())),
            )
        for node in layer.products:
            x, bias = operand(node, 0), optional(node, 2)
            x = x if factors is None else writer.node("Mul", x, factors)
            if form is forms.INT8_ARITHMETIC:
                result: ir.Value | None = self.kernels.integer_product(x, weight)
            else:
                result = self.kernels.product(x, weight, layer.products != layer.readers)
            if result is None:
                is_unpacked = True
            else:
                yield node.outputs[0], result if bias is None else writer.node("Add", result, bias)
        if is_unpacked:
            # Runtimes fold these nodes on loading, so the layer is as fast as it was.
            matrix = _unpacked(weight, weight.packed, weight.scales, rank=1)
            matrix = matrix if factors is None else writer.node("Mul", matrix, factors)
            if layer.is_transposed:
                matrix = writer.node("Transpose", matrix, perm=[1, 0])
            elif sizes_of(matrix) != sizes_of(layer.weight):
                matrix = writer.node("Reshape", matrix, list(layer.tensor.shape.numpy()))
            yield layer.weight, writer.cast(matrix, layer.tensor.dtype)

    def _quantise(self, name: str, form: Form) -> tuple[Quantised, NDArray[Any] | None]:
        """Return the rounded matrix, and the factors that its columns were given before."""
        layer = self.layers[name]
        progress.step(f"Rounding {layer.name} to {form.name}")
        is_whole = form is forms.INT8_ARITHMETIC
        block_size = layer.width if is_whole else self.kernels.block_size(form.bits, layer.width)
        matrix, inputs, balance = layer.matrix(), self.inputs.get(name), None
        if form.bits == 8 and block_size == layer.width and layer.products == layer.readers:
            balance = quantising.balance(matrix, inputs)
            matrix = matrix * balance
        return quantising.quantise(matrix, form.bits, block_size, form.highest, inputs), balance


def _unpacked(weight: StoredWeight, packed: ir.Value, scales: ir.Value, rank: int) -> ir.Value:
    """Return rows of the matrix in float32. The first `rank` axes count the rows."""
    writer, (levels, _, bits) = weight.writer, weight.matrix
    rows, (_, blocks, block_size) = [0] * rank, levels.shape
    values = writer.cast(packed, _FLOAT)
    if bits == 4:
        values, sixteen = writer.node("Reshape", values, [*rows, 0, 0, 1]), writer.constant(16)
        upper = writer.node("Floor", writer.node("Div", values, sixteen))
        lower = writer.node("Sub", values, writer.node("Mul", upper, sixteen))
        pairs = writer.node("Concat", lower, upper, axis=rank + 2)
        values = writer.node("Reshape", pairs, [*rows, blocks, block_size])
    values = writer.node("Sub", values, writer.constant(2 ** (bits - 1)))
    values = writer.node("Mul", values, writer.node("Reshape", scales, [*rows, blocks, 1]))
    return writer.node("Reshape", values, [*rows, blocks * block_size])
