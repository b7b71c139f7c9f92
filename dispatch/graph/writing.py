"""Adds many nodes to a finished model's main graph, and puts them in order afterwards."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from dispatch.graph import pruning, sizes
from dispatch.graph.editing import Editor
from dispatch.graph.values import Value

# A key in the `meta` of a weight that was merged from several layers': the name to report.
LAYER_NAME = "dispatch.layer_name"


class Writer:
    """Writes nodes whatever they cost. Call `finish` before anything else reads the model.

    Attributes:
        origin: The node whose line in the user's model a diagnostic gives for the next nodes.
    """

    def __init__(self, model: ir.Model) -> None:
        self.model, self.editor = model, Editor(model)
        self.opset = self.editor.opset
        self.origin: ir.Node | None = None
        self._shared: dict[object, ir.Value] = {}

    def node(self, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        """Add a standard node with one result. A list among the inputs is a vector of int64."""
        (result,) = self.kernel(op_type, inputs, [Value()], **attributes)
        node = result.producer()
        assert node is not None
        sizes.infer(self.editor, node)
        sizes.follow(self.editor, node)
        return result

    def kernel(
        self,
        op_type: str,
        inputs: Sequence[Any],
        like: Sequence[ir.Value],
        domain: str = "",
        **attributes: Any,
    ) -> Sequence[ir.Value]:
        """Add a node of any domain, whose results have the types and shapes of `like`."""
        operands = [self.editor.integers(x) if isinstance(x, list) else x for x in inputs]
        while operands and operands[-1] is None:
            operands.pop()
        outputs = [
            Value(name=self.editor.name("value"), type=item.type, shape=item.shape) for item in like
        ]
        node = ir.node(op_type, operands, attributes, domain=domain, outputs=outputs)
        if domain:
            node.version = self.model.opset_imports.setdefault(domain, 1)
        if self.origin is not None:
            node.meta["node"] = self.origin.meta.get("node")
        self.model.graph.append(node)
        return outputs

    def shared(self, op_type: str, x: ir.Value, *others: ir.Value, **attributes: Any) -> ir.Value:
        """Do what `node` does, unless this writer has added the very same node before."""
        key = op_type, x, others, repr(attributes)
        if key not in self._shared:
            self._shared[key] = self.node(op_type, x, *others, **attributes)
        return self._shared[key]

    def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        """Return a value in a dtype."""
        return value if value.dtype is dtype else self.node("Cast", value, to=int(dtype))

    def reduce(self, op_type: str, value: ir.Value, axis: int) -> ir.Value:
        """Reduce one axis to size 1. The axis became an input in opset 13 or 18."""
        if self.opset < (13 if op_type == "ReduceSum" else 18):
            return self.shared(op_type, value, axes=[axis])
        return self.shared(op_type, value, self.editor.integers([axis]))

    def constant(self, numbers: Any, dtype: Any = np.float32) -> ir.Value:
        """Return a small constant."""
        return self.editor.constant(np.array(numbers, dtype))

    def weight(self, array: NDArray[Any]) -> ir.Value:
        """Return a new weight."""
        return self.editor.initializer(ir.Tensor(np.ascontiguousarray(array)), is_weight=True)

    def replace(self, old: ir.Value, new: ir.Value, uses: Collection[Any] | None = None) -> None:
        """Let a value stand for another: as an output, and in these uses or else in all."""
        new.type, new.shape = old.type, old.shape
        for node, position in old.uses() if uses is None else uses:
            node.replace_input_with(position, new)
        if (before := old.producer()) is not None and (after := new.producer()) is not None:
            after.metadata_props.update(before.metadata_props)
        outputs = self.model.graph.outputs
        if old in outputs:
            name, old.name = old.name, self.editor.name("value")
            new.name, outputs[outputs.index(old)] = name, new
            new.meta.update(old.meta)

    def finish(self) -> None:
        """Put the nodes in an order that can run, and remove those that nothing reads."""
        self.model.graph.sort()
        pruning.prune(self.model)
