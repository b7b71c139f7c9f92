"""A seeded slice of the sweep in benchmarks/conformance.py."""

import collections
import random

import torch

from benchmarks import samples, sweep
from tests.helpers import tensor

SEED = 0


def test_a_slice_of_pytorchs_operator_samples():
    verdicts = collections.defaultdict(list)
    for case in random.Random(SEED).sample(samples.cases(), 200):
        if picked := samples.pick(*case, SEED):
            verdict, detail = samples.judge(sweep.export_with_dispatch, *picked)
            verdicts[verdict].append((case, detail))
    assert len(verdicts["right"]) >= 185
    assert len(verdicts["broken"]) <= 1, verdicts["broken"]


def test_the_judge_tells_a_broken_model_from_a_right_one():
    model = samples.Sample(torch.add, [tensor(torch.bool), tensor(torch.bool)], {})
    expected = model.eager(0)
    assert samples.judge(sweep.export_with_dispatch, model, expected)[0] == "right"
    assert samples.judge(sweep.export_with_dispatch, model, [~expected[0]])[0] == "broken"
