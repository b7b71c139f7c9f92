"""Draws graphs that are almost a layer which ONNX Runtime fuses on loading, and runs them.

    python -m conformance.near_misses --count 200
    python -m conformance.near_misses --releases 1.20 1.32 --only norm --without-workarounds

The truth is the graph as drawn, with the runtime's optimiser off. It is compared with the graph
after the target's passes, at the default level. Every axis has the same size, so that a wrong
broadcast gives wrong values and no error.
"""

import argparse
import collections
import pathlib
import random
import re
import sys

import numpy as np
import onnx_ir as ir
from onnxscript import opset18 as op

from conformance import releases, stacks
from dispatch.graph.inference import InvalidNodeError
from dispatch.graph.values import Value
from dispatch.legalising.legaliser import Legaliser
from dispatch.processes.child import CallError, Child
from dispatch.targets import selection
from dispatch.targets.judge import Judge
from dispatch.targets.onnxruntime import sessions

SIZE, OPSET = 4, 20


class Draw:
    """Gives a layer's parts as the runtime expects them, and now and then with a small change."""

    def __init__(self, seed, builder):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.builder, self.feeds, self.inputs, self.changes = builder, {}, [], []
        self.dtype = self.pick(ir.DataType.FLOAT, ir.DataType.DOUBLE)
        self.batch = self.random.choice([SIZE, "batch"])

    def pick(self, usual, *others):
        if self.random.random() > 0.12:
            return usual
        self.changes.append(f"{(chosen := self.random.choice(others))} for {usual}")
        return chosen

    def shape(self, rank):
        odd = [[self.random.choice([1, SIZE]) for _ in range(n)] for n in (1, 2, 2, 3, 3, 4)]
        return self.pick([SIZE] * rank, [], [SIZE] * (rank + 1), *odd)

    def input(self, rank=3, shape=None, dtype=None):
        shape, dtype = self.shape(rank) if shape is None else shape, dtype or self.dtype
        declared = [self.batch if (i, n) == (0, SIZE) else n for i, n in enumerate(shape)]
        name = f"x{len(self.inputs)}"
        self.inputs.append(Value(name=name, type=ir.TensorType(dtype), shape=ir.Shape(declared)))
        self.feeds[name] = np.asarray(self.numbers.normal(0.5, 1.5, shape)).astype(dtype.numpy())
        return self.inputs[-1]

    def weight(self, rank=1, shape=None):
        shape = self.shape(rank) if shape is None else shape
        if self.pick("constant", "input") == "input":
            return self.input(shape=shape)
        return self.builder.constant(self.numbers.uniform(0.5, 2, shape), self.dtype)

    def number(self, value):
        value = self.pick(value, value * 1.004, value + 0.7, -value)
        shape = self.pick((), (1,), (1, 1, 1, 1), (SIZE,))
        steps = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        return self.builder.constant(value + steps, self.dtype)

    def same(self, x):
        return x if self.pick("the same", "another") == "the same" else self.input(shape=x.shape)

    def apply(self, function, left, right):
        return function(*[left, right][:: self.pick(1, -1)])

    def mean(self, x):
        axes = self.pick([-1], [1], [0], [-2, -1], [0, 2], [-1, -2], [])
        return op.ReduceMean(x, axes or None, keepdims=self.pick(1, 0))

    def cast(self, x):
        to = self.pick(self.dtype, ir.DataType.INT32, ir.DataType.FLOAT16)
        return op.Cast(op.Cast(x, to=to), to=self.dtype)

    def activation(self, x):
        return self.random.choice(
            [
                op.Relu,
                op.Sigmoid,
                op.Tanh,
                op.Softplus,
                lambda x: op.LeakyRelu(x, alpha=1.5),
                lambda x: op.HardSigmoid(x, alpha=0.3, beta=0.1),
                lambda x: op.Clip(x, *self.pick((0, 6), (None, 1), (2, None), (3, 1))),
            ]
        )(x)


