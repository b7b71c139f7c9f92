"""Gives back the digits that WebGPU's kernels lose, where a model's output would show the loss.

WGSL bounds only the absolute error of most functions, and float16 kernels round at every step.
Inside a layer that is lost among the other terms of a sum, so there the plain kernel stays.
"""

import math
from collections.abc import Callable, Sequence

import onnx_ir as ir

from dispatch.graph import assumptions, reading, sensitivity
from dispatch.graph.editing import Editor
from dispatch.graph.reading import attribute, made_by, operand
from dispatch.targets.onnxruntime import older_releases
from dispatch.targets.onnxruntime.accuracy_quirks import Steps, exact_sigmoid, typed, unseen
from dispatch.targets.onnxruntime.devices.ranges import MOVING

_HALF, _WIDE, _BOOL = ir.DataType.FLOAT16, ir.DataType.FLOAT, ir.DataType.BOOL
_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum")
_INEXACT_IN_HALF = """Acos Acosh Asin Asinh Atan Atanh AveragePool BatchNormalization Cos Cosh
CumSum DFT Div Elu Erf Exp Gelu GlobalAveragePool GridSample HardSigmoid HardSwish
InstanceNormalization Log LpNormalization Pow Reciprocal Resize Sigmoid Sin Sinh Softmax
Softplus Tan Tanh""".split()
# Below this, four terms of a series are right to the last bit of a float32.
_SMALL = 0.15


def restore(editor: Editor) -> None:
    """Change the model in place."""
    shown = _shown_values(editor.model.graph)
    for node in unseen(editor, {*_PRODUCTS, *_INEXACT_IN_HALF, *_FORMS}):
        dtype = operand(node, 0).dtype
        # A NaN that is lost or made inside a layer changes every output.
        drops_nan = node.op_type in ("Relu", "Clip", "HardSigmoid") and not assumptions.is_finite()
        makes_nan = node.op_type in ("Asinh", "Acosh")
        if (
            not (drops_nan or makes_nan or node.outputs[0] in shown)
            or dtype not in (_HALF, _WIDE)
            or len(node.outputs) > 1
        ):
            continue
        # A layer's weight would have to be widened on every run.
        is_layer = node.op_type in _PRODUCTS and any(map(_is_stored, node.inputs[:2]))
        widens = dtype is _HALF and node.op_type in (*_PRODUCTS, *_INEXACT_IN_HALF) and not is_layer
        if widens or node.op_type in _FORMS:
            steps = Steps(editor, node)
            inputs = [
                steps.cast(x, _WIDE) if widens and x and x.dtype is _HALF else x
                for x in node.inputs
            ]
            result = _FORMS[node.op_type](steps, *inputs) if node.op_type in _FORMS else None
            if result is not None or widens:
                steps.commit(result or steps.again(inputs, _WIDE))
    _centre_raw_data(editor)


def _shown_values(graph: ir.Graph) -> set[ir.Value | None]:
    """Return the floats that reach an output with no layer on the way."""
    found: set[ir.Value | None] = set()
    for node in reversed(list(reading.all_nodes(graph))):
        found.update(value for value in node.outputs if value.is_graph_output())
        mixes = node.op_type in (*_PRODUCTS, "LayerNormalization")
        is_layer = node.domain or (mixes and any(map(_is_stored, node.inputs)))
        if not is_layer and not found.isdisjoint(node.outputs):
            found.update(x for x in node.inputs if x and x.dtype in (_HALF, _WIDE))
    return found


def _is_stored(value: ir.Value | None) -> bool:
    while node := made_by(value, "Cast", "DequantizeLinear", *MOVING):
        value = node.inputs[0]
    return value is not None and value.is_initializer() and reading.LITERAL not in value.meta


