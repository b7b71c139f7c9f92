"""The stages of `export_generator`: capture a step, fuse its attention, generate, and narrow."""

import dataclasses
import pathlib
from collections.abc import Iterator, Sequence
from typing import Any

import onnx_ir as ir
import torch

from dispatch import pipeline, progress
from dispatch.capture.source import Source
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, describe_exception
from dispatch.diagnostics.report import DispatchError, Report
from dispatch.fusions.replacement import shape_of
from dispatch.generators import language_model, step, texts
from dispatch.generators.checking import Checker, Findings
from dispatch.graph.passes import Pass
from dispatch.graph.values import op
from dispatch.lowering import stage as lowering
from dispatch.onnx_files import saving
from dispatch.options import Options
from dispatch.passes import finishing
from dispatch.passes.rewrites import optimiser
from dispatch.precision import stage as precision
from dispatch.precision.measuring import Case, Measure
from dispatch.sizes import guarding, recapture
from dispatch.targets import generation
from dispatch.targets.generation import MASK, MODEL_FILE, POSITIONS, TOKENS, Generators, MisfitError

# The relative error of the logits that rounding in float32 explains.
_WIDE_TOLERANCE = 1e-3
# For int4, the weights are fitted to all texts but every so many, which measure the error.
_HELD_OUT = 4
_WHOLE_SAMPLES, _QUICK_TOKENS = 4, 40


