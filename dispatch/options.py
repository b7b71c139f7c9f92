"""The options of `export` and `check`, declared once."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, SupportsIndex

import onnx_ir as ir
from torch.onnx import OperatorExportTypes, TrainingMode

from dispatch.builtin.registry import Registry
from dispatch.diagnostics.rules import Rule, checked
from dispatch.legalising.legaliser import Legaliser
from dispatch.legalising.objections import Grade
from dispatch.legalising.pattern import Pattern
from dispatch.matching.dispatcher import SilentDispatcher
from dispatch.matching.registry import DEFAULT_OPSET
from dispatch.targets import selection
from dispatch.targets.judge import Judge
from dispatch.targets.narrow_kernels import BLOCKS_OPSET
from dispatch.targets.selection import TargetLike

Repair = Literal["safe", "lossy", "off"]
Precision = Literal["float16", "int8", "int4"]
TranslationTable = Mapping[Any, Callable[..., Any] | Sequence[Callable[..., Any]]]
# torch reads its switches by their truth, and older scripts pass None or 1.
Flag = int | None

_GRADES = {"off": Grade.NATIVE, "safe": Grade.SAFE, "lossy": Grade.LOSSY}


@checked
@dataclasses.dataclass(frozen=True)
class Options:
    """The keywords of `export` and `check`. Those not described here are `torch.onnx.export`'s.

    Attributes:
        target: The runtime to export for: a name, the path of a target file, or a `Target`.
        registry: The overloads; by default `Registry.from_torchlib()`.
        opset_version: By default the registry's, or the target's newest if that is lower.
        repair: "safe" allows casts that keep the answer, "lossy" any, and "off" none.
        verify: Run the file and compare it with eager; with "nodes", each node as well.
        verify_inputs: Further `args` to verify with. Giving any turns `verify` on.
        tolerance: The relative error that verification and `precision` allow. By default the
            first is measured, and each precision has its own.
        precision: Narrow as many layers to this as keep the outputs within `tolerance`.
        guard_sizes: Make a run stop where the file could differ from eager.
        expose_state: Make inputs and outputs of what `forward` changes: by default of all that
            bears on answers, with True of everything, and with False of nothing.
        assume_finite: Your word that no NaN or infinity arrives, so that their guards can go.
        contrib: Allow the runtime's own operators.
        warnings_as_errors: Refuse the model if there is a warning.
        rules: Rules of your own, whose finders see each node.
        patterns: Patterns of your own, for nodes that the target does not take.
        passes: In-place passes of your own. They run after optimisation, and are verified.
        custom_translation_table: A function, or a list of overloads, for each operator.
        do_constant_folding: If False, each weight keeps its name and its values.
    """

    target: TargetLike = "onnxruntime"
    registry: Registry | None = None
    opset_version: SupportsIndex | None = None
    repair: Repair = "safe"
    verify: bool | Literal["nodes"] = True
    verify_inputs: Sequence[Any] = ()
    tolerance: float | int | None = None
    precision: Precision | None = None
    guard_sizes: bool = True
    expose_state: bool | None = None
    assume_finite: bool = False
    contrib: bool = False
    warnings_as_errors: bool = False
    rules: Sequence[Rule] = ()
    patterns: Sequence[Pattern] = ()
    passes: Sequence[ir.passes.PassBase] = ()
    kwargs: Mapping[str, Any] | None = None
    input_names: Sequence[str] | None = None
    output_names: Sequence[str] | None = None
    dynamic_shapes: Any = None
    dynamic_axes: Mapping[str, Any] | None = None
    custom_translation_table: TranslationTable | None = None
    optimize: Flag = True
    export_params: Flag = True
    keep_initializers_as_inputs: Flag = False
    do_constant_folding: Flag = True
    custom_opsets: Mapping[str, int] | None = None
    dynamo: Flag = True
    training: TrainingMode | Flag = TrainingMode.EVAL
    operator_export_type: OperatorExportTypes | None = OperatorExportTypes.ONNX
    export_modules_as_functions: Flag | Collection[Any] = False

    def __post_init__(self) -> None:
        if self.tolerance is not None and not 0 <= self.tolerance < math.inf:
            raise ValueError(f"tolerance is a relative error from 0 up, not {self.tolerance}")
        if self.precision and self.keeps_weights:
            raise ValueError(
                "precision= is measured for these very weights, so it does not go with "
                "export_params=False, keep_initializers_as_inputs or do_constant_folding=False"
            )

    @functools.cached_property
    def judge(self) -> Judge:
        """The target, at the model's opset."""
        target = selection.select(self.target)
        newest = target.newest_opset
        usual = max(DEFAULT_OPSET, BLOCKS_OPSET) if self.precision == "int4" else DEFAULT_OPSET
        opset = min(usual if self.registry is None else self.registry.opset, newest)
        if self.opset_version is not None:
            opset = operator.index(self.opset_version)
        if not 1 <= opset <= newest:
            raise ValueError(f"the opset must be from 1 to {newest} for this target, not {opset}")
        return Judge(target, opset)

    @functools.cached_property
    def dispatcher(self) -> SilentDispatcher:
        """The dispatcher over a copy of the caller's registry, so later changes do not count."""
        if self.registry is None and not self.custom_translation_table:
            return _builtin_dispatcher(self.opset)
        registry = (self.registry or Registry.from_torchlib()).copy(self.opset)
        for name, functions in (self.custom_translation_table or {}).items():
            # Of two that fit equally well, the newer wins, and a list's first is meant to.
            for function in [functions] if callable(functions) else reversed(functions):
                registry.register(name, function)
        return SilentDispatcher(registry)

    @property
    def opset(self) -> int:
        """The model's opset."""
        return self.judge.opset

    @property
    def allowed(self) -> Grade:
        """The gravest repair that may be made."""
        return _GRADES[self.repair]

    @property
    def weights_are_inputs(self) -> bool:
        """Whether the file lists its weights as inputs, as it must if it does not store them."""
        return bool(self.keep_initializers_as_inputs or not self.export_params)

    @property
    def keeps_weights(self) -> bool:
        """Whether each weight has to stay as it is, so that another can take its place."""
        return self.weights_are_inputs or not self.do_constant_folding

    @property
    def is_verified(self) -> bool:
        """Whether the file is run."""
        return bool(self.verify or self.verify_inputs)

    def legaliser(self) -> Legaliser:
        """Return a legaliser for one graph."""
        return Legaliser(self.judge, self.allowed, self.patterns)


@functools.lru_cache(maxsize=4)
def _builtin_dispatcher(opset: int) -> SilentDispatcher:
    return SilentDispatcher(Registry.from_torchlib(opset))
