"""Patterns that restate a node of an older opset as a newer one spells it."""

from typing import Any

from onnxscript import opset20

from dispatch.patterns.pattern import pattern

newer: Any = opset20


@pattern("DFT", since=20)
def transform_with_axis_input(
    signal: Any, length: Any = None, *, axis: int, inverse: int, onesided: int
) -> Any:
    """Opset 20 made the axis an input."""
    return newer.DFT(signal, length, axis, inverse=inverse, onesided=onesided)


@pattern("GridSample", since=20)
def sampling_with_new_mode_names(x: Any, grid: Any, *, mode: str, **attributes: Any) -> Any:
    """Opset 20 takes any number of axes, so its modes lost their `bi`."""
    if not mode.startswith("bi"):
        raise NotImplementedError("the mode has its new name already")
    return newer.GridSample(x, grid, mode=mode.removeprefix("bi"), **attributes)
