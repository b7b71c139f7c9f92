"""Recurrent layers (RNN, GRU and LSTM) on sequences of any length, padded or packed."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dispatch.overloads.randomness import source
from dispatch.overloads.registering import register
from dispatch.overloads.types import Float, Integer
from dispatch.overloads.vocabulary import INT32, INT64, Value, op, size_of

_KINDS = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_PADDED = [f"aten::{kind}.input" for kind in _KINDS]
_PACKED = [f"aten::{kind}.data" for kind in _KINDS]
# Where each of ONNX's gates is among PyTorch's.
_GATES = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2), "rnn_tanh": (0,), "rnn_relu": (0,)}


class _Weights(NamedTuple):
    """The parameters of one direction of one layer."""

    input: Value
    hidden: Value
    input_bias: Value | None
    hidden_bias: Value | None
    projection: Value | None


# From (kind, sequence, lengths, states, each direction's weights) to (sequence, states).
_Layer = Callable[
    [str, Value, Value | None, list[Value], list[_Weights]], tuple[Value, list[Value]]
]


def _one_node(
    kind: str, x: Value, lengths: Value | None, states: list[Value], weights: list[_Weights]
) -> tuple[Value, list[Value]]:
    """Run a layer as ONNX's own RNN, GRU or LSTM."""
    if weights[0].projection is not None:
        raise NotImplementedError("ONNX's LSTM has no projection")
    size = weights[0].hidden.shape[1]
    if not isinstance(size, int):
        raise NotImplementedError("the hidden size is an attribute, and cannot be dynamic")

    def stacked(parts: Sequence[Value]) -> Value:
        gates = [
            op.Slice(part, [gate * size], [(gate + 1) * size], [0])
            for part in parts
            for gate in _GATES[kind]
        ]
        return op.Unsqueeze(op.Concat(*gates, axis=0), [0])

    def of_all_directions(*fields: str) -> Value:
        return op.Concat(
            *(stacked([getattr(item, field) for field in fields]) for item in weights), axis=0
        )

    has_bias = weights[0].input_bias is not None
    inputs = [
        x,
        of_all_directions("input"),
        of_all_directions("hidden"),
        of_all_directions("input_bias", "hidden_bias") if has_bias else None,
        None if lengths is None else op.Cast(lengths, to=INT32),
        *states,
    ]
    shared = {"hidden_size": size, "direction": "bidirectional" if weights[1:] else "forward"}
    if kind == "lstm":
        y, *states = op.LSTM(*inputs, **shared)
    elif kind == "gru":
        y, *states = op.GRU(*inputs, linear_before_reset=1, **shared)
    else:
        activation = "Tanh" if kind == "rnn_tanh" else "Relu"
        y, *states = op.RNN(*inputs, activations=[activation] * len(weights), **shared)
    if len(weights) == 1:
        return op.Squeeze(y, [1]), states
    return op.Reshape(op.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, 2 * size]), states


def _step_by_step(
    kind: str, x: Value, lengths: Value | None, states: list[Value], weights: list[_Weights]
) -> tuple[Value, list[Value]]:
    """Run a layer as one Loop for each direction."""
    sequences, finals = [], []
    for direction, own in enumerate(weights):
        start = [op.Gather(state, direction) for state in states]
        sequence, final = _one_direction(kind, x, lengths, start, own, direction == 1)
        sequences.append(sequence)
        finals.append([op.Unsqueeze(state, [0]) for state in final])
    states = [op.Concat(*parts, axis=0) for parts in zip(*finals, strict=True)]
    return op.Concat(*sequences, axis=2), states


def _one_direction(
    kind: str, x: Value, lengths: Value | None, start: list[Value], weights: _Weights, back: bool
) -> tuple[Value, list[Value]]:
    count = op.Gather(op.Shape(x), 0)
    times = op.Range(count - 1, -1, -1) if back else op.Range(0, count, 1)
    from_inputs = _linear(x, weights.input, weights.input_bias)

    def step(position: Value, go_on: Value, *states: Value) -> list[Value]:
        time = op.Gather(times, position)
        following = _cell(kind, op.Gather(from_inputs, time), states, weights)
        if lengths is not None:
            is_inside = op.Unsqueeze(time < lengths, [1])
            following = [op.Where(is_inside, *pair) for pair in zip(following, states, strict=True)]
        return [go_on, *following, following[0]]

    *final, sequence = op.Loop(count, True, *start, body=step)
    return (op.Gather(sequence, times) if back else sequence), final


def _linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    product = op.MatMul(x, op.Transpose(weight))
    return product if bias is None else product + bias


