"""A target that learns what a runtime can do by running one node at a time on it."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dispatch import progress
from dispatch.diagnostics.rules import checked
from dispatch.graph import assumptions
from dispatch.processes.child import CallError, Child, DeathError
from dispatch.targets import cache, limits, runner
from dispatch.targets.onnxruntime import cpu_quirks
from dispatch.targets.probing import graph_faults, probes, questions
from dispatch.targets.probing.graph_faults import GraphFault
from dispatch.targets.probing.trial import Trial, summarise
from dispatch.targets.probing.values import Array
from dispatch.targets.probing.verdicts import RecordedTarget, from_record, to_record
from dispatch.targets.protocol import TypedNode, Verdict
from dispatch.targets.quirks import Effect, Quirks
from dispatch.targets.runner import Runner

# The runtime's limits are sought with the first of these operators and opsets that it runs.
_ADD = "Add(x, x)"
_SIMPLEST = ((_ADD, 13), ("Relu(x)", 13), (_ADD, 11), (_ADD, 18), (_ADD, 20), ("Identity(x)", 13))
_WRONG_ON_ONNXRUNTIME = Quirks(quirk for quirk in cpu_quirks.QUIRKS if quirk.effect is Effect.WRONG)


class RuntimeTarget(RecordedTarget):
    """Decides each node by running it alone on a runtime, and comparing with a reference.

    Args:
        name: What diagnostics call the runtime.
        run: Takes a serialised ONNX model and its input arrays by name, and returns the outputs
            in order. It is called only in a child process.
        timeout: The seconds that one probe may take before it counts as a hang.
        version: Part of the cache's key, beside `run` itself and the installed packages. Give what
            those do not show, such as the version of a driver or of a device's firmware.
    """

    is_slow_to_ask = True

    @checked
    def __init__(
        self,
        name: str,
        run: Callable[..., Any],
        *,
        timeout: float | int = 20,
        version: str | None = None,
    ) -> None:
        if not name.strip():
            raise ValueError("a runtime needs a name")
        if not 0 < timeout < math.inf:
            raise ValueError(f"timeout must be a positive number of seconds, not {timeout}")
        self.name, self._run, self._timeout = name, run, timeout
        self._child = Child(functools.partial(runner.run_to_arrays, run))
        identity = cache.fingerprint(run)
        # Without an identity, nothing tells this runtime from another of the same name.
        self._cache_name = (
            None
            if identity is None and version is None
            else f"probes-{cache.digest(name, identity, version, timeout)}"
        )
        self._hangs: dict[object, Verdict] = {}
        self._obstacle: DeathError | None = None
        self.probes_run = 0

    def __repr__(self) -> str:
        return f"RuntimeTarget({self.name!r})"

    @property
    def max_opset(self) -> int | None:  # type: ignore[override]
        """The newest opset that the runtime loads, if that could be found."""
        return self._limits[0]

    @property
    def max_ir_version(self) -> int | None:  # type: ignore[override]
        """The newest IR version that the runtime loads, if that could be found."""
        return self._limits[1]

    def has_fault(self, fault: GraphFault) -> bool:
        """Say whether the runtime has a fault that no single node shows."""
        if fault.value not in self.verdicts:
            try:
                is_shown = graph_faults.is_shown(fault, self._run_probe)
            except (CallError, ValueError):
                is_shown = False  # It lacks one of the operators, which their own probes report.
            verdict = self.verdicts[fault.value] = Verdict(not is_shown)
            self._remember(to_record(fault.value, verdict))
        return super().has_fault(fault)

    def runner(self) -> Runner:
        """Verify with the function that runs the probes."""
        return Runner(self.name, functools.partial(runner.load_for, self._run))

    @functools.cached_property
    def _records(self) -> list[Any]:
        return list(cache.read(self._cache_name)) if self._cache_name else []

    @functools.cached_property
    def verdicts(self) -> dict[str, Verdict]:  # type: ignore[override]
        """What has been probed, in this process or in an earlier one."""
        return dict(from_record(item) for item in self._records if "node" in item)

    @functools.cached_property
    def _limits(self) -> Sequence[int | None]:
        for record in self._records:
            if "limits" in record:
                return list(record["limits"])
        with progress.shown():
            progress.step(f"probing {self.name}: opsets")
            found = self._find_limits()
        if found is None:
            # The cause may pass, as with a device that is not plugged in, so nothing is kept.
            self._cache_name = None
        self._remember({"limits": found})
        return found or (None, None)

    def _remember(self, record: object) -> None:
        if self._cache_name is not None:
            cache.append(self._cache_name, record)

    def _run_probe(self, model: bytes, inputs: Mapping[str, Array]) -> list[Array]:
        self.probes_run += 1
        results: list[Array] = self._child.call(model, dict(inputs), seconds=self._timeout)
        return results

    def _find_limits(self) -> Sequence[int] | None:
        deaths: list[DeathError] = []

        def loads(model: bytes) -> bool:
            try:
                self._run_probe(model, {"x": np.ones((2, 3), np.float32)})
            except CallError as error:
                deaths.extend([error] if isinstance(error, DeathError) else [])
                return False
            return True

        for tried, (body, opset) in enumerate(_SIMPLEST, 1):
            if found := limits.find(loads, body, opset):
                return found
            if len(deaths) == tried == 2:
                self._obstacle = deaths[0]
                break
        return None

    def _answer(self, question: TypedNode, node: TypedNode) -> Verdict:
        if (key := questions.key(question)) in self.verdicts:
            return self.verdicts[key]
        # Each hang costs the whole time limit, so nodes of the same kind are not tried again.
        kind = question.domain, question.op_type, question.inputs
        if self._obstacle is not None:
            reason = f"{self.name} runs not even the simplest model: {summarise(self._obstacle)}"
            return Verdict(False, reason)
        verdict = self._hangs.get(kind)
        if verdict is None:
            with progress.shown():
                progress.step(f"probing {self.name}: {node} ({len(self.verdicts)} done)")
                trial = Trial(question, self.name, self._run_probe, _is_right_on_onnxruntime(node))
                verdict = trial.verdict(self._candidates(question, node))
            if trial.has_hung:
                self._hangs[kind] = verdict
        self.verdicts[key] = verdict
        self._remember(to_record(key, verdict))
        return verdict

    def _candidates(self, question: TypedNode, node: TypedNode) -> Iterator[probes.Probe]:
        yield from probes.candidates(question, self.max_ir_version)
        # Shrinking may have broken a relation between sizes that only the operator knows.
        if (whole := questions.at_own_size(node)) != question:
            yield from probes.candidates(whole, self.max_ir_version)


def _is_right_on_onnxruntime(node: TypedNode) -> bool:
    # The verdict is kept, so it must not depend on what this export may assume.
    with assumptions.finite(False):
        return _WRONG_ON_ONNXRUNTIME.verdict(node) is None