def _centre_raw_data(editor: Editor) -> None:
    """The kernel's variance is a difference of two means. Only inputs can lie that far from 0."""
    raw = {value for value in editor.model.graph.inputs if not value.is_initializer()}
    for node in list(editor.model.graph):
        if raw.isdisjoint(node.inputs) or node.outputs[0].dtype is not _WIDE:
            continue
        if node.domain:
            # A fused normalisation hands on the residual sum as its fourth result.
            raw.update(node.outputs[3:])
        elif node.op_type == "LayerNormalization":
            steps = Steps(editor, node)
            results = older_releases.centre_first(steps) or ()
            if editor.insert(node, *steps.drafts):
                editor.replace(node, *results, must=True)
        elif node.op_type not in (*sensitivity.MIXING, "Gather"):
            raw.update(node.outputs)


def _test(steps: Steps, op_type: str, x: ir.Value, bound: float) -> ir.Value:
    return steps(op_type, x, bound, like=typed(_BOOL, x.shape))


def _choose(steps: Steps, condition: ir.Value, first: ir.Value, second: ir.Value) -> ir.Value:
    return steps("Where", condition, first, second, like=second)


def _series(steps: Steps, x: ir.Value, terms: Sequence[float]) -> ir.Value:
    """Sum an odd power series, from the first power up."""
    square = steps("Mul", x, x)
    total = steps("Mul", square, terms[-1])
    for term in terms[-2:0:-1]:
        total = steps("Mul", steps("Add", total, term), square)
    return steps("Mul", steps("Add", total, terms[0]), x)


_SERIES = {
    "Tanh": (1, -1 / 3, 2 / 15, -17 / 315),
    "Sinh": (1, 1 / 6, 1 / 120, 1 / 5040),
    "Atan": (1, -1 / 3, 1 / 5, -1 / 7),
    "Atanh": (1, 1 / 3, 1 / 5, 1 / 7),
    "Asinh": (1, -1 / 6, 3 / 40, -15 / 336),
    "Erf": tuple(2 / math.sqrt(math.pi) * term for term in (1, -1 / 3, 1 / 10, -1 / 42)),
}


def _odd(steps: Steps, op_type: str, x: ir.Value, far: ir.Value | None = None) -> ir.Value:
    """Use the series near 0, and for NaN. Elsewhere use `far`, or the kernel."""
    is_far = _test(steps, "GreaterOrEqual", steps("Abs", x), _SMALL)
    return _choose(steps, is_far, far or steps(op_type, x), _series(steps, x, _SERIES[op_type]))


def _own_series(steps: Steps, x: ir.Value) -> ir.Value:
    return _odd(steps, steps.node.op_type, x)


def _asinh(steps: Steps, x: ir.Value) -> ir.Value:
    """The kernel squares x, and cancels for a negative one."""
    size = steps("Abs", x)
    logarithm = steps("Add", steps("Log", size), math.log(2))
    far = _choose(steps, _test(steps, "Greater", size, 1e4), logarithm, steps("Asinh", size))
    far = _choose(steps, _test(steps, "Less", x, 0), steps("Neg", far), far)
    return _odd(steps, "Asinh", x, far)


def _acosh(steps: Steps, x: ir.Value) -> ir.Value:
    return _asinh(steps, steps("Mul", *(steps("Sqrt", steps("Add", x, n)) for n in (-1, 1))))


def _asin(steps: Steps, x: ir.Value) -> ir.Value:
    cosine = steps("Sqrt", steps("Mul", steps("Sub", 1, x), steps("Add", x, 1)))
    return _odd(steps, "Atan", steps("Div", x, cosine))


def _acos(steps: Steps, x: ir.Value) -> ir.Value:
    tangent = steps("Sqrt", steps("Div", steps("Sub", 1, x), steps("Add", x, 1)))
    return steps("Mul", _odd(steps, "Atan", tangent), 2)


