"""Draws a program from a seed. Eager PyTorch decides which steps fit together."""

import math
import random

import torch

from conformance.fuzz.operators import CHAINS, OPERATORS
from conformance.fuzz.programs import Program, Step

FLOATS = [torch.float32] * 4 + [torch.float64, torch.float16, torch.bfloat16]
EXACT = [torch.int64, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]
OLDEST_OPSET = 11
_BFLOAT16_OPSET = 13
_FLAVOURS = ["plain", "plain", "whole", "edges", "edges", "limits", "large mean"]
_SCALARS = [0, 1, -1, 2, 3, -7, 0.0, -0.0, 1.0, 0.1, 0.5, -2.5, 1e-9, 1 + 1e-6, 1 + 1e-9, 100, 1e3]
_BOUNDS = [-7, -2, 0, 1, 2, 3, 6, -0.5, 0.5, 1.0]
_LENGTHS = [*range(2, 13), *range(2, 7)]
_MAX_ELEMENTS, _MAX_RANK, _TRIES = 1500, 5, 300


def draw(seed, index, opsets, options=(), more_runs=0):
    """Return program number `index` of a seed, at one of `opsets`."""
    chance = random.Random(f"{seed}-{index}")
    is_finite = "assume_finite" in options
    while True:
        runs, axes = _inputs(chance, is_finite, more_runs)
        steps = _steps(chance, runs[:2], is_finite)
        if len(steps) >= 2:
            break
    read = {operand for step in steps for operand in step.operands}
    results = range(len(axes), len(axes) + len(steps))
    outputs = [value for value in results if value not in read or chance.random() < 0.1]
    dtypes = [tensor.dtype for tensor in runs[0]]
    dtypes += [value for step in steps for value in step.arguments.values()]
    opset = chance.choice(
        [n for n in opsets if n >= _BFLOAT16_OPSET or torch.bfloat16 not in dtypes]
    )
    settings = (
        opset if chance.random() < 0.6 else None,
        chance.random() < 0.7,
        chance.random() < 0.5,
    )
    return Program(runs, axes, steps, outputs, *settings, tuple(options))


def _inputs(chance, is_finite, more_runs):
    """The second run has other sizes, the third has a 1 among them and the fourth a 0."""
    names = list("abcd"[: chance.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4])])
    dynamic = [name for name in names if chance.random() < 0.6] if chance.random() < 0.5 else []
    example = {name: chance.choice([1, 2, 2, 3, 3, 4, 4, 5, 6]) for name in names}
    if names and chance.random() < 0.06:
        example[chance.choice(names)] = 0
    example |= {name: chance.randint(2, 6) for name in dynamic}
    sizes = [example, example | {name: example[name] + chance.randint(1, 3) for name in dynamic}]
    sizes += [example | {chance.choice(dynamic): small} for small in (1, 0) if dynamic]
    sizes += [example | {name: chance.randint(0, 9) for name in dynamic} for _ in range(more_runs)]
    layouts = [names]
    for _ in range(chance.choice([0, 0, 1, 1, 2])):
        layout = names[chance.choice([0, 0, 0, 1, 2]) :]
        layouts.append([name if chance.random() < 0.9 else None for name in layout])
    common = chance.choice(FLOATS * 2 + EXACT)
    dtypes = [common if chance.random() < 0.75 else chance.choice(FLOATS + EXACT) for _ in layouts]
    runs = [
        [
            _tensor(chance, [size.get(name, 1) for name in layout], dtype, is_finite)
            for layout, dtype in zip(layouts, dtypes, strict=True)
        ]
        for size in sizes
    ]
    axes = [{i: name for i, name in enumerate(layout) if name in dynamic} for layout in layouts]
    return runs, axes


def _tensor(chance, shape, dtype, is_finite):
    flavour, count = chance.choice(_FLAVOURS), math.prod(shape)
    if dtype is torch.bool:
        share = chance.choice([0, 0.5, 0.5, 0.5, 1])
        return torch.tensor([chance.random() < share for _ in range(count)], dtype=dtype).view(
            shape
        )
    if dtype.is_floating_point:
        limits = torch.finfo(dtype)
        numbers = [chance.gauss(1000 * (flavour == "large mean"), 2) for _ in range(count)]
        numbers = [round(item) for item in numbers] if flavour == "whole" else numbers
        edges = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5] + [math.nan, math.inf, -math.inf] * (not is_finite)
        extremes = [limits.max, limits.min, limits.tiny, limits.eps, 100.0, -100.0]
    else:
        limits = torch.iinfo(dtype)
        mean = limits.max // 2 * (flavour == "large mean")
        numbers = [mean + chance.randint(max(limits.min, -9), 9) for _ in range(count)]
        edges, extremes = [0, 1, max(limits.min, -1)], [limits.max, limits.min, limits.max - 1]
    if special := {"edges": edges, "limits": extremes}.get(flavour):
        numbers = [chance.choice(special) if chance.random() < 0.35 else item for item in numbers]
    return torch.tensor(numbers, dtype=dtype).view(shape)


def _steps(chance, runs, is_finite):
    names = chance.choice(CHAINS) if chance.random() < 0.4 else list(OPERATORS)
    # Capturing a branch costs as much as ten whole programs, so few of them may have one.
    if chance.random() < 0.85:
        names = [name for name in names if name != "branch"]
    values, steps, length = [list(run) for run in runs], [], chance.choice(_LENGTHS)
    for _ in range(_TRIES):
        if len(steps) == length:
            break
        name, count = chance.choice(names), len(values[0])
        operands = [chance.randrange(count) for _ in range(OPERATORS[name].arity)]
        if steps and chance.random() < 0.75:
            operands[chance.randrange(len(operands))] = count - 1
        shape = values[0][operands[0]].shape
        arguments = {key: _argument(chance, key, shape) for key in OPERATORS[name].parameters}
        step = Step(name, tuple(operands), arguments)
        try:
            given = [[run[index] for index in operands] for run in values]
            results = list(map(step.apply, given))
        except Exception:
            continue
        # An element that has no fixed value would test nothing.
        if any(mask.any() for mask in map(step.open_elements, given, results)):
            continue
        if any(item.numel() > _MAX_ELEMENTS or item.ndim > _MAX_RANK for item in results):
            continue
        if is_finite and not all(item.isfinite().all() for item in results):
            continue
        steps.append(step)
        for run, result in zip(values, results, strict=True):
            run.append(result)
    return steps


def _argument(chance, name, shape):
    rank, padded = max(len(shape), 1), (1, 1, 1, *shape)
    choices = {
        "dim": range(-rank, rank),
        "other": range(rank),
        "order": [tuple(chance.sample(range(len(shape)), len(shape)))],
        "keep": [False, True],
        "n": [1, 2, 2, 3],
        "k": range(-2, 3),
        "start": [None, 0, 1, 2, -1, -3],
        "stop": [None, None, 1, 3, -1, 100],
        "s": _SCALARS,
        "low": _BOUNDS,
        "high": _BOUNDS,
        "dtype": FLOATS[3:] + EXACT,
        "float_type": FLOATS[3:],
        "edge": ["reflect", "replicate", "circular"],
        "width": [padded[-1]],
        "height": [padded[-2]],
        "depth": [padded[-3]],
        "channels": [shape[1] if len(shape) > 1 else 1],
    }
    return chance.choice(choices[name])
