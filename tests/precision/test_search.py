"""The measure of error, and the search, on made-up errors."""

import math

import pytest
import torch

from dispatch.precision import search
from dispatch.precision.measuring import relative_error


def test_a_few_bad_layers_among_many_are_found_in_few_runs():
    truth, runs = [1e-3] * 300, []
    truth[17], truth[255] = 0.5, 0.2

    def error_with(narrow):
        runs.append(narrow)
        return math.hypot(*(truth[number] for number in narrow))

    assert search.errors_by_layer(len(truth), error_with) == pytest.approx(truth)
    assert len(runs) <= 48


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([3.3, 4.4], [3.0, 4.0], 0.1),
        ([-1e9, 1.1], [-1e9, 1.0], 0.1),
        ([math.nan, -math.inf, 1.1], [math.nan, -math.inf, 1.0], 0.1),
        ([math.nan, 1.0], [1.0, 1.0], math.inf),
        ([1.0, 1.0], [math.inf, 1.0], math.inf),
        ([1.0], [0.0], math.inf),
        ([1.0], [1.0, 1.0], math.inf),
        ([1, 2, 3, 4], [1, 2, 3, 5], 0.25),
    ],
)
def test_the_relative_error(actual, expected, error):
    found = relative_error(torch.tensor(actual), torch.tensor(expected))
    assert found == pytest.approx(error, rel=1e-5)
