"""Connectionist temporal classification: the sum over all alignments of labels with steps."""

import math

import torch

from dispatch.overloads.elementary import log_of_sum
from dispatch.overloads.registering import register
from dispatch.overloads.types import Float, Integer
from dispatch.overloads.vocabulary import Tensor, Value, op, size_of


@torch.library.custom_op("dispatch::ctc_losses", mutates_args=())
def ctc_losses(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Stand in for torch's operator, whose second result has a size that capture cannot tell."""
    return torch.ctc_loss(log_probs, targets, input_lengths, target_lengths, blank, 0)


@ctc_losses.register_fake
def _(log_probs: Tensor, *args: object) -> Tensor:
    return log_probs.new_empty(log_probs.shape[1])


def _from_earlier(x: Value, distance: int, filler: float) -> Value:
    moved = op.Pad(x, [0, distance, 0, 0], op.CastLike(filler, x))
    return op.Slice(moved, [0], [-distance], [1])


@register("dispatch::ctc_losses")
def alignment_losses(
    log_probs: Float, targets: Integer, input_lengths: Integer, target_lengths: Integer, blank: int
) -> Value:
    """ONNX has no such loss. This is the forward algorithm, with one step for each frame."""
    batch, width = size_of(targets, 0), size_of(targets, 1)
    # The states are the labels, with a blank before each and after the last. Padding is never read.
    labels = op.Unsqueeze(op.Clip(targets, 0, op.Squeeze(size_of(log_probs, 2)) - 1), [2])
    pairs = op.Pad(labels, [1, 0], blank, [2])
    states = op.Reshape(pairs, op.Concat(batch, width * 2, axis=0), allowzero=True)
    states = op.Pad(states, [0, 1], blank, [1])
    # A path may skip a blank, unless that blank parts two equal labels.
    may_skip = op.Not(op.Equal(states, _from_earlier(states, 2, -1)))
    skipping = op.Log(op.CastLike(may_skip, log_probs))

    def step(frame: Value, goes_on: Value, paths: Value) -> list[Value]:
        arriving = log_of_sum(paths, _from_earlier(paths, 1, -math.inf))
        arriving = log_of_sum(arriving, _from_earlier(paths, 2, -math.inf) + skipping)
        arriving += op.GatherElements(op.Gather(log_probs, frame), states, axis=1)
        return [goes_on, op.Where(op.Unsqueeze(frame < input_lengths, [1]), arriving, paths)]

    is_first = op.Equal(op.Range(0, op.Squeeze(size_of(states, 1)), 1), 0)
    start = op.Expand(op.Log(op.CastLike(is_first, log_probs)), op.Shape(states))
    (paths,) = op.Loop(op.Squeeze(size_of(log_probs, 0)), True, start, body=step)
    last = op.Unsqueeze(target_lengths * 2, [1])
    ends = (op.GatherElements(x, last, axis=1) for x in (paths, _from_earlier(paths, 1, -math.inf)))
    return -op.Reshape(log_of_sum(*ends), [-1])