class Builder:
    """Writes one model's generator into an empty folder."""

    def __init__(
        self, model: torch.nn.Module, tokenizer: Any, options: Options, runtime: Generators
    ) -> None:
        self._model, self._options, self._runtime = model, options, runtime
        vocabulary = language_model.logits(model, torch.zeros(1, 2, dtype=torch.long)).shape[2]
        self._description = language_model.describe(model, tokenizer, vocabulary)
        context = self._description.context_length
        self._samples = texts.tokens(options.verify_inputs, tokenizer, vocabulary, context)
        self._lacks_end = not self._description.end_tokens
        if self._lacks_end:
            end = language_model.least_likely_token(model, self._samples[:_WHOLE_SAMPLES])
            self._description = self._description._replace(end_tokens=[end])
        self._checker = Checker(model, self._description, self._samples, runtime.runner())
        self._trials = list(self._checker.trials(_WHOLE_SAMPLES if options.verify_inputs else 0))
        self._needs_equal_prompts = False

    def write(self, folder: pathlib.Path) -> list[Diagnostic]:
        """Write the fastest model that generates as eager does, or raise a DispatchError."""
        tolerance = None if self._options.precision else self._options.tolerance
        tolerance = _WIDE_TOLERANCE if tolerance is None else tolerance
        first_errors: Sequence[Diagnostic] = ()
        for model, found in self._candidates():
            if Report(found).ok:
                findings = self._try(model, folder, tolerance)
                if findings.faults and all(trial.is_padded for trial, _ in findings.faults):
                    findings = self._try_with_equal_prompts(model, folder, tolerance)
                found += _errors(findings)
            if Report(found).ok:
                break
            first_errors = first_errors or found
        else:
            raise DispatchError(first_errors)
        if self._options.precision:
            found += self._narrow(model, folder)
        return found + self._remarks(findings)

    def _candidates(self) -> Iterator[tuple[Any, list[Diagnostic]]]:
        """Yield a model with its cache in place, then one with a plain cache, then one without."""
        misfit = "with grouped-query attention it did not generate as eager does"
        reason = "it takes no cache of keys and values"
        if keyword := language_model.cache_keyword(self._model):
            try:
                plan = self._plan(step.with_cache(self._model, keyword))
            except MisfitError as error:
                reason = str(error)
            except DispatchError as error:
                yield None, list(error.diagnostics)
                reason = f"a step with its own cache was refused: {error.diagnostics[0].headline}"
            else:
                try:
                    yield self._build(plan, is_fused=True)
                except MisfitError as error:
                    misfit = str(error)
                model, found = self._build(plan, is_fused=False)
                headline = f"the model gets a plain cache, since {misfit}"
                yield model, [*found, Diagnostic(rules.PLAIN_CACHE, headline)]
                reason = "with its own cache it did not generate as eager does"
        try:
            model, found = self._build(self._plan(step.without_cache(self._model)), is_fused=False)
        except DispatchError as error:
            yield None, list(error.diagnostics)
            return
        headline = "the model has no cache, so each token runs it on the whole text again"
        warning = Diagnostic(rules.PLAIN_CACHE, headline, notes=(reason,), level="warning")
        yield model, [*found, warning]

    def _plan(self, source: Source) -> lowering.Plan:
        progress.step("Capturing")
        captured = recapture.capture(source, self._options.dispatcher.registry.snapshot)
        return step.with_needed_guards(lowering.plan(source, captured, self._options))

    def _build(self, plan: lowering.Plan, is_fused: bool) -> tuple[ir.Model, list[Diagnostic]]:
        def fuse(model: ir.Model) -> None:
            optimiser.optimise(model, self._options.judge.is_legal)
            try:
                self._runtime.fuse_attention(model, self._description.context_length)
            except (ValueError, IndexError, TypeError, MemoryError) as error:
                raise MisfitError(f"probing it raised {describe_exception(error)}") from error

        passes = finishing.passes(self._options, optimise=True)
        if is_fused:
            merge = Pass("merging of products", self._runtime.merge_products)
            passes = [Pass("fusion of cached attention", fuse), *passes, merge]
        translated, found = pipeline.build(plan, self._options, chosen=passes)
        return translated.model, found

    def _try(self, model: ir.Model, folder: pathlib.Path, tolerance: float) -> Findings:
        """Write the folder anew, and generate with it."""
        progress.step("Saving")
        for old in list(folder.iterdir()):
            old.unlink()
        self._runtime.finish(model := model.clone())
        if self._needs_equal_prompts:
            _require_equal_prompts(model, self._options)
        if not (found := Report(finishing.run(model, self._options, ()))).ok:
            raise DispatchError(found.diagnostics)
        saving.write(model, folder / MODEL_FILE)
        self._runtime.describe(model, self._description, folder)
        trials = [x for x in self._trials if not (x.is_padded and self._needs_equal_prompts)]
        return self._checker.check(folder / MODEL_FILE, tolerance, trials)

    def _try_with_equal_prompts(
        self, model: ir.Model, folder: pathlib.Path, tolerance: float
    ) -> Findings:
        """Some models count padding as positions. A guard then stops a batch that has any."""
        self._needs_equal_prompts = True
        findings = self._try(model, folder, tolerance)
        self._needs_equal_prompts = not findings.faults
        return findings

    def _narrow(self, model: ir.Model, folder: pathlib.Path) -> list[Diagnostic]:
        runner = self._options.judge.target.runner()
        assert runner is not None
        cases = [self._case(model, tokens, number) for number, tokens in enumerate(self._samples)]
        measure = Measure(cases, runner, are_logits=True)
        measure.quick = self._case(model, self._samples[0][:_QUICK_TOKENS], 0)
        outcome = precision.choose(model, measure, self._options)
        findings = self._try(outcome.model, folder, outcome.tolerance)
        if errors := _errors(findings):
            rule = rules.TOLERANCE_NOT_MET
            raise DispatchError([dataclasses.replace(errors[0], rule=rule, help=rule.help)])
        count = len(measure.held_out) + len(self._trials)
        return outcome.diagnostics(max(findings.error, outcome.error), count)

    def _case(self, model: ir.Model, tokens: torch.Tensor, number: int) -> Case:
        """A text is one step, with logits for all of its positions."""
        is_fitted = self._options.precision == "int4" and number % _HELD_OUT > 0
        feeds = {TOKENS: tokens[None], MASK: torch.ones_like(tokens)[None]}
        if any(value.name == POSITIONS for value in model.graph.inputs):
            feeds[POSITIONS] = torch.arange(len(tokens))[None]
        for past, _ in generation.caches(model):
            feeds[str(past.name)] = torch.zeros(1, shape_of(past)[1], 0, shape_of(past)[3])
        expected = {} if is_fitted else {0: language_model.logits(self._model, tokens[None])}
        return Case(feeds, expected, f" on text {number}", is_fitted=is_fitted)

    def _remarks(self, findings: Findings) -> list[Diagnostic]:
        found = []
        if self._needs_equal_prompts:
            headline = "the prompts of a batch must be equally long, or the run stops"
            note = "this model's answer changes with padding"
            found.append(Diagnostic(rules.GENERATOR_LIMIT, headline, notes=(note,)))
        if self._lacks_end:
            (end,) = self._description.end_tokens
            headline = f"the runtime needs an end token, so the unlikely token {end} serves as one"
            help = "set eos_token_id in the model's generation_config"
            found.append(Diagnostic(rules.GENERATOR_LIMIT, headline, help=help))
        if self._description.tokenizer is None:
            headline, help = "the folder has no tokenizer", "give one as tokenizer=, or feed tokens"
            found.append(Diagnostic(rules.GENERATOR_LIMIT, headline, help=help))
        if fault := findings.tokenizer_fault:
            help = "encode and decode with transformers' tokenizer, and feed its tokens"
            found.append(Diagnostic(rules.GENERATOR_LIMIT, fault, help=help, level="warning"))
        return found


def _errors(findings: Findings) -> list[Diagnostic]:
    notes = tuple(f"with {trial}, {fault}" for trial, fault in findings.faults)
    headline, help = "the generator differs from eager", "if that is acceptable, set tolerance="
    return [Diagnostic(rules.MODEL_MISMATCH, headline, notes=notes, help=help)] if notes else []


def _require_equal_prompts(model: ir.Model, options: Options) -> None:
    legaliser, mask = options.legaliser(), generation.named_input(model, MASK)
    twin = guarding.without_sizes(mask)
    with legaliser.recording():
        holds = op.Equal(op.ReduceMin(twin, keepdims=0), 1)
        check = guarding.check(holds, "prompts of one length", legaliser)
    guarding.delay(model.graph, [generation.named_input(model, TOKENS)], [check], legaliser)
    twin.replace_all_uses_with(mask)
