"""Runs the probes of a node on a runtime and on the references, and reaches a verdict."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from dispatch.graph.schemas import RANDOM
from dispatch.processes.child import CallError, Child, DeathError
from dispatch.targets.onnxruntime import sessions
from dispatch.targets.probing import comparison, probes, references, values
from dispatch.targets.probing.probes import Probe
from dispatch.targets.probing.questions import ELEMENTWISE
from dispatch.targets.probing.values import Array
from dispatch.targets.probing.verdicts import AVOIDED, NOT_FINITE
from dispatch.targets.protocol import LEGAL, TypedNode, Verdict, short

_REFERENCE_SECONDS = 60.0
_GUESSES = 8
_LARGE = "very large integers"
# These convert between dtypes, so the references must not be given a wider one.
_CONVERTING = frozenset(
    "BitCast Cast CastLike ConstantOfShape DequantizeLinear EyeLike QuantizeLinear".split()
)
_WEIGHTED = frozenset(
    """BatchNormalization Conv ConvTranspose DeformConv Gemm GroupNormalization GRU
    InstanceNormalization LayerNormalization LSTM MatMul PRelu RMSNormalization RNN""".split()
)
_REFERENCES = Child(references.evaluate)

# A reference's name, and its results.
Answer = tuple[str, list[Array]]


class Trial:
    """Probes one node on one runtime."""

    def __init__(
        self,
        node: TypedNode,
        name: str,
        run: Callable[[bytes, Mapping[str, Array]], list[Array]],
        trusts_onnxruntime: bool,
    ) -> None:
        """`run` raises a CallError. ONNX Runtime is no reference for nodes that it gets wrong."""
        self.node, self.name, self.run = node, name, run
        self.has_hung = False
        self.consulted = [references.ONNX]
        if trusts_onnxruntime and sessions.is_installed():
            self.consulted.insert(0, references.ONNXRUNTIME)

    def verdict(self, candidates: Iterator[Probe]) -> Verdict:
        """Judge the node by the first probe that a reference can run."""
        first, fallback = None, None
        for probe in itertools.islice(candidates, _GUESSES):
            first = first or probe
            answers = self._answers(probe.model, probe.ordinary)
            if (answer := next(answers, None)) is None:
                continue
            # A guessed size may have left nothing to compute, as a small image does for a pool.
            if any(result.size for result in answer[1]):
                return self._compare(probe, answer, answers)
            fallback = fallback or (probe, answer, answers)
        if fallback is not None:
            return self._compare(*fallback)
        if first is None:
            return Verdict(None, f"no probe of {self.node} could be made for {self.name}")
        return self._without_reference(first)

    def _without_reference(self, probe: Probe) -> Verdict:
        try:
            self.run(probe.model.SerializeToString(), probe.ordinary)
        except DeathError as error:
            return self._failure(error)
        except CallError as error:
            # Nothing shows that the made-up inputs were valid, so the error may be theirs.
            reason = f"neither {self.name} nor a reference ran a probe of {self.node}"
            return Verdict(None, f"{reason}: {summarise(error)}")
        return LEGAL

    def _compare(self, probe: Probe, answer: Answer, others: Iterator[Answer]) -> Verdict:
        for output, result in zip(probe.model.graph.output, answer[1], strict=True):
            if not output.type.tensor_type.HasField("shape"):
                unknown = [onnx.TensorShapeProto.Dimension()] * result.ndim
                output.type.tensor_type.shape.CopyFrom(onnx.TensorShapeProto(dim=unknown))
        model = probe.model.SerializeToString()
        try:
            actual = self.run(model, probe.ordinary)
        except CallError as error:
            if not isinstance(error, DeathError) and self._runs_with_constant_weights(probe):
                return Verdict(None, f"{self.name} runs {self.node} only with constant weights")
            return self._failure(error)
        answers = itertools.chain([answer], others)
        # A NaN that an ordinary input leads to, as in Sqrt(-1), is judged with the extreme values.
        only_finite = all(values.finite(array).all() for array in probe.ordinary.values())
        fault, consulted = self._fault(actual, probe.ordinary, answers, only_finite)
        if fault and consulted == [references.ONNX] and self.node.op_type in references.DOUBTED:
            reason = f"{self.name} and {references.ONNX} disagree on {self.node}"
            return Verdict(None, f"{reason}, and either may be right: {fault}")
        if fault and comparison.only_lowers_limits(actual, answer[1]):
            return Verdict(True, f"{self.name} runs {self.node} wrongly on {_LARGE}: {fault}")
        if fault:
            return self._wrong(fault)
        return LEGAL if probe.extreme is None else self._on_extremes(probe, model, probe.extreme)

    def _on_extremes(self, probe: Probe, model: bytes, inputs: Mapping[str, Array]) -> Verdict:
        """A fault here leaves the node usable, under a remark that says where it is wrong."""
        try:
            actual = self.run(model, inputs)
        except CallError as error:
            fault: str | None = summarise(error)
            finite_fault = fault
        else:
            answers = itertools.tee(self._answers(probe.model, inputs))
            fault, _ = self._fault(actual, inputs, answers[0])
            finite_fault = fault and self._fault(actual, inputs, answers[1], only_finite=True)[0]
        if not fault:
            return LEGAL
        # Ordinary sums overflow a narrow integer, so its limits are no corner case.
        kinds = [short(kind) for kind in (*self.node.inputs, *self.node.outputs) if kind]
        if all(re.fullmatch(r"u?int(8|16)|bool", kind) for kind in kinds):
            return self._wrong(fault)
        start = f"{self.name} runs {self.node} wrongly on"
        if self.node.op_type == "TopK":
            return Verdict(True, f"{start} equal or very large values: {fault}", cost=AVOIDED)
        if "float" not in kinds[0]:
            return Verdict(True, f"{start} {_LARGE}: {fault}")
        if finite_fault and self.node.op_type in ELEMENTWISE:
            return Verdict(True, f"{start} extreme values: {finite_fault}", cost=AVOIDED)
        return Verdict(True, f"{start} {NOT_FINITE}: {fault}", cost=AVOIDED)

    def _fault(
        self,
        actual: Sequence[Array],
        inputs: Mapping[str, Array],
        answers: Iterator[Answer],
        only_finite: bool = False,
    ) -> tuple[str | None, list[str]]:
        """Each reference has faults of its own, so agreeing with either one is enough."""
        operands = list(inputs.values()) if self.node.op_type in ELEMENTWISE else []
        # A cast to a half float must round to the nearest, and not cut off.
        is_exact = self.node.op_type == "Cast" and "float16" in str(self.node.outputs[0])
        first, consulted = None, []
        for reference, expected in answers:
            if self.node.op_type in RANDOM:
                fault = comparison.mismatch_of_form(actual, expected)
            else:
                fault = comparison.mismatch(actual, expected, operands, only_finite, is_exact)
            if fault is None:
                return None, []
            first = first or fault
            consulted.append(reference)
        return first, consulted

    def _answers(self, model: onnx.ModelProto, inputs: Mapping[str, Array]) -> Iterator[Answer]:
        elements = [output.type.tensor_type.elem_type for output in model.graph.output]
        if not self.node.domain and self.node.op_type not in _CONVERTING | RANDOM:
            model, inputs = probes.in_float32(model, inputs)
        serialised = model.SerializeToString()
        for reference in self.consulted:
            try:
                results = _REFERENCES.call(
                    reference, serialised, inputs, seconds=_REFERENCE_SECONDS
                )
            except CallError:
                continue
            if len(results) == len(elements):
                yield reference, list(map(_converted, results, elements))

    def _runs_with_constant_weights(self, probe: Probe) -> bool:
        """A node does not show which of its large inputs are weights, and some runtimes care."""
        stored = probes.with_constant_weights(probe)
        if len(stored.ordinary) == len(probe.ordinary) or self.node.op_type not in _WEIGHTED:
            return False
        try:
            self.run(stored.model.SerializeToString(), stored.ordinary)
        except CallError:
            return False
        return True

    def _failure(self, error: CallError) -> Verdict:
        self.has_hung = isinstance(error, DeathError) and error.overran
        return Verdict(False, f"{self.name} cannot run {self.node}: {summarise(error)}")

    def _wrong(self, fault: str) -> Verdict:
        return Verdict(False, f"{self.name} runs {self.node} wrongly: {fault}", wrong=True)


def _converted(result: Array, element: Any) -> Array:
    with np.errstate(all="ignore"):
        return result.astype(onnx.helper.tensor_dtype_to_np_dtype(element))


def summarise(error: CallError) -> str:
    """Keep an error's name and its end. Native runtimes begin with where in their code it arose."""
    name, _, message = str(error).partition(": ")
    message = " ".join(message.split())
    return f"{name}: {message if len(message) <= 140 else '...' + message[-137:]}".rstrip(": ")