def _log(steps: Steps, x: ir.Value) -> ir.Value:
    """Near 1, log(x) is 2 * atanh((x - 1) / (x + 1))."""
    ratio = steps("Div", steps("Sub", x, 1), steps("Add", x, 1))
    near = _series(steps, ratio, [2 * term for term in _SERIES["Atanh"]])
    return _choose(steps, _test(steps, "Less", steps("Abs", ratio), _SMALL), near, steps("Log", x))


def _softplus(steps: Steps, x: ir.Value) -> ir.Value:
    small = steps("Exp", steps("Neg", steps("Abs", x)))
    half = _odd(steps, "Atanh", steps("Div", small, steps("Add", small, 2)))
    # Half of a tiny number would be subnormal, and so 0.
    rest = _choose(steps, _test(steps, "Less", small, 1e-7), small, steps("Mul", half, 2))
    return steps("Add", steps("Max", x, 0), rest)


def _elu(steps: Steps, x: ir.Value) -> ir.Value:
    """exp(x) - 1 is tanh(x / 2) * (exp(x) + 1)."""
    halved = _odd(steps, "Tanh", steps("Mul", x, 0.5))
    curve = steps("Mul", halved, steps("Add", steps("Exp", x), 1))
    below = steps("Mul", curve, attribute(steps.node, "alpha", 1.0))
    return _choose(steps, _test(steps, "Greater", x, 0), x, below)


def _sigmoid(steps: Steps, x: ir.Value) -> ir.Value | None:
    """The runtime fuses x * sigmoid(x) into a kernel that has no digits in the lower tail."""
    if not any(reader.op_type == "Mul" for reader in steps.node.outputs[0].consumers()):
        return None
    return exact_sigmoid(steps, x)


def _power(steps: Steps, x: ir.Value, exponent: ir.Value) -> ir.Value | None:
    """The kernel gives 0 for 0 ** -1, and NaN for 1 ** inf."""
    given, like = (
        reading.constant(steps.node.inputs[1]),
        typed(x.dtype, steps.node.outputs[0].shape),
    )
    if given is not None and (given > 0).all() and (given < math.inf).all():
        return None
    exponent = steps.cast(exponent, x.dtype)
    power = steps("Pow", x, steps("Abs", exponent), like=like)
    power = _choose(steps, _test(steps, "Less", exponent, 0), steps("Reciprocal", power), power)
    return _choose(steps, _test(steps, "Equal", x, 1), x, power)


def _clip(
    steps: Steps, x: ir.Value, low: ir.Value | None = None, high: ir.Value | None = None
) -> ir.Value:
    """Clip and Relu turn NaN into a bound. Max and Min keep it."""
    x = x if low is None else steps("Max", x, low)
    return x if high is None else steps("Min", x, high)


def _hard_sigmoid(steps: Steps, x: ir.Value) -> ir.Value:
    """The kernel turns NaN into 1."""
    return _choose(
        steps, steps("Equal", x, x, like=typed(_BOOL, x.shape)), steps.again([x], x.dtype), x
    )


def _softmax(steps: Steps, x: ir.Value) -> ir.Value | None:
    """The kernel gives zeros where eager gives NaN: for a row of minus infinity."""
    if steps.editor.opset < 18:
        return None
    axes = steps.editor.integers([attribute(steps.node, "axis", -1)])
    highest = steps("ReduceMax", x, axes, like=typed(x.dtype, None))
    return steps("Add", steps.again([x], x.dtype), steps("Sub", highest, highest))


_FORMS: dict[str, Callable[..., ir.Value | None]] = {
    **dict.fromkeys(["Tanh", "Sinh", "Atan", "Atanh", "Erf"], _own_series),
    "Asinh": _asinh,
    "Acosh": _acosh,
    "Asin": _asin,
    "Acos": _acos,
    "Log": _log,
    "Softplus": _softplus,
    "Elu": _elu,
    "Sigmoid": _sigmoid,
    "Pow": _power,
    "Clip": _clip,
    "HardSigmoid": _hard_sigmoid,
    "Softmax": _softmax,
    "Relu": lambda steps, x: steps("Max", x, 0),
}
