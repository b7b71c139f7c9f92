"""`assume_finite=True` drops the guards against NaN and infinity, and changes no other answer."""

import pytest
import torch
from torch.nn import functional

from tests.helpers import export_right, op_types

GUARDED = {
    "sign": torch.sign,
    "angle": torch.angle,
    "hypot": lambda x: torch.hypot(x, x.flip(0)),
    "logit": lambda x: x.logit(0.1),
    "amax": lambda x: x.amax(1),
    "argmin": lambda x: x.argmin(1),
    "max": lambda x: tuple(x.max(0)),
    "max_pool": lambda x: functional.max_pool2d(x, 2, return_indices=True),
    "cummax": lambda x: tuple(x.cummax(1)),
    "cdist": lambda x: torch.cdist(x, x, float("inf")),
}


@pytest.mark.parametrize("function", GUARDED.values(), ids=GUARDED)
def test_a_guard_goes_and_the_answer_stays(function):
    x = torch.randn(3, 4, 6)
    x[0, 0, :2] = torch.tensor([0.0, -0.0])
    exact = export_right(lambda x: function(x), x)
    finite = export_right(lambda x: function(x), x, assume_finite=True)
    assert len(op_types(finite)) < len(op_types(exact))


def test_a_large_maximum_is_one_node():
    program = export_right(lambda x: x.amax(1), torch.randn(256, 256), assume_finite=True)
    assert op_types(program) == ["ReduceMax"]


def test_the_minus_infinity_of_a_mask_still_works():
    def masked(x, keep):
        scores = x.masked_fill(~keep, -torch.inf)
        return scores.amax(1), scores.argmax(1), scores.logcumsumexp(1), scores.logaddexp(scores)

    keep = torch.tensor([[False, True, True], [False, False, False]])
    export_right(masked, torch.randn(2, 3), keep, assume_finite=True)
