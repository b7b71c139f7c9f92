"""Type-correct dispatch of aten operators to ONNX functions, or the exact reason why not."""

import importlib
from typing import TYPE_CHECKING, Any

from dispatch.version import VERSION as __version__  # noqa: F401

if TYPE_CHECKING:
    from dispatch.api.application import apply
    from dispatch.api.entry_points import check, export
    from dispatch.builtin.registry import Registry
    from dispatch.diagnostics.record import Diagnostic, Location
    from dispatch.diagnostics.report import DispatchError, Report
    from dispatch.diagnostics.rules import Level, Rule
    from dispatch.legalising.pattern import Pattern
    from dispatch.matching.candidates import Candidate, Cast, Score
    from dispatch.matching.dispatcher import Dispatcher
    from dispatch.matching.match import Match, MatchKind
    from dispatch.matching.overload import Decomposition
    from dispatch.options import Options
    from dispatch.targets.base import BaseTarget
    from dispatch.targets.onnxruntime.kernels import KernelTarget
    from dispatch.targets.probing.runtime_target import RuntimeTarget
    from dispatch.targets.protocol import Target, TypedNode, Verdict
    from dispatch.targets.runner import Runner

__all__ = [
    "BaseTarget",
    "Candidate",
    "Cast",
    "Decomposition",
    "Diagnostic",
    "DispatchError",
    "Dispatcher",
    "KernelTarget",
    "Level",
    "Location",
    "Match",
    "MatchKind",
    "Options",
    "Pattern",
    "Registry",
    "Report",
    "Rule",
    "Runner",
    "RuntimeTarget",
    "Score",
    "Target",
    "TypedNode",
    "Verdict",
    "apply",
    "check",
    "export",
]

# Names load on first use, so that `aten-dispatch --help` need not wait for torch.
_MODULES = {
    "builtin.registry": ["Registry"],
    "diagnostics.record": ["Diagnostic", "Location"],
    "diagnostics.report": ["DispatchError", "Report"],
    "diagnostics.rules": ["Level", "Rule"],
    "api.application": ["apply"],
    "api.entry_points": ["check", "export"],
    "matching.candidates": ["Candidate", "Cast", "Score"],
    "legalising.pattern": ["Pattern"],
    "options": ["Options"],
    "matching.match": ["Match", "MatchKind"],
    "matching.dispatcher": ["Dispatcher"],
    "matching.overload": ["Decomposition"],
    "targets.base": ["BaseTarget"],
    "targets.runner": ["Runner"],
    "targets.onnxruntime.kernels": ["KernelTarget"],
    "targets.probing.runtime_target": ["RuntimeTarget"],
    "targets.protocol": ["Target", "TypedNode", "Verdict"],
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"dispatch.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'dispatch' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