def _scaled(d, x):
    variance = d.mean(d.apply(op.Pow, d.cast(x), d.number(2)))
    root = op.Sqrt(d.apply(op.Add, variance, d.number(0.25)))
    return d.apply(op.Mul, d.cast(d.apply(op.Div, d.same(x), root)), d.weight())


def rms_norm(d):
    return _scaled(d, d.input())


def layer_norm(d):
    x = d.input()
    return d.apply(op.Add, _scaled(d, d.apply(op.Sub, d.same(x), d.mean(x))), d.weight())


def residual_norm(d):
    total = d.apply(op.Add, d.input() + d.weight() if d.pick(0, 1) else d.input(), d.input())
    if d.random.random() < 0.4:
        return _scaled(d, total)
    return op.LayerNormalization(total, d.weight(), d.weight(), axis=d.pick(-1, 1, 0))[0]


def _gate(d, x, curve):
    gate, half = d.apply(op.Add, curve, d.number(1)), d.number(0.5)
    if d.random.random() < 0.5:
        return d.apply(op.Mul, d.apply(op.Mul, d.same(x), half), gate)
    return d.apply(op.Mul, d.apply(op.Mul, d.same(x), gate), half)


def gelu(d):
    x = d.input() + d.weight() if d.random.random() < 0.3 else d.input()
    return _gate(d, x, op.Erf(d.apply(op.Div, x, d.number(2**0.5))))


def tanh_gelu(d):
    x = d.input()
    if d.random.random() < 0.5:
        cubic = d.apply(op.Add, d.same(x), d.apply(op.Pow, x, d.number(3)) * d.number(0.044715))
        return _gate(d, x, op.Tanh(cubic * d.number(0.7978845608)))
    square = d.apply(op.Add, x * d.number(0.044715) * d.same(x), d.number(1))
    return _gate(d, x, op.Tanh(d.apply(op.Mul, d.same(x) * d.number(0.7978845608), square)))


def biased_gelu(d):
    total = d.apply(op.Add, d.input(), d.weight())
    return d.builder.emit("Gelu", [total], {"approximate": _text(d.pick("none", "tanh"))})[0]


def _text(value):
    return ir.AttrString("approximate", value)


def quick_gelu(d):
    x = d.input()
    return d.apply(op.Mul, d.same(x), op.Sigmoid(d.apply(op.Mul, x, d.number(1.702))))


def linear(d):
    rank = d.random.choice([2, 3])
    y = d.apply(op.Add, op.MatMul(d.input(rank), d.weight(2)), d.weight())
    return d.activation(y) if d.random.random() < 0.5 else y


def _transposed(d, x):
    order = list(range(len(x.shape)))
    return op.Transpose(x, perm=d.random.sample(order, len(order))) if order else x


def gemm(d):
    flags = {"transA": d.pick(0, 1), "alpha": d.pick(1.0, 2.0), "beta": d.pick(1.0, 0.5)}
    y = op.Gemm(
        _transposed(d, d.input(2)), d.weight(2), (d.pick(0, 1) and d.weight()) or None, **flags
    )
    return d.random.choice([op.Sum, op.Add])(_transposed(d, y), d.weight())


def scaled_product(d):
    def scaled(x):
        function = d.random.choice([None, op.Mul, op.Div])
        return d.apply(function, x, d.number(2)) if function else x

    rank = d.random.choice([2, 3, 4])
    return scaled(op.MatMul(*(scaled(_transposed(d, d.input(rank))) for _ in range(2))))


def _batch_norm(d, x):
    return op.BatchNormalization(x, *(d.weight(shape=[SIZE]) for _ in range(4)), epsilon=0.3)


def product_and_batch_norm(d):
    y = op.MatMul(d.input(2), d.weight(2))
    shape = d.pick(None, [-1, SIZE], [1, SIZE, -1], [-1, SIZE, 2])
    return _batch_norm(
        d, op.Reshape(y, shape) if shape else (d.pick(0, 1) and _transposed(d, y)) or y
    )


