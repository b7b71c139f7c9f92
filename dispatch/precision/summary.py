"""What the report says about a narrowed model."""

import collections
import dataclasses
import math
from collections.abc import Iterator

import onnx_ir as ir

from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic
from dispatch.precision import forms
from dispatch.precision.layers import Layer
from dispatch.precision.search import Choice

_HEIGHTS, _BAR, _MOST_COLUMNS = "▁▂▃▄▅▆▇█", 20, 80


@dataclasses.dataclass
class Outcome:
    """What the search found. Layers go by their weights' names.

    Attributes:
        errors: The error that each layer causes in its narrowest form, with all others wide.
        reasons: Why a layer was never tried in a narrow form.
        error: The error of `model`.
    """

    precision: str
    tolerance: float
    wide: ir.Model
    model: ir.Model
    layers: dict[str, Layer]
    chosen: Choice
    errors: dict[str, float]
    reasons: dict[str, str]
    error: float = 0.0

    def diagnostics(self, error: float, cases: int) -> list[Diagnostic]:
        """Describe the model, given the error that its saved file has on so many cases."""
        size, before = _size(self.model), _size(self.wide)
        headline = (
            f"with {self.precision} the weights take {_bytes(size)}, {size / before:.2f} of their "
            f"size, and the measured error is {error:.2g}, within {self.tolerance:.2g}"
        )
        counts = collections.Counter(form.name for form in self.chosen.values())
        wide = [self.layers[name].name for name in self.chosen if self._is_wide(name)]
        notes = (
            "layers: " + ", ".join(f"{count} {name}" for name, count in counts.items()),
            *([f"wide: {', '.join(wide)}"] if wide else []),
            f"the error is the largest of any output on {cases} input{'s' * (cases > 1)}",
        )
        found = [Diagnostic(rules.NARROWED, headline, notes=notes)]
        return [*found, *self.plot(), *self._wide_layers()]

    def plot(self) -> list[Diagnostic]:
        """Draw all layers' errors in one line, and then each as a bar, the largest first."""
        if not self.errors:
            return []
        top = max((error for error in self.errors.values() if error < math.inf), default=0) or 1
        shares = {name: min(error / top, 1) for name, error in self.errors.items()}
        heights, step = list(shares.values()), math.ceil(len(shares) / _MOST_COLUMNS)
        line = "".join(
            _HEIGHTS[round(max(heights[start : start + step]) * (len(_HEIGHTS) - 1))]
            for start in range(0, len(heights), step)
        )
        bars = [
            f"{'█' * round(shares[name] * _BAR):░<{_BAR}} {self.errors[name]:.1e} "
            f"{self.layers[name].name} ({self.chosen[name].name})"
            for name in sorted(shares, key=lambda name: -self.errors[name])
        ]
        headline = f"the error of {self.precision} by layer, first to last: {line}"
        return [Diagnostic(rules.ERROR_BY_LAYER, headline, notes=tuple(bars))]

    def _is_wide(self, name: str) -> bool:
        return not forms.is_narrow(self.chosen[name], self.precision)

    def _wide_layers(self) -> Iterator[Diagnostic]:
        for name, form in self.chosen.items():
            if self._is_wide(name) or (self.precision, form.bits) == ("int4", 8):
                states = {forms.WIDE: "wide", forms.FLOAT16: "wide, in float16"}
                layer, state = self.layers[name], states.get(form, "at int8")
                reason = self.reasons.get(name)
                reason = reason or f"narrowed alone, it causes an error of {self.errors[name]:.2g}"
                headline = f"{layer.name} stayed {state}: {reason}"
                yield Diagnostic(rules.STAYED_WIDE, headline, location=layer.location)


def _size(model: ir.Model) -> int:
    tensors = [value.const_value for value in model.graph.initializers.values()]
    return sum(tensor.nbytes for tensor in tensors if tensor is not None)


def _bytes(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e5 else f"{count / 1e3:.1f} kB"
