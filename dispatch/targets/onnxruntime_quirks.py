"""What ONNX Runtime's CPU provider does that its kernel table does not tell."""

from dispatch.targets.protocol import TypedNode
from dispatch.targets.quirks import Effect, Quirk


def _reduction(node: TypedNode) -> str:
    reduction: str = node.attribute("reduction", "none")
    return reduction


QUIRKS = [
    Quirk(
        "ScatterND ScatterElements",
        Effect.FAILS,
        "ONNX Runtime cannot run {node} with a reduction",
        dtypes=["bfloat16"],
        when=lambda node: _reduction(node) != "none",
    ),
    Quirk(
        "ScatterND ScatterElements",
        Effect.FAILS,
        "ONNX Runtime cannot run {node} with the reduction min or max",
        dtypes=["bool"],
        when=lambda node: _reduction(node) in ("min", "max"),
    ),
    Quirk(
        "ScatterND",
        Effect.FAILS,
        "ONNX Runtime cannot run {node} with a reduction",
        dtypes=["float16"],
        when=lambda node: _reduction(node) != "none",
    ),
    Quirk(
        "ScatterElements",
        Effect.FAILS,
        "ONNX Runtime cannot run {node} with the reduction add or mul",
        dtypes=["float16"],
        when=lambda node: _reduction(node) in ("add", "mul"),
    ),
    Quirk("LSTM GRU", Effect.FAILS, "ONNX Runtime cannot run {node}", dtypes=["float64"]),
    Quirk(
        "Resize",
        Effect.FAILS,
        "ONNX Runtime cannot run Resize with a float64 `roi`",
        when=lambda node: node.inputs[1:2] == ("tensor(double)",),
    ),
]
