"""Seeded slices of the sweep in conformance/operators.py, and tests of its judge."""

import collections
import random

import pytest
import torch

from conformance import judging, samples
from conformance.judging import Setting

SEED = 0


@pytest.mark.parametrize(
    ("setting", "dtypes", "count"),
    [
        (Setting(agreement=True), samples.DTYPES, 60),
        (Setting(resized=True), ["float32"], 20),
        (Setting(opset=13), ["float32"], 20),
    ],
    ids=["plain", "resized", "opset 13"],
)
def test_a_slice_of_pytorchs_operator_samples(setting, dtypes, count):
    verdicts = collections.defaultdict(list)
    for case in random.Random(SEED).sample(samples.cases(dtypes), count):
        verdict, detail = judging.judge_case(setting, *case)
        verdicts[verdict].append((case, detail))
    assert verdicts["wrong"] + verdicts["fails late"] == []
    assert len(verdicts["right"]) >= 0.9 * count, verdicts["refused"]


def test_the_judge_tells_a_wrong_model_from_a_right_one():
    model = samples.Sample(torch.add, [torch.ones(3), torch.ones(3)], {}).eval()
    (expected,) = model.eager(0)
    assert judging.judge(Setting(), model, [expected])[0] == "right"
    for other in (expected + 1, expected.double(), expected[:2]):
        assert judging.judge(Setting(), model, [other])[0] == "wrong"


def test_a_forgotten_branch_on_a_size_is_wrong_unless_announced():
    model = samples.Sample(lambda x: x * 2 if x.shape[0] > 4 else x - 1, [torch.rand(6, 2)], {})
    expected = model.eval().eager(0)
    assert judging.judge(Setting("torch"), model, expected)[0] == "right"
    assert judging.judge(Setting("torch", resized=True), model, expected)[0] == "wrong"
    assert judging.judge(Setting(resized=True), model, expected)[0] == "announced"
