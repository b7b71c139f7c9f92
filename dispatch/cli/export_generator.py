"""`aten-dispatch export-generator`."""

import argparse
import contextlib
import sys
from typing import Any

import torch

from dispatch import progress
from dispatch.api.generators import export_generator
from dispatch.cli import loading, references
from dispatch.cli.main import CLEAN, FINDINGS
from dispatch.cli.output import Output
from dispatch.diagnostics.report import DispatchError
from dispatch.generators import language_model


def run(arguments: argparse.Namespace) -> int:
    """Export, and write the report."""
    destination = Output(arguments, arguments.report)
    with contextlib.redirect_stdout(sys.stderr), progress.shown(not arguments.quiet):
        texts = loading.verify_inputs(arguments.verify_inputs) if arguments.verify_inputs else []
        model, tokenizer = _load(arguments.model)
        given = arguments.target, arguments.precision, arguments.tokenizer or tokenizer, texts
        try:
            report = export_generator(model, arguments.output, *given, arguments.tolerance)
        except DispatchError as error:
            report = error.report
    destination.report(report)
    if report.ok:
        destination.tell(f"wrote {arguments.output}")
    return CLEAN if report.ok else FINDINGS


def _load(name: str) -> tuple[torch.nn.Module, Any]:
    """Return a model, and its tokenizer if a function of the user's gives one."""
    if not references.is_reference(name):
        models = language_model.transformers().AutoModelForCausalLM
        return models.from_pretrained(name, dtype=torch.float32), None
    made = references.resolve(name)
    with references.users_code(name):
        made = made if isinstance(made, torch.nn.Module) else made()
    match made:
        case torch.nn.Module():
            return made, None
        case (torch.nn.Module() as model, tokenizer):
            return model, tokenizer
    raise ValueError(f"{name} must return a model or (model, tokenizer), not {made!r:.60}")
