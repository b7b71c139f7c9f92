"""Cuts a faulty program down to the few steps that show the fault."""

import dataclasses

from conformance.fuzz.judging import FAULTS
from conformance.fuzz.programs import MAX_INPUTS, Program

_MAX_TRIES = 30


def shrink(program, outcome, judge):
    """Return a smaller program that `judge` still finds a fault in, and the verdict on it."""
    runs = [program.runs[number] for number in sorted({0, outcome.run})]
    program, tries = dataclasses.replace(program, runs=runs), _MAX_TRIES
    for simplify in (_earlier_ends, _later_starts, _without_a_step, _plainer):
        is_smaller = True
        while is_smaller:
            is_smaller = False
            for candidate in simplify(program):
                if tries and _runs_in_eager(candidate):
                    tries -= 1
                    if (found := judge(candidate)).verdict in FAULTS:
                        program, outcome = candidate, found
                        is_smaller = simplify is not _earlier_ends
                        break
    return program, outcome


def _runs_in_eager(program):
    try:
        return len(program.axes) <= MAX_INPUTS and all(map(program.values, program.runs))
    except Exception:
        return False


def _results(program):
    return range(len(program.axes), len(program.axes) + len(program.steps))


def _earlier_ends(program):
    for index in _results(program) if _runs_in_eager(program) else ():
        yield _rebuilt(dataclasses.replace(program, outputs=[index]), cut=())


def _later_starts(program):
    for index in reversed(_results(program)[:-1]) if _runs_in_eager(program) else ():
        if index not in program.outputs:
            yield _rebuilt(program, cut=range(len(program.axes), index + 1))


def _without_a_step(program):
    for index, skipped in zip(_results(program), program.steps, strict=True):
        if index not in program.outputs and _runs_in_eager(program):
            bypass = {index: skipped.operands[0]}
            steps = [_renumbered(step, bypass) for step in program.steps]
            if _runs_in_eager(shorter := dataclasses.replace(program, steps=steps)):
                yield _rebuilt(shorter, cut=())


def _plainer(program):
    if any(program.axes):
        yield dataclasses.replace(program, runs=program.runs[-1:], axes=[{}] * len(program.axes))
    if program.opset is not None:
        yield dataclasses.replace(program, opset=None)
    if not program.optimize:
        yield dataclasses.replace(program, optimize=True)


def _renumbered(step, numbers):
    return dataclasses.replace(step, operands=tuple(numbers.get(x, x) for x in step.operands))


def _rebuilt(program: Program, cut):
    """Keep what the outputs need. The results in `cut` become inputs, with eager's values."""
    first, needed = len(program.axes), set(program.outputs)
    for index in reversed(_results(program)):
        if index in needed and index not in cut:
            needed.update(program.steps[index - first].operands)
    inputs = sorted(index for index in needed if index < first or index in cut)
    results = sorted(needed - set(inputs))
    numbers = {old: new for new, old in enumerate(inputs + results)}
    values = [program.values(run) for run in program.runs]
    runs = [[run[index].contiguous() for index in inputs] for run in values]
    axes = [
        program.axes[index] if index < first else _changing_axes(runs[0][new], runs[-1][new])
        for new, index in enumerate(inputs)
    ]
    steps = [_renumbered(program.steps[index - first], numbers) for index in results]
    outputs = [numbers[index] for index in program.outputs]
    return dataclasses.replace(program, runs=runs, axes=axes, steps=steps, outputs=outputs)


def _changing_axes(example, other):
    pairs = enumerate(zip(example.shape, other.shape, strict=False))
    return {axis: f"from{one}to{two}" for axis, (one, two) in pairs if one != two}
