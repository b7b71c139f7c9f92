"""`aten-dispatch explain`."""

import argparse
import re
import textwrap
from typing import Any

import torch

from dispatch.cli import loading
from dispatch.cli.main import CLEAN, FINDINGS
from dispatch.cli.output import Output, Table
from dispatch.coverage import literals
from dispatch.coverage.literals import TensorSpec
from dispatch.coverage.support import Surveyor
from dispatch.diagnostics import rules
from dispatch.diagnostics.rules import Rule
from dispatch.lowering.translation import Translation
from dispatch.matching import operators
from dispatch.matching.candidates import Candidate, Score
from dispatch.matching.locations import LazyLocation
from dispatch.matching.operators import Operator

_VERSION = 1
_COLUMNS = ("rank", "candidate", "fit", "score", "cost", "patterns", "casts and reasons")
_DEFAULT_SHAPE = (2, 2)


def run(arguments: argparse.Namespace) -> int:
    """Explain a rule, or a call."""
    destination, subject = Output(arguments, arguments.output), arguments.subject
    if "." in subject or ":" in subject:
        return _explain_call(arguments, destination)
    for rule in rules.CATALOGUE.values():
        if subject.lower() in (rule.code.lower(), rule.name):
            return _explain_rule(rule, destination)
    raise ValueError(
        f"{subject} is neither an operator, such as aten::add.Tensor, nor one of the codes "
        + ", ".join(rules.CATALOGUE)
    )


def _explain_rule(rule: Rule, destination: Output) -> int:
    fields = {name: str(getattr(rule, name)) for name in "code name level description help".split()}
    destination.tables(
        {"format": "aten-dispatch-rule", "version": _VERSION, **fields},
        f"{rule.code} {rule.name} ({rule.level})",
        textwrap.fill(rule.description, 88),
        textwrap.fill(f"help: {rule.help}", 88),
    )
    return CLEAN


def _explain_call(arguments: argparse.Namespace, destination: Output) -> int:
    options = loading.options(arguments)
    operator = operators.identify(arguments.subject)
    if operators.is_misspelt(operator):
        near = operators.near_names(operator.name, options.dispatcher.registry.operators())
        hint = f"; did you mean {' or '.join(near)}?" if near else ""
        raise ValueError(f"torch has no operator {operator.name}{hint}")
    surveyor, (args, kwargs) = Surveyor(options), _parse(operator, arguments.arguments)
    fake_args, fake_kwargs = surveyor.fakes((args, kwargs))
    named = operator.overload or operator.name
    ranking = options.dispatcher.resolve(named, *fake_args, **fake_kwargs).ranking
    judged = list(ranking.apply_predicates(lambda: operator.arrange(fake_args, fake_kwargs)))
    viable = [candidate for candidate in judged if candidate.score]
    ranked = [*viable, *(item for item in judged if not item.score), *ranking.rejected]
    call = f"{operator.name}({', '.join(ranking.call.argument_types())})"
    document: dict[str, Any] = {"format": "aten-dispatch-explanation", "version": _VERSION}
    document["call"] = call
    refusal = None if viable else ranking.refusal(LazyLocation(), judged)
    lines, proved = [], {}
    if operator.slots is not None:
        support = surveyor.judge(operator, args, kwargs, tell_decomposed=True)
        refusal = refusal if support.status == "unknown" else support.error
        document |= {"status": str(support.status), "reason": support.reason}
        lines.append(f"on {arguments.target}: {support.status}. {support.reason}".rstrip(". "))
        if support.status != "unknown":
            chosen, surveyed = surveyor.translations(operator, args, kwargs)
            proved = {item.candidate.overload: item for item in surveyed if item.candidate}
            if not chosen.fault:
                document |= {"chosen": chosen.source, "patterns": _patterns(chosen)}
                through = f", with the patterns {', '.join(_patterns(chosen))}"
                lines.append(f"chosen: {chosen.source}{through if chosen.patterns else ''}")
    records = [_record(candidate, proved.get(candidate.overload)) for candidate in ranked]
    destination.tables(
        {**document, "candidates": records},
        Table(call, _COLUMNS, [_row(rank, record) for rank, record in enumerate(records, 1)]),
        f"score: {', '.join(Score._fields)}; compared in this order, the higher wins\n"
        "cost: the target's estimate of the time; among built-in candidates of equal fit that "
        "it has priced, the lower wins",
        *(["\n".join(lines)] if lines else []),
        *([refusal.to_text()] if refusal else []),
    )
    return FINDINGS if refusal else CLEAN


def _patterns(translation: Translation | None) -> list[str]:
    return [*dict.fromkeys(translation.patterns)] if translation else []


def _record(candidate: Candidate, translation: Translation | None) -> dict[str, Any]:
    fit = "nearest" if candidate.casts or candidate.unknowns else "perfect"
    return {
        "function": candidate.overload.name,
        "origin": candidate.overload.precedence.name.lower(),
        "fit": fit if candidate.score else "rejected",
        "score": candidate.score._asdict() if candidate.score else None,
        "casts": list(map(str, candidate.casts)),
        "reasons": list(map(str, candidate.reasons)),
        "cost": translation.cost if translation else None,
        "patterns": _patterns(translation),
        "fault": (translation.fault or None) if translation else None,
    }


def _row(rank: int, record: dict[str, Any]) -> list[str]:
    remarks = [*(f"casts {cast}" for cast in record["casts"]), *record["reasons"]]
    return [
        str(rank) if record["score"] else "-",
        f"{record['function']} ({record['origin']})",
        record["fit"],
        " ".join(map(str, (record["score"] or {}).values())),
        "" if record["cost"] is None else f"{record['cost']:,.0f}",
        ", ".join(record["patterns"]),
        "; ".join([*remarks, *filter(None, [record["fault"]])]),
    ]


def _parse(operator: Operator, words: list[str]) -> tuple[list[Any], dict[str, Any]]:
    args: list[Any] = []
    kwargs = {}
    types = {slot.name: slot.type for slot in operator.slots or ()}
    for word in words:
        if named := re.fullmatch(r"(\w+)=(.*)", word):
            kwargs[named[1]] = _argument(named[2], types.get(named[1], ""))
        else:
            args.append(_argument(word, [*types.values(), ""][min(len(args), len(types))]))
    return args, kwargs


def _argument(word: str, schema_type: str) -> Any:
    if schema_type in ("str", "Optional[str]") and word != "None":
        return word.strip("'\"")
    try:
        value = literals.parse(word)
    except ValueError:
        raise ValueError(
            f"cannot read the argument {word!r}: write a dtype such as float32, a dtype and shape "
            "such as int64[2,3], a number, None, or a list of these"
        ) from None
    return value if "ScalarType" in schema_type else _with_tensors(value)


def _with_tensors(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_with_tensors(item) for item in value]
    return TensorSpec(_DEFAULT_SHAPE, value) if isinstance(value, torch.dtype) else value