def _cell(kind: str, from_input: Value, states: Sequence[Value], weights: _Weights) -> list[Value]:
    """Take one step, by the formulas in the documentation of torch.nn."""
    from_state = _linear(states[0], weights.hidden, weights.hidden_bias)
    if kind == "gru":
        given, held = (op.Split(item, axis=1, num_outputs=3) for item in (from_input, from_state))
        reset, update = op.Sigmoid(given[0] + held[0]), op.Sigmoid(given[1] + held[1])
        new = op.Tanh(given[2] + reset * held[2])
        return [new + update * (states[0] - new)]
    total = from_input + from_state
    if kind != "lstm":
        return [op.Tanh(total) if kind == "rnn_tanh" else op.Relu(total)]
    enter, forget, new, leave = op.Split(total, axis=1, num_outputs=4)
    cell = op.Sigmoid(forget) * states[1] + op.Sigmoid(enter) * op.Tanh(new)
    hidden = op.Sigmoid(leave) * op.Tanh(cell)
    return [hidden if weights.projection is None else _linear(hidden, weights.projection), cell]


class _Network(NamedTuple):
    """What the padded and the packed form of a call have in common."""

    kind: str
    states: list[Value]
    layers: list[list[_Weights]]
    dropout: float

    @classmethod
    def of(
        cls,
        aten_operator: Any,
        hx: Any,
        params: Sequence[Value],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        bidirectional: bool,
    ) -> "_Network":
        directions = 2 if bidirectional else 1
        each = len(params) // (num_layers * directions)
        weights = []
        for start in range(0, len(params), each):
            input, hidden, *rest = params[start : start + each]
            first, second = rest[:2] if has_biases else [None, None]
            weights.append(_Weights(input, hidden, first, second, rest[-1] if each % 2 else None))
        layers = [weights[i : i + directions] for i in range(0, len(weights), directions)]
        states = list(hx) if isinstance(hx, list | tuple) else [hx]
        return cls(aten_operator.overloadpacket.__name__, states, layers, dropout)

    def run(self, layer: _Layer, x: Value, lengths: Value | None) -> list[Value]:
        """Return the last layer's sequence and every layer's final states. Time comes first."""
        finals = []
        for number, weights in enumerate(self.layers):
            if number and self.dropout:
                x = source.dropout(x, self.dropout)
            first = number * len(weights)
            start = [op.Slice(item, [first], [first + len(weights)], [0]) for item in self.states]
            x, final = layer(self.kind, x, lengths, start, weights)
            finals.append(final)
        return [x, *(op.Concat(*parts, axis=0) for parts in zip(*finals, strict=True))]

    def run_padded(self, layer: _Layer, x: Value, batch_first: bool) -> list[Value]:
        def swapped(sequence: Value) -> Value:
            return op.Transpose(sequence, perm=[1, 0, 2]) if batch_first else sequence

        sequence, *states = self.run(layer, swapped(x), None)
        return [swapped(sequence), *states]

    def run_packed(self, layer: _Layer, data: Value, batch_sizes: Value) -> list[Value]:
        members = op.Range(0, op.Squeeze(size_of(self.states[0], 1)), 1)
        is_inside = members < op.Unsqueeze(batch_sizes, [1])
        lengths = op.ReduceSum(op.Cast(is_inside, to=INT64), [0], keepdims=0)
        rows = op.Unsqueeze(op.CumSum(batch_sizes, 0, exclusive=1), [1]) + members
        padded = op.Gather(data, op.Where(is_inside, rows, 0))
        sequence, *states = self.run(layer, padded, lengths)
        flat = op.Flatten(sequence, axis=2)
        return [op.Compress(flat, op.Reshape(is_inside, [-1]), axis=0), *states]


def _register(layer: _Layer, suffix: str, reason: str, fallback: bool) -> None:
    """Register one way of running a layer, for both forms of call."""

    def padded(
        input: Float,
        hx: Any,
        params: Sequence[Float],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
        *,
        aten_operator: Any,
    ) -> list[Value]:
        network = _Network.of(
            aten_operator, hx, params, has_biases, num_layers, dropout * train, bidirectional
        )
        return network.run_padded(layer, input, batch_first)

    def packed(
        data: Float,
        batch_sizes: Integer,
        hx: Any,
        params: Sequence[Float],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        *,
        aten_operator: Any,
    ) -> list[Value]:
        network = _Network.of(
            aten_operator, hx, params, has_biases, num_layers, dropout * train, bidirectional
        )
        return network.run_packed(layer, data, batch_sizes)

    forms: list[tuple[list[str], Any]] = [(_PADDED, padded), (_PACKED, packed)]
    for operators, function in forms:
        function.__name__ += suffix
        function.__doc__ = reason
        register(operators, fallback=fallback)(function)


_register(
    _one_node,
    "_recurrence",
    "torchlib has no plain RNN and no packed form, and torch's decomposition fixes the length.",
    fallback=False,
)
_register(
    _step_by_step,
    "_recurrence_in_a_loop",
    "Serves an LSTM with a projection, and a target that lacks the recurrent node in this dtype.",
    fallback=True,
)
