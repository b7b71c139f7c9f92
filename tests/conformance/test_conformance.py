"""Seeded slices of the sweep in conformance/operators.py, and tests of its judge."""

import collections
import itertools
import random

import pytest
import torch

from conformance import comparing, judging, planting, samples, suites, sweep
from conformance.judging import Setting

SEED = 0


def some_cases(suite, count, dtypes=samples.DTYPES):
    """Listing the cases of every operator would take longer than judging these few."""
    names = set(random.Random(SEED).sample(list(samples.operators()), 2 * count))
    is_wanted = None if suite in ("modules", "long", "tails") else names.__contains__
    # One for each name, since a few operators have a third of all samples.
    by_name = {case[1]: case for case in suites.cases(SEED, [suite], dtypes, is_wanted)}
    return list(by_name.values())[:count]


@pytest.mark.parametrize(
    ("setting", "suite", "count"),
    [
        (Setting(agreement=True), "samples", 40),
        (Setting(opset=13), "samples", 15),
        (Setting(), "optional", 15),
        (Setting(), "modules", 10),
        (Setting(), "long", 3),
        (Setting(), "tails", 10),
        (Setting(), "sizes", 10),
    ],
    ids=lambda item: getattr(item, "name", None),
)
def test_a_slice_of_the_sweep(setting, suite, count):
    verdicts = collections.defaultdict(list)
    for case in some_cases(suite, count, ["float32"] if setting.opset else samples.DTYPES):
        verdict, detail = suites.judge(setting, *case)
        verdicts[verdict].append((case, detail))
    assert verdicts["wrong"] + verdicts["fails late"] == []
    assert len(verdicts["right"]) >= 0.7 * count, verdicts["refused"]


def verdict(function, x, answer, name=""):
    """Judge a model that gives `answer(x)` for `function(x)`."""
    model = samples.of_operator(name, [x], {}) if name else samples.Sample(function, [x], {})
    run = lambda inputs: comparing.flatten(answer(*inputs))  # noqa: E731
    return judging.compare(model, run, model.inputs, model.eager(0))[0]


X = torch.tensor([[3.0, -1.0, 2.0, 2.0], [1e-3, 5.0, -5.0, 0.25]])
FLAWS = {
    "dtype": (torch.exp, lambda x: x.exp().double()),
    "shape": (torch.exp, lambda x: x.exp()[:1]),
    "1% of a small result": (lambda x: x * 1e-9, lambda x: x * 1.01e-9),
    "a small element among large ones": (torch.clone, lambda x: x.where(x != 1e-3, 1.1e-3)),
    "the side of a jump": (torch.floor, lambda x: (x - 1e-6).floor()),
    "NaN": (torch.log, lambda x: x.log().nan_to_num()),
}


@pytest.mark.parametrize("flaw", FLAWS)
def test_the_judge_sees_a_flaw(flaw):
    function, flawed = FLAWS[flaw]
    assert (verdict(function, X, function), verdict(function, X, flawed)) == ("right", "wrong")


def test_a_sum_that_cancels_is_judged_by_the_size_of_its_terms():
    x = torch.tensor([1000.1, 0.3, -1000.4])
    assert verdict(torch.sum, x, lambda x: x.double().sum().float()) == "right"
    assert verdict(torch.sum, x, lambda x: x.sum() + 0.01) == "wrong"


@pytest.mark.parametrize(
    ("first_row", "wanted"),
    [([1, 3, 2, 0], "right"), ([1, 2, 2, 0], "wrong"), ([2, 1, 3, 0], "wrong")],
)
def test_only_the_indices_of_equal_elements_are_open(first_row, wanted):
    answer = lambda x: torch.stack([torch.tensor(first_row), x[1].argsort()])  # noqa: E731
    assert verdict(None, X, answer, "argsort") == wanted


def test_a_forgotten_branch_on_a_size_is_wrong():
    model = samples.Sample(lambda x: x * 2 if x.shape[0] > 4 else x - 1, [torch.rand(6, 2)], {})
    expected = model.eager(0)
    assert judging.judge(Setting("torch"), model, expected)[0] == "right"
    model.is_dynamic = True
    assert judging.judge(Setting("torch"), model, expected)[0] == "wrong"
    guarded = Setting(options=("guard_sizes",))
    assert judging.judge(guarded, model, expected)[0] in ("right", "refused")


@pytest.mark.slow
def test_both_judges_catch_planted_faults():
    for trials in (planting.in_samples(1, some_cases("samples", 30)), planting.in_programs(1)):
        assert [is_caught for _, is_caught, _ in itertools.islice(trials, 8)] == [True] * 8


def test_a_sweep_goes_on_after_half_a_line(tmp_path):
    path, cases = tmp_path / "results.jsonl", [("a", 0), ("b", 1)]
    path.write_text('["a", 0, "wrong", "old"]\n["b", 1, "ri')
    found = sweep.run(Setting(), cases, path, 1, lambda setting, name, index: ("right", name))
    assert found == {("a", 0): ("wrong", "old"), ("b", 1): ("right", "b")}
