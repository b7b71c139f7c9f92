"""Loads the built-in overloads: torchlib's, and the supplements over them."""

import collections
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from onnxscript.function_libs.torch_lib import ops, registration

from dispatch import overloads
from dispatch._torch import internals
from dispatch.builtin import corrections
from dispatch.diagnostics import report
from dispatch.diagnostics.report import DispatchError
from dispatch.diagnostics.rules import Level
from dispatch.graph.schemas import SOURCE_OPSET
from dispatch.matching import operators
from dispatch.matching.overload import Overload, Precedence
from dispatch.matching.registry import Overloads

del ops  # Importing it fills onnxscript's registry.


def _functions() -> Iterator[tuple[str, Any, bool, int | None]]:
    # onnxscript's own listing parses every function's source again, which takes most of a second.
    for name, entry in registration.default_registry.items():
        if not name.startswith("internal::") and name != "aten::getitem":
            name = name.removesuffix(".default")
            yield from ((name, function, False, None) for function in entry.overloads)
            yield from ((name, function, True, None) for function in entry.complex)
    try:
        torch_functions = internals.functions()
    except DispatchError as error:
        report.log(dataclasses.replace(item, level=Level.WARNING) for item in error.diagnostics)
        return
    for entry in torch_functions:
        name = operators.identify(entry.fx_target).name
        if name not in corrections.SUPERSEDED_IN_TORCH:
            since = entry.opset_introduced if entry.opset_introduced > SOURCE_OPSET else None
            yield name, entry.onnx_function, entry.is_complex, since


@functools.cache
def plain() -> Overloads:
    """Return onnxscript's and torch's functions, by operator."""
    table: dict[str, tuple[Overload, ...]] = collections.defaultdict(tuple)
    for name, function, is_complex, since in _functions():
        correct = corrections.for_function(function.__name__)
        precedence, order = Precedence.TORCHLIB, -len(table[name])
        table[name] += (
            Overload(name, function, False, precedence, order, since, is_complex, correct=correct),
        )
    return dict(table)


@functools.cache
def supplemented() -> Overloads:
    """Return the same, with this package's overloads over them."""
    table = dict(plain())
    for item in overloads.SUPPLEMENTS.custom_overloads():
        precedence = min(item.precedence, Precedence.SUPPLEMENT)
        supplement = dataclasses.replace(item, custom=False, precedence=precedence)
        table[item.operator] = (*table.get(item.operator, ()), supplement)
    return table
