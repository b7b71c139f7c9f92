"""The error of a narrowed model, and what is measured inside the wide one."""

import contextlib
import math
import pathlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir
import torch
from torch import Tensor

from dispatch.graph.reading import operand
from dispatch.graph.writing import Writer
from dispatch.onnx_files import saving
from dispatch.precision.layers import Layer
from dispatch.processes.child import CallError
from dispatch.targets.runner import Runner
from dispatch.verification import running

SECONDS = 1800.0
# An output with fewer elements can be near zero by chance, and is judged by its usual size.
_FEW = 16


class Case(NamedTuple):
    """Inputs of the file, with eager's answer.

    Attributes:
        expected: The outputs that are compared, by their positions.
        where: Ends a sentence about the case.
        is_made_up: Whether we made it, so that it is left out if the wide model fails on it.
        is_fitted: Whether weights may be fitted to it. Its error then says little.
    """

    feeds: Mapping[str, Any]
    expected: Mapping[int, Tensor]
    where: str = ""
    is_made_up: bool = False
    is_fitted: bool = False


def relative_error(actual: Tensor, expected: Tensor, usual: float = 0.0) -> float:
    """Return the root mean square of the differences, over that of `expected` or else `usual`.

    Elements that are exactly equal are left out, since a mask's huge fill value would hide any
    error. For integers it is the share of the elements that differ.
    """
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return math.inf
    differ = (actual != expected) & ~(actual.isnan() & expected.isnan())
    if not (count := int(differ.sum())):
        return 0.0
    if not expected.is_floating_point():
        return count / differ.numel()
    if count < differ.numel():
        actual, expected = (torch.where(differ, item, 0) for item in (actual, expected))
    wide = expected.double()
    scale = max(float(wide.norm()), usual * math.sqrt(count))
    error = float((actual - wide).norm()) / scale if scale else math.inf
    return math.inf if math.isnan(error) else error


def centred(logits: Tensor) -> Tensor:
    """Take each row's mean away, as softmax ignores it."""
    return logits - logits.nan_to_num(0, 0, 0).mean(-1, keepdim=True)


class Measure:
    """Compares models with eager on some cases.

    Attributes:
        are_logits: Whether the outputs are `centred` first.
        quick: A small case to measure single layers on. By default it is the one with most error.
    """

    def __init__(self, cases: Sequence[Case], runner: Runner, are_logits: bool = False) -> None:
        self.cases, self.runner, self.are_logits = list(cases), runner, are_logits
        self.quick: Case | None = None
        self._usual = {}
        for position in cases[0].expected:
            small = [case.expected[position].flatten().double() for case in self.held_out]
            if small := [item for item in small if 0 < len(item) < _FEW]:
                typical = torch.stack([item.square().mean().sqrt() for item in small]).nanmedian()
                self._usual[position] = float(typical.nan_to_num(0.0, 0.0))

    def error(self, actual: Sequence[Tensor], expected: Mapping[int, Tensor]) -> float:
        """Return the error of the output that has the largest."""
        errors = [0.0]
        for position, wanted in expected.items():
            pair = [actual[position], wanted]
            if self.are_logits:
                pair = [centred(item) for item in pair]
            usual = self._usual.get(position, 0.0) if wanted.numel() < _FEW else 0.0
            errors.append(relative_error(pair[0], pair[1], usual))
        return max(errors)

    @contextlib.contextmanager
    def loaded(self, model: ir.Model) -> Iterator[running.Loaded]:
        """Yield a model that is saved to a scratch file."""
        with saving.staged(None) as path:
            saving.write(model, path)
            with running.opened(path, self.runner) as run:
                run.load()
                yield run

    def errors(self, run: running.Loaded) -> Iterator[float]:
        """Yield the error on each case that nothing was fitted to. A failure counts as infinite."""
        for case in self.held_out:
            try:
                yield self.error(run(case.feeds, SECONDS), case.expected)
            except CallError:
                yield math.inf

    def of_file(self, path: pathlib.Path) -> float:
        """Return a saved model's largest error."""
        with running.opened(path, self.runner) as run:
            return max(self.errors(run))

    @property
    def held_out(self) -> list[Case]:
        """The cases that no weight is fitted to."""
        return [case for case in self.cases if not case.is_fitted]


def with_ranges(model: ir.Model) -> tuple[ir.Model, list[str]]:
    """Add an output with the largest finite magnitude in each float32 value, and name these."""
    writer = Writer(model.clone())
    graph, zero, largest = writer.model.graph, writer.constant(0), []
    values = [*graph.inputs, *(value for node in graph for value in node.outputs if value.name)]
    values = [value for value in values if value.type == ir.TensorType(ir.DataType.FLOAT)]
    for value in values:
        # The further zero gives an empty tensor a maximum.
        flat = writer.node("Concat", writer.node("Flatten", value, axis=0), _row(writer), axis=1)
        sizes = writer.node("Abs", flat)
        is_finite = writer.node("Less", sizes, writer.constant(math.inf))
        largest.append(writer.reduce("ReduceMax", writer.node("Where", is_finite, sizes, zero), 1))
    graph.outputs.append(writer.node("Concat", *largest, _row(writer), axis=1))
    return writer.model, [str(value.name) for value in values]


def _row(writer: Writer) -> ir.Value:
    return writer.constant([[0]])


def with_inputs(model: ir.Model, layers: Mapping[str, Layer]) -> tuple[ir.Model, dict[str, int]]:
    """Add outputs for what the layers' products get, and return each layer's position."""
    writer, positions = Writer(model.clone()), dict[str, int]()
    graph, values = writer.model.graph, ir.convenience.create_value_mapping(writer.model.graph)
    found = {}
    for name, layer in layers.items():
        if len(layer.products) == 1:
            source = str(operand(layer.products[0], 0).name)
            if source not in positions:
                positions[source] = len(graph.outputs)
                graph.outputs.append(writer.node("Identity", values[source]))
            found[name] = positions[source]
    return writer.model, found
