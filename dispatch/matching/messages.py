"""Puts the matcher's findings into words. Nothing here runs until a diagnostic is read."""

import keyword
from collections.abc import Iterable, Sequence

from dispatch import dtypes
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic
from dispatch.diagnostics.rules import Level, Rule
from dispatch.matching import operators, traits
from dispatch.matching.arguments import LIST, NONE, SYMBOL, TENSOR, UNKNOWN, Argument, leaves
from dispatch.matching.calls import Call
from dispatch.matching.candidates import Candidate, Cast, Fault
from dispatch.matching.locations import LazyLocation

_PYTHON_TYPES = {"ScalarType": "int", "number": "float"} | {
    name: name for name in ("int", "float", "bool", "str")
}


def about(
    call: Call,
    place: LazyLocation,
    rule: Rule,
    headline: str,
    notes: Iterable[object] = (),
    help: str = "",
    level: Level | str = "",
) -> Diagnostic:
    """Make a diagnostic about one call."""
    types, texts = call.argument_types(), tuple(map(str, notes))
    return Diagnostic(
        rule, headline, call.operator.name, types, place.location(), texts, help, level
    )


def subject(call: Call) -> str:
    """Name the operator and the dtypes of its tensors, for a headline that stands alone."""
    tensors = [leaf for item in call.arguments for leaf in leaves(item) if leaf.kind is TENSOR]
    names = " and ".join(dict.fromkeys(map(str, tensors)))
    return f"{call.operator.name} on {names}" if names else call.operator.name


def refusal(
    call: Call,
    place: LazyLocation,
    rejected: Sequence[Candidate],
    known: Iterable[str],
    failures: Sequence[object],
) -> Diagnostic:
    """Say why nothing takes the call."""
    notes = [*failures, *rejected]
    if any(candidate.reasons[0].fault is not Fault.OPSET for candidate in rejected):
        headline = f"no overload takes {subject(call)}"
        return about(call, place, rules.NO_MATCHING_OVERLOAD, headline, notes, stub(call))
    near = operators.near_names(call.operator.name, known)
    notes += [f"registered under similar names: {', '.join(near)}"] if near else []
    help = stub(call)
    if near and call.operator.overload is None:
        help = f"did you mean {near[0]}?"
    elif f"{call.operator.name}.Tensor" in near:
        # A default such as aten::add is TorchScript's operator on plain numbers.
        help = f"did you mean {call.operator.name}.Tensor?"
    headline = f"no ONNX function for {subject(call)}"
    return about(call, place, rules.UNSUPPORTED_OPERATOR, headline, notes, help)


def of_casts(call: Call, place: LazyLocation, casts: Sequence[Cast]) -> Diagnostic:
    """Report a nearest match's casts under the rule of the most serious one."""
    notes = [f"casts {cast}" for cast in dict.fromkeys(casts)]
    target = dtypes.name(casts[-1].target)
    if all(cast.promotion for cast in casts):
        headline = f"{subject(call)} is promoted to {target}"
        return about(call, place, rules.OPERANDS_PROMOTED, headline, notes)
    rule = rules.LOSSY_REPAIR if any(cast.lossy for cast in casts) else rules.SAFE_REPAIR
    return about(call, place, rule, f"{subject(call)} is computed in {target}", notes)


def of_choice(
    call: Call, place: LazyLocation, chosen: Candidate, tied: Candidate | None
) -> list[Diagnostic]:
    """Report a default overload that stands in, an unchecked type, or a tie."""
    found = []
    name, function = call.operator.name, chosen.overload.name
    if chosen.overload.operator != name:
        headline = f"{chosen.overload.operator} stands in for {name}"
        found.append(about(call, place, rules.DEFAULT_OVERLOAD_USED, headline))
    if chosen.unknowns:
        untyped = any(leaf.kind is UNKNOWN for item in call.arguments for leaf in leaves(item))
        cause = "an argument has no meta['val']" if untyped else "it has no ONNX annotation"
        names = ", ".join(f"`{unknown}`" for unknown in chosen.unknowns)
        headline = f"unknown whether {names} of {function} fits {name}: {cause}"
        found.append(about(call, place, rules.UNKNOWN_TYPE, headline))
    if tied is not None:
        headline = f"{function} ties with {tied.overload.name} for {subject(call)}, and is newer"
        found.append(about(call, place, rules.TIED_OVERLOADS, headline))
    return found


def of_crashes(call: Call, place: LazyLocation, declined: Iterable[Candidate]) -> list[Diagnostic]:
    """Warn of each predicate that raised, since its overload may have been the right one."""
    found = []
    for candidate in declined:
        if candidate.has_crashed:
            headline = f"the predicate of {candidate.overload.name} crashed on {subject(call)}"
            found.append(about(call, place, rules.PREDICATE_CRASHED, headline, [candidate]))
    return found


def stub(call: Call) -> str:
    """Write an overload with this call's signature, for the user to fill in."""
    operator = call.operator
    names, _ = operator.argument_names(len(call.arguments), call.keywords)
    parameters = []
    for position, (name, argument) in enumerate(zip(names, call.promoted, strict=True)):
        slot = operator.slots[position] if operator.slots else None
        if name not in traits.of(operator).ignored:
            name = name.replace(" ", "_") + "_" * keyword.iskeyword(name)
            parameters.append(f"{name}: {_annotation(argument, slot.type if slot else '')}")
    options = ", complex=True" if call.complex else ""
    return "\n".join(
        [
            "register an overload, and pass registry= (or --registry):",
            f'@registry.register("{operator.name}"{options})',
            f"def {operator.family.partition('::')[2]}({', '.join(parameters)}):",
            "    ...  # build the result with onnxscript.opset18",
        ]
    )


def _annotation(argument: Argument, schema_type: str) -> str:
    if argument.kind is LIST and not any(leaf.kind in (TENSOR, SYMBOL) for leaf in argument.value):
        return f"list[{_annotation(Argument(NONE), schema_type).removesuffix(' | None')}]"
    typed = [leaf for leaf in leaves(argument) if leaf.kind in (TENSOR, SYMBOL)]
    known = [leaf.dtype for leaf in typed if leaf.dtype in (*dtypes.TO_ONNX, *dtypes.REAL_PART)]
    if known:
        names = " | ".join(dict.fromkeys(dtypes.stored(dtype).name for dtype in known if dtype))
        if argument.kind is LIST and typed[0].kind is TENSOR:
            gaps = any(leaf.kind is NONE for leaf in argument.value)
            return f"list[{names}{' | None' * gaps}]"
        return names
    python = _PYTHON_TYPES.get(schema_type.rpartition("[")[2].rstrip("]"), "object")
    return f"{python} | None" if argument.kind is NONE and python != "object" else python
