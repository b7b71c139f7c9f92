"""Tells a wrong answer from rounding that a later step magnified.

The program is run again in eager PyTorch, many times, with each step disturbed by no more than
its `accuracy` allows. An element is excused only as far as those runs disagree about it. Steps
that IEEE 754 fixes are never disturbed, and the model is never consulted.
"""

import math

import torch

from conformance.fuzz.defining import EXACT, ROUNDED, SATURATING, SUMMED, TIED

HALVES = (torch.float16, torch.bfloat16)
_RERUNS = 32
# An inexact step may be off by this many units in the last place of float32 or float64.
_UNITS = 4
# The reruns sample the errors, and need not meet the largest.
_MARGIN = 3


def is_exact(program, values, output):
    """Whether an output is fixed to the last bit."""
    first = len(program.axes)
    return all(
        values[index].dtype not in HALVES
        and (index < first or program.steps[index - first].operator.accuracy in (EXACT, TIED))
        for index in program.ancestors([output])
    )


def open_steps(program, values):
    """Return the names of the steps of which an exemption covers some element."""
    pairs = zip(program.steps, values[len(program.axes) :], strict=True)
    return [
        step.name
        for step, result in pairs
        if step.open_elements([values[each] for each in step.operands], result).any()
    ]


def refills(program, values):
    """Return the values of runs in which each open element is something else."""
    generator, found = torch.Generator().manual_seed(0), []

    def apply(step, operands):
        result = step.apply(operands)
        choices = _choices(result.dtype)
        # The first runs put each choice everywhere, and the others mix them.
        picks = torch.randint(len(choices), result.shape, generator=generator)
        picks = picks if len(found) >= len(choices) else picks * 0 + len(found)
        return torch.where(step.open_elements(operands, result), choices[picks], result)

    for _ in range(_RERUNS):
        try:
            found.append(program.values(values[: len(program.axes)], apply))
        except (RuntimeError, IndexError, OverflowError):
            found.append(values)
    return found


def _choices(dtype):
    if dtype is torch.bool:
        return torch.tensor([False, True])
    limits = (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype)
    special = [math.nan, math.inf, -math.inf] if dtype.is_floating_point else [2, 3]
    return torch.tensor([0, 1, max(limits.min, -1), limits.min, limits.max, *special], dtype=dtype)


def reruns(program, values):
    """Return the values of each disturbed run."""
    generator, first = torch.Generator().manual_seed(0), len(program.axes)
    jumps = [step for step in program.steps if step.operator.jumps]
    # A half float that reaches a jump must be rounded. Any other may keep more digits.
    must_round = program.ancestors(operand for step in jumps for operand in step.operands)
    found = []
    for number in range(_RERUNS):
        rerun = list(values[:first])
        try:
            for index, step in enumerate(program.steps, first):
                operands = [rerun[each] for each in step.operands]
                may_skip = index not in must_round and not step.operator.jumps
                skips = may_skip and (number < 2 or _toss(generator))
                native = [values[each].dtype for each in step.operands], values[index].dtype
                rerun.append(_disturbed(step, operands, *native, skips, number == 0, generator))
        # Disturbed values may select other elements, whose number need not fit a later step.
        except (RuntimeError, IndexError, OverflowError):
            continue
        found.append([new.to(old.dtype) for new, old in zip(rerun, values, strict=True)])
    return found


def excused(actual, expected, others):
    """Return which elements lie within what the reruns show to be open."""
    others = torch.stack([expected, *(item for item in others if item.shape == expected.shape)])
    if not expected.is_floating_point():
        return (others != expected).any(0)
    actual, expected, others = actual.double(), expected.double(), others.double()
    is_same = (others == expected) | (others.isnan() & expected.isnan())
    spread = torch.where(is_same, 0, (others - expected).abs()).nan_to_num(torch.inf, torch.inf)
    return spread.amax(0).isinf() | ((actual - expected).abs() <= _MARGIN * spread.amax(0))


def _toss(generator):
    return bool(torch.rand((), generator=generator) < 0.5)


def _noise(like, size, generator):
    return (torch.rand(like.shape, generator=generator, dtype=torch.float64) * 2 - 1) * size


def _disturbed(step, operands, dtypes, dtype, skips_rounding, is_ideal, generator):
    """`is_ideal` computes inexact steps in float64, where eager's own error shows."""
    accuracy, skips_rounding = step.operator.accuracy, skips_rounding and dtype in HALVES
    is_inexact = accuracy in (ROUNDED, SATURATING, SUMMED) and dtype.is_floating_point
    if not is_inexact and not skips_rounding:
        # A cast to a wider type may read a half float that kept more digits.
        is_widening = dtype.is_floating_point and dtype not in HALVES and not step.operator.jumps
        pairs = zip(operands, dtypes, strict=True)
        result = step.apply([x if is_widening else x.to(own) for x, own in pairs]).to(dtype)
    else:
        working = torch.promote_types(dtype, torch.float32)
        error = _UNITS * torch.finfo(working).eps * (is_inexact and not is_ideal)
        working = torch.float64 if is_ideal else working
        operands = [
            (x * (1 + _noise(x, error, generator))).to(working) if x.is_floating_point() else x
            for x in operands
        ]
        result = operands[0] if step.name == "to_float" else step.apply(operands)
        if error:
            error = max(error, torch.finfo(dtype).eps)
            result = result * (1 + _noise(result, error, generator))
            if accuracy == SATURATING:
                # What is that near to 0 or 1 may also have arrived there.
                reach, limit = _UNITS * torch.finfo(working).eps, result.round().clamp(-1, 1)
                arrives = ((result - limit).abs() < reach) & (_noise(result, 1, generator) > 0)
                result = torch.where(arrives, limit, result + _noise(result, reach, generator))
        result = result.to(torch.float32 if skips_rounding else dtype)
    if accuracy in (TIED, SUMMED) and result.is_floating_point():
        flips = (result == 0) & (_noise(result, 1, generator) > 0)
        result = torch.where(flips, -result, result)
    return result
