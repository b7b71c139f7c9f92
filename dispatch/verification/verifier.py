"""Compares a model with eager PyTorch: on its example, at other sizes, and on the user's inputs."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from dispatch.capture import comparison, eager, example_arguments, functional_form
from dispatch.capture.source import Source
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, describe_exception
from dispatch.legalising.objections import Grade
from dispatch.lowering import state
from dispatch.matching.arguments import example_of
from dispatch.options import Options
from dispatch.passes import weights
from dispatch.sizes import axes, guarding
from dispatch.sizes.search import Space
from dispatch.verification import node_verification, running


class _Case(NamedTuple):
    """Arguments to compare on. Those that we made up may be ones that eager refuses."""

    source: Source
    description: str
    is_made_up: bool = False


def verify(
    source: Source, translated: torch.onnx.ONNXProgram, options: Options
) -> list[Diagnostic]:
    """Return the first mismatch. Nodes are compared on request, or to explain the whole."""
    weights.require(translated.model, "verify")
    others = [
        example_arguments.with_other_arguments(source, item) for item in options.verify_inputs
    ]
    program = translated.exported_program
    assert program is not None
    if not source.args and not source.kwargs and program.graph_signature.user_inputs:
        raise ValueError("verification needs example arguments, and the program has none")
    cases = [_Case(source, "")]
    cases += [_Case(item, f" on verify_inputs[{i}]") for i, item in enumerate(others)]
    for case in cases[1:]:
        _require_declared_sizes(case, program)
    cases += _other_sizes(source, translated)
    verifier = _Verifier(program, options)
    with contextlib.ExitStack() as stack:
        try:
            run = stack.enter_context(running.loaded(translated.model, options))
        except Exception as error:
            return verifier.mismatch(cases[0], verifier.raised(error))
        for case in cases:
            if fault := verifier.difference(case, run):
                return verifier.mismatch(case, fault)
    if options.verify == "nodes" or verifier.is_random:
        return node_verification.compare(source, program, options)
    return []


def _require_declared_sizes(case: _Case, program: ExportedProgram) -> None:
    placeholders = program.graph.find_nodes(op="placeholder")
    pairs = zip(placeholders, program.graph_signature.input_specs, strict=True)
    inputs = [node for node, spec in pairs if spec.kind is InputKind.USER_INPUT]
    for node, given in zip(inputs, case.source.leaves(program), strict=False):
        sizes = (getattr(item, "shape", ()) for item in (example_of(node), given))
        for axis, (declared, size) in enumerate(zip(*sizes, strict=False)):
            if type(declared) is int and declared != size:
                raise ValueError(
                    f"axis {axis} of {node.name} has the size {size}{case.description}, but the "
                    f"model takes only {declared}: name that axis in dynamic_shapes"
                )


def _other_sizes(source: Source, translated: torch.onnx.ONNXProgram) -> Iterator[_Case]:
    program = translated.exported_program
    assert program is not None
    found = axes.of(source, program)
    if isinstance(source.model, ExportedProgram):
        found = axes.within_the_programs_ranges(found, program)
    space = Space(found)
    enforced = translated.model.meta.get(guarding.ENFORCED, ())
    for sizes in space.spread():
        if not any(space.breaks(condition, sizes) for condition in enforced):
            spelled = ", ".join(f"{axis} == {size}" for axis, size in sizes.items())
            yield _Case(axes.resized(source, program, sizes), f" where {spelled}", True)


class _Verifier:
    """Compares one finished model with its eager original."""

    def __init__(self, program: ExportedProgram, options: Options) -> None:
        self._program, self._options = program, options
        modules = functional_form.graph_modules(program)
        nodes = [node for module in modules for node in module.graph.nodes]
        self.is_random = any(map(node_verification.is_random, nodes))
        self._changes = state.changes(program) if options.expose_state else []
        # A result is only as precise as the narrowest float on the way to it.
        seen = {getattr(example_of(node), "dtype", None) for node in nodes}
        seen.add(torch.float32 if options.allowed is Grade.LOSSY else torch.float64)
        self._tolerance = max(
            item for dtype, item in comparison.TOLERANCES.items() if dtype in seen
        )

    def difference(self, case: _Case, run: running.Run) -> str | None:
        """Describe how the model differs on one case, if it does."""
        try:
            expected = self._expected(eager.run(case.source, self._program))
        except Exception as error:
            if case.is_made_up:
                return None
            raise ValueError(
                f"eager PyTorch cannot run the model{case.description}: {describe_exception(error)}"
            ) from error
        try:
            actual = run(self._inputs(case.source))
        except Exception as error:
            return self.raised(error)
        return None if self.is_random else comparison.difference(actual, expected, self._tolerance)

    def raised(self, error: Exception) -> str:
        return f"{running.name(self._options)} raised {describe_exception(error)}"

    def mismatch(self, case: _Case, fault: str) -> list[Diagnostic]:
        headline = f"the model differs from eager PyTorch{case.description}"
        whole = Diagnostic(rules.MODEL_MISMATCH, headline, notes=(fault,))
        return [whole, *node_verification.compare(case.source, self._program, self._options)]

    def _user_specs(self) -> list[Any]:
        specs = self._program.graph_signature.input_specs
        return [spec for spec in specs if spec.kind is InputKind.USER_INPUT]

    def _inputs(self, source: Source) -> list[Any]:
        pairs = zip(self._user_specs(), source.leaves(self._program), strict=True)
        inputs = [value for spec, value in pairs if not hasattr(spec.arg, "value")]
        held = self._program.state_dict | self._program.constants
        return inputs + [held[item.name] for item in self._changes if item.kind != "input"]

    def _expected(self, run: eager.Run) -> list[torch.Tensor]:
        given = dict(zip((spec.arg.name for spec in self._user_specs()), run.leaves, strict=True))
        updated = [
            (given if item.kind == "input" else run.state)[item.name] for item in self._changes
        ]
        return run.results + comparison.flatten(updated)
