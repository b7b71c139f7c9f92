"""Judges a random model by its distribution, against repeated runs of eager PyTorch.

Elements of one run may depend on each other, as in a permutation, but runs do not. So each element,
and a few summaries of a whole run, are compared across runs by the Kolmogorov-Smirnov distance. For
two samples of n from one distribution, that exceeds d with a probability of at most 2 exp(-n d d).
"""

import math
from unittest import mock

import torch

from conformance import comparing

RUNS = 400
FALSE_ALARMS = 1e-7
_MAX_ELEMENTS = 2048
# A mean over many ranks would otherwise show even how the two sides round.
_RANK_SLACK = 0.02


def difference(run, eager, runs=RUNS):
    """Describe the first difference in dtype, shape or distribution, or return None.

    Args:
        run: Runs the exported model, always in the same session, and returns a list of tensors.
        eager: The same for PyTorch. Calls of `torch.manual_seed` in it, as in OpInfo, are ignored.
    """
    with torch.random.fork_rng(devices=[]), torch.no_grad(), mock.patch("torch.manual_seed"):
        expected = [_seeded(eager, seed) for seed in range(runs)]
    actual = [run() for _ in range(runs)]
    if found := comparing.difference_in_form(actual[0], expected[0]):
        return found
    for position, example in enumerate(expected[0]):
        ours, theirs = (torch.stack([row[position] for row in side]) for side in (actual, expected))
        if example.numel() and (found := _difference(ours, theirs)):
            return f"distribution: {found} (result {position})"
    return None


def _seeded(eager, seed):
    torch.default_generator.manual_seed(seed)
    return eager()


def _difference(actual, expected):
    ours, eager = _by_element(actual), _by_element(expected)
    tolerance = comparing.RELATIVE.get(actual.dtype, 0.0)
    ours = _snapped(ours, eager, tolerance)
    pooled = torch.cat([ours, eager], 1).sort().values
    our_summaries, eager_summaries = _summaries(ours, pooled), _summaries(eager, pooled)
    if not actual.is_floating_point() and actual.ndim > 1:
        our_summaries["repeats"], eager_summaries["repeats"] = _repeats(actual), _repeats(expected)
    tests = len(ours) + len(our_summaries)
    limit = math.sqrt(math.log(2 * tests / FALSE_ALARMS) / len(actual))
    distance, element = _distance(ours, eager, relative=tolerance).max(0)
    if distance > limit:
        return f"element {element} is {distance:.2f} from eager's, beyond {limit:.2f}"
    for name, summary in our_summaries.items():
        distance = _distance(summary[None], eager_summaries[name][None], _RANK_SLACK).item()
        if distance > limit:
            return f"the {name} of a run is {distance:.2f} from eager's, beyond {limit:.2f}"
    return None


def _by_element(runs):
    """Return a row of finite numbers for each element. NaN and the infinities stay distinct."""
    rows = runs.reshape(len(runs), -1)[:, :_MAX_ELEMENTS].T
    return rows.double().nan_to_num(nan=2e300, posinf=1e300, neginf=-1e300).contiguous()


def _snapped(ours, eager, tolerance):
    """Replace each value by eager's nearest, if the two differ only by rounding."""
    ordered = eager.sort().values
    after = torch.searchsorted(ordered, ours).clamp(1, ordered.shape[1] - 1)
    below, above = ordered.gather(1, after - 1), ordered.gather(1, after)
    nearest = torch.where(ours - below < above - ours, below, above)
    near_zero = tolerance * comparing.typical(eager)
    return torch.where(torch.isclose(ours, nearest, tolerance, near_zero), nearest, ours)


def _summaries(values, pooled):
    """Summarise each run, through the ranks of its elements among all runs, from -1 to 1."""
    counts = torch.searchsorted(pooled, values) + torch.searchsorted(pooled, values, right=True)
    ranks = counts / pooled.shape[1] - 1
    return {
        "level": ranks.mean(0),
        "spread": ranks.abs().mean(0),
        "likeness of neighbours": (ranks * ranks.roll(1, 0)).mean(0),
    }


def _repeats(runs):
    """Return for each run the share of its values that repeat another along the last axis."""
    ordered = runs.long().sort().values
    return (ordered == ordered.roll(1, -1)).reshape(len(runs), -1).float().mean(1)


def _distance(first, second, slack=0.0, relative=0.0):
    """Return the Kolmogorov-Smirnov distance of each pair of rows, forgiving a small shift."""
    first, second = first.sort().values, second.sort().values
    own = torch.arange(1, first.shape[1] + 1)
    leads = [
        own - torch.searchsorted(other, one + slack + relative * one.abs(), right=True)
        for one, other in ((first, second), (second, first))
    ]
    return torch.maximum(*leads).amax(1) / first.shape[1]