def _padded(d, x):
    pads = d.pick([0, 0, 1, 1] * 2, [0, 0, -1, 2, 0, 0, 1, 0], [1, 0, 1, 1] * 2)
    return op.Pad(d.cast(x), pads, d.pick(0, 1.5, None), mode=d.pick("constant", "edge", "reflect"))


def convolution(d):
    x, group = d.input(shape=[SIZE] * 4), d.pick(1, SIZE)
    filters = d.weight(shape=[SIZE, SIZE // group, 3, 3])
    bias = d.weight(shape=[SIZE]) if d.random.random() < 0.5 else None
    is_padded = d.random.random() < 0.5
    y = op.Conv(
        _padded(d, x) if is_padded else x, filters, bias, group=group, pads=[1 - is_padded] * 4
    )
    for _ in range(d.random.randint(1, 3)):
        shape = d.pick([SIZE, 1, 1], [SIZE], [], [SIZE, 1, 1, 1], [1, SIZE, 1, 1], [1, 1, 1, 1, 1])
        y = d.random.choice(
            [
                lambda y, shape=shape: d.apply(op.Mul, y, d.weight(shape=shape)),
                lambda y, shape=shape: d.apply(op.Add, y, d.weight(shape=shape)),
                lambda y: d.apply(op.Add, y, d.input(4)),
                lambda y: _batch_norm(d, y),
                d.activation,
            ]
        )(y)
    return y


def pooling(d):
    pool = d.random.choice([lambda *a, **k: op.MaxPool(*a, **k)[0], op.AveragePool])
    x = _padded(d, d.input(shape=[SIZE] * 4) - 3)
    return pool(x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=d.pick(0, 1))


def pieces(d):
    x, axis = op.Neg(d.input()), d.pick(1, 0, -1)
    places = d.pick([0, 1, 2, 3], [3, 1, 2, 0], [0, 1, -2, -1], [0, 1, 1, 3], [[0], [1], [2], [3]])
    if d.random.random() < 0.5:
        parts = [op.Gather(x, place, axis=d.pick(axis, 2)) for place in places]
    else:
        bounds = (0, d.pick(2, 1, -2)), (d.pick(2, -2, 3), d.pick(SIZE, 99, -1))
        parts = [op.Slice(x, [a], [b], [d.pick(axis, 2)], [d.pick(1, 2, -1)]) for a, b in bounds]
    return [op.Abs(part) for part in parts]


def reshape(d):
    x, other = d.input(), d.input()
    sizes = [op.Gather(op.Shape(x if d.pick(1, 0) else other), d.pick(i, 2, -1)) for i in (0, 1)]
    shape = op.Concat(*(op.Unsqueeze(n, [0]) for n in sizes), d.pick([-1], [2, -1], [4]), axis=0)
    return op.Reshape(_transposed(d, x), shape, allowzero=d.pick(0, 1))


def idle_nodes(d):
    x = op.Neg(d.input())
    y = d.random.choice(
        [
            lambda: d.apply(d.random.choice([op.Add, op.Sub]), x, d.number(0)),
            lambda: d.apply(d.random.choice([op.Mul, op.Div]), x, d.number(1)),
            lambda: op.Expand(x, d.shape(3) or [1]),
            lambda: op.Slice(x, [d.pick(0, -1)], [d.pick(2**63 - 1, 3)], [1], [d.pick(1, 2, -1)]),
            lambda: d.apply(op.Mul, d.apply(op.Div, d.number(1), x), d.input()),
            lambda: op.Clip(op.Relu(x), *d.pick((0, 6), (-2, -1), (None, -1), (2, 1))),
            lambda: op.Where(op.Not(x > 0), d.input(), d.weight()),
            lambda: d.cast(d.cast(x)),
        ]
    )()
    return op.Abs(y)


def moved_transposes(d):
    x = _transposed(d, d.input())
    y = d.random.choice(
        [
            lambda: d.mean(x),
            lambda: op.Softmax(x, axis=d.pick(-1, 0, 1)),
            lambda: d.apply(op.Sub, x, d.weight()),
            lambda: op.Concat(x, _transposed(d, d.input()), axis=d.pick(0, 1, -1)),
            lambda: op.Pad(x, [1, 0], None, [d.pick(0, -1)]),
            lambda: op.Tile(x, [1, 2, 3]),
            lambda: op.Gather(x, d.pick(1, [1, 0]), axis=d.pick(0, -1)),
            lambda: op.Reshape(x, d.pick([4, 4, 4], [4, 1, 4, 4], [16, 4])),
            lambda: op.Slice(x, [1], [3], d.pick([0], [-1], None)),
            lambda: op.CastLike(op.ArgMax(x, axis=d.pick(0, -1), keepdims=d.pick(1, 0)), x),
        ]
    )()
    return _transposed(d, y)


LAYERS = (
    *(rms_norm, layer_norm, residual_norm, gelu, tanh_gelu, biased_gelu, quick_gelu, linear, gemm),
    *(scaled_product, product_and_batch_norm, convolution, pooling, pieces, reshape, idle_nodes),
    moved_transposes,
)


def drawn(layer, seed):
    """Return a model and its `Draw`, or None if the changes made the graph invalid."""
    builder = Legaliser(Judge(selection.select("spec"), OPSET))
    draw = Draw(seed, builder)
    try:
        with builder.recording():
            results = layer(draw)
    except (InvalidNodeError, TypeError, IndexError):
        return None
    outputs = [builder.copy(y) for y in (results if isinstance(results, list) else [results])]
    nodes = builder.prune(0, outputs)
    graph = ir.Graph(draw.inputs, outputs, nodes=nodes, opset_imports={"": OPSET}, name="layer")
    return ir.Model(graph, ir_version=9), draw


def fault(layer, seed, target, run):
    """Describe how the runtime's optimiser changes a drawn graph: "" if not, None if it is invalid.

    Args:
        run: Takes what `sessions.run` takes.
    """
    if (found := drawn(layer, seed)) is None:
        return None
    model, draw = found
    try:
        expected = run(ir.to_proto(model).SerializeToString(), draw.feeds, sessions.CPU, False)
    except CallError:
        return None
    for step in target.passes(Judge(target, OPSET)):
        step(model)
    try:
        actual = run(ir.to_proto(model).SerializeToString(), draw.feeds)
    except CallError as error:
        return f"{draw.changes}: {str(error)[-100:].strip()}"
    for ours, right in zip(actual, expected, strict=True):
        if ours.shape != right.shape or not np.allclose(ours, right, 5e-4, 2e-4, equal_nan=True):
            return f"{draw.changes}: {'values' if ours.shape == right.shape else 'shapes'} differ"
    return ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("--releases", nargs="+", default=list(releases.RELEASES), choices=releases.RELEASES)
    add("--folder", type=pathlib.Path, default=stacks.FOLDER)
    add("--count", type=int, default=100, help="how many graphs to draw of each layer")
    add("--seed", type=int, default=0)
    add("--only", default="", metavar="REGEX", help="take the layers whose names match")
    add("--without-workarounds", action="store_true")
    arguments = parser.parse_args()
    layers, total = [item for item in LAYERS if re.search(arguments.only, item.__name__)], 0
    for release in arguments.releases:
        name = "spec" if arguments.without_workarounds else f"onnxruntime=={release}"
        target, child, counts = selection.select(name), Child(sessions.run), collections.Counter()
        with releases.importable(release, arguments.folder):
            for layer in layers:
                for seed in range(arguments.seed, arguments.seed + arguments.count):
                    found = fault(layer, seed, target, lambda *a, c=child: c.call(*a, seconds=20))
                    counts["invalid" if found is None else "changed" if found else "right"] += 1
                    if found:
                        print(f"{release} {layer.__name__} {seed} {found}")
        child.close()
        print(f"{release}: {dict(counts)}", flush=True)
        total += counts["changed"]
    return not total


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
