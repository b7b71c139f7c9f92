"""A slice of the differential fuzzer, and proof that its judge can fail."""

import math
import os

import pytest
import torch

import dispatch
from conformance.fuzz import drawing, judging, shrinking
from conformance.fuzz.isolation import IsolatedJudge
from conformance.fuzz.programs import Program, Step
from dispatch.overloads.vocabulary import op

OPSETS = range(drawing.OLDEST_OPSET, 24)


def chain(x, *steps):
    steps = [Step(name, (place,), arguments) for place, (name, arguments) in enumerate(steps)]
    return Program([[x]], [{}], steps, [len(steps)])


def judge_with(operator, function):
    """Return a judge of an exporter that translates one operator by this function."""

    def export(*args, **kwargs):
        return dispatch.export(*args, **kwargs, custom_translation_table={operator: function})

    return lambda program: judging.judge(program, export)


@pytest.mark.parametrize("options", [(), ("assume_finite", "contrib")], ids=["plain", "options"])
def test_a_slice_of_programs_has_no_fault(options):
    programs = [drawing.draw(7, index, OPSETS, options) for index in range(25)]
    outcomes = [judging.judge(program) for program in programs]
    pairs = zip(programs, outcomes, strict=True)
    assert [f"{item}\n{found}" for item, found in pairs if found.verdict in judging.FAULTS] == []
    assert sum(found.verdict == "right" for found in outcomes) >= 18


def test_a_seed_fixes_the_program():
    first, again, other = (str(drawing.draw(seed, 5, OPSETS)) for seed in (1, 1, 2))
    assert first == again != other


NUMBERS = torch.tensor([0.0, 0.3, -1.7, 2.5, math.inf])
FLAWS = {
    "last bit of an exact step": ("abs", [], lambda x: op.Abs(x) * (1 + 2**-23)),
    "third digit of an inexact step": ("exp", [], lambda x: op.Exp(x) * 1.001),
    "infinity": ("relu", [], lambda x: op.Clip(x, 0.0, 1e38)),
    "sign of a zero": ("neg", [("reciprocal", {})], lambda x: op.Sub(0.0, x)),
    "side of a jump": ("round", [("exp", {})], lambda x: op.Floor(x + 0.5)),
}


@pytest.mark.parametrize("flaw", FLAWS)
def test_the_judge_sees_a_small_flaw(flaw):
    name, later, function = FLAWS[flaw]
    program = chain(NUMBERS, (name, {}), *later)
    assert judging.judge(program).verdict == "right"
    assert judge_with(getattr(torch.ops.aten, name).default, function)(program).verdict == "wrong"


def test_the_judge_excuses_a_last_bit_that_a_jump_magnifies():
    program = chain(torch.zeros(3), ("exp", {}), ("floor", {}))
    judge = judge_with(torch.ops.aten.exp.default, lambda x: op.Exp(x) * (1 - 2**-24))
    assert judge(program).verdict == "rounding"


def test_an_exemption_covers_only_its_own_elements():
    program = chain(torch.tensor([math.inf, 2.5]), ("to", {"dtype": torch.int32}), ("neg", {}))
    for offsets, verdict in [([5, 0], "open"), ([0, 5], "wrong")]:
        shift = lambda x, offsets=offsets: op.Neg(x) + offsets  # noqa: E731
        assert judge_with(torch.ops.aten.neg.default, shift)(program).verdict == verdict


def test_shrinking_leaves_the_faulty_step():
    program = chain(NUMBERS, ("neg", {}), ("square", {}), ("abs", {}), ("flip", {"dim": 0}))
    judge = judge_with(torch.ops.aten.abs.default, lambda x: op.Neg(x))
    smaller, outcome = shrinking.shrink(program, judge(program), judge)
    assert [step.name for step in smaller.steps] == ["abs"] and outcome.verdict == "wrong"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the child is forked")
def test_a_crash_is_a_verdict_and_the_next_program_is_judged():
    def crash_on_neg(program):
        return os._exit(9) if program.steps[0].name == "neg" else judging.Outcome("right")

    with IsolatedJudge(crash_on_neg) as judge:
        verdicts = [judge(chain(NUMBERS, (name, {}))).verdict for name in ("neg", "abs")]
    assert verdicts == ["fails", "right"]
