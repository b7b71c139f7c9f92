"""The one door to the private parts of torch's ONNX exporter.

Names are looked up when first used, so a torch release that moves one breaks only what needs it.
"""

import functools
import pkgutil
from typing import Any

import torch

from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic
from dispatch.diagnostics.report import DispatchError
from dispatch.version import TESTED_TORCH

_EXPORTER = "torch.onnx._internal.exporter"
_PATHS = {
    "functions": f"{_EXPORTER}._torchlib._torchlib_registry:get_torchlib_ops",
    "capture_strategies": f"{_EXPORTER}._capture_strategies:CAPTURE_STRATEGIES",
    "dynamic_recurrence": (
        f"{_EXPORTER}._capture_strategies:_patch_dynamic_shape_rnn_decompositions"
    ),
    "while_exporting": f"{_EXPORTER}._flags:set_onnx_exporting_flag",
    "named_dimensions": f"{_EXPORTER}._dynamic_shapes:convert_str_to_export_dim",
    "shapes_from_axes": f"{_EXPORTER}._dynamic_shapes:from_dynamic_axes_to_dynamic_shapes",
    "axis_names": f"{_EXPORTER}._dynamic_shapes:create_rename_mapping",
    "decomposition_table": f"{_EXPORTER}._decomp:create_onnx_friendly_decomposition_table",
    "remove_assertions": f"{_EXPORTER}._fx_passes:remove_assertion_nodes",
    "translate": f"{_EXPORTER}._core:_exported_program_to_onnx_program",
    "tracer": f"{_EXPORTER}._core:current_tracer",
    "rename_axes": f"{_EXPORTER}._ir_passes:rename_axis",
    "rename_inputs": f"{_EXPORTER}._ir_passes:rename_inputs",
    "rename_outputs": f"{_EXPORTER}._ir_passes:rename_outputs",
    "shape_settings": "torch.fx.experimental._config:patch",
}


def get(name: str) -> Any:
    """Return the current value of one private name."""
    module, _, attribute = _PATHS[name].partition(":")
    try:
        return getattr(_module(module), attribute)
    except (ImportError, AttributeError) as error:
        diagnostic = Diagnostic(
            rules.UNSUPPORTED_TORCH,
            f"torch {torch.__version__} has no {module}.{attribute}",
            help=f"install a tested release of torch: {' or '.join(TESTED_TORCH)}",
        )
        raise DispatchError([diagnostic]) from error


def require_all() -> None:
    """Fail before an export starts rather than in the middle of it."""
    for name in _PATHS:
        get(name)


_module = functools.cache(pkgutil.resolve_name)
