"""Builds the nodes that replace a layer, and inserts them if the target runs them no slower."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Protocol

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from dispatch.graph import pruning, sizes
from dispatch.graph.editing import Editor, refine
from dispatch.graph.reading import Size, are_same, sizes_of
from dispatch.graph.values import Value

# The key in the `meta` of a node that stands for a whole layer.
FUSED = "dispatch.fused"


class Costs(Protocol):
    """What a fusion needs to know of the target. `Judge` implements it."""

    opset: int

    def is_legal(self, node: ir.Node, if_unknown: bool = True) -> bool:
        """Say whether the target takes a node."""

    def cost(self, nodes: Iterable[ir.Node]) -> float:
        """Estimate the time that nodes take."""


@dataclasses.dataclass(frozen=True)
class Site:
    """The model that is being fused, and what its target offers."""

    model: ir.Model
    judge: Costs
    dtypes: Collection[ir.DataType] = (ir.DataType.FLOAT,)

    @functools.cached_property
    def editor(self) -> Editor:
        """The model's editor, which is made only once a layer has been found."""
        return Editor(self.model, self.judge.is_legal)


# An operator that a layer has, and a function that tries to fuse the layer around such a node.
Fusion = tuple[str, Callable[[Site, ir.Node], bool]]


class Replacement:
    """The nodes that are to compute a layer's result instead of `last` and what leads to it.

    Some are the kernels that do the layer's work. The others only adapt their operands, and
    either cancel against their neighbours or are shared by all layers.
    """

    def __init__(self, site: Site, last: ir.Node) -> None:
        self._editor, self._judge, self._last = site.editor, site.judge, last
        self._drafts: list[ir.Node] = []
        self._kernels: list[ir.Node] = []

    def node(self, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        """Draft an adapting node. A list among the inputs is a constant vector of int64."""
        operands = [self._editor.integers(x) if isinstance(x, list) else x for x in inputs]
        draft = self._editor.draft(self._last, op_type, operands, attributes, [Value()])
        sizes.infer(self._editor, draft)
        sizes.follow(self._editor, draft)
        self._drafts.append(draft)
        return draft.outputs[0]

    def kernel(
        self,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        shapes: Sequence[Sequence[Size] | None],
        domain: str = "",
        **attributes: Any,
    ) -> Sequence[ir.Value]:
        """Draft a kernel with a result of the layer's dtype for each shape. None omits one."""
        inputs = list(inputs)
        while inputs[-1] is None:
            inputs.pop()
        kind = self._last.outputs[0].type
        like = [
            Value() if dims is None else Value(type=kind, shape=ir.Shape(dims)) for dims in shapes
        ]
        draft = self._editor.draft(self._last, op_type, inputs, attributes, like)
        if domain:
            draft.domain, draft.version = domain, 1
        for value in draft.outputs:
            if value.type is None:
                value.name = ""
        self._drafts.append(draft)
        self._kernels.append(draft)
        draft.meta[FUSED] = True
        return draft.outputs

    def constant(self, numbers: Any, dtype: Any = None) -> ir.Value:
        """Return a constant, by default of the layer's dtype."""
        dtype = dtype or (self._last.outputs[0].dtype or ir.DataType.FLOAT).numpy()
        return self._editor.constant(np.array(numbers, dtype))

    def weight(self, array: NDArray[Any]) -> ir.Value:
        """Return a new weight."""
        return self._editor.initializer(ir.Tensor(np.ascontiguousarray(array)), is_weight=True)

    def size(self, value: ir.Value, axis: int) -> ir.Value:
        """Return one size of a tensor, as a vector of one element."""
        return self.node("Gather", self.node("Shape", value), [axis], axis=0)

    def vector(self, *parts: ir.Value | int) -> ir.Value:
        """Join sizes into a shape."""
        return self.node("Concat", *([x] if isinstance(x, int) else x for x in parts), axis=0)

    def reshape(self, value: ir.Value, shape: Any, known: Sequence[Size]) -> ir.Value:
        """Draft a Reshape whose result has the `known` sizes, which inference would lose."""
        is_computed = isinstance(shape, ir.Value)
        result = self.node("Reshape", value, shape, **({"allowzero": 1} if is_computed else {}))
        refine(result, tuple(known))
        return result

    def per_query_and_key(self, bias: ir.Value, query: ir.Value, value: ir.Value) -> ir.Value:
        """Expand a bias: attention kernels broadcast it over the batch and the heads only."""
        own, lengths = shape_of(bias), (shape_of(query)[2], shape_of(value)[2])
        if are_same(own[2:], lengths):
            return bias
        shape = self.vector(1, 1, self.size(query, 2), self.size(value, 2))
        result = self.node("Expand", bias, shape)
        refine(result, (None, None, *lengths))
        return result

    def reduce(self, op_type: str, value: ir.Value, axes: list[int]) -> ir.Value:
        """Draft a reduction that drops its axes, which were an attribute before opset 18."""
        if self._editor.opset < 18:
            return self.node(op_type, value, axes=axes, keepdims=0)
        return self.node(op_type, value, axes, keepdims=0)

    def merge_heads(self, value: ir.Value) -> ir.Value:
        """Turn (batch, heads, length, width) into (batch, length, heads * width)."""
        batch, heads, length, width = shape_of(value)
        swapped = self.node("Transpose", value, perm=[0, 2, 1, 3])
        return self.reshape(swapped, [0, 0, heads * width], (batch, length, heads * width))

    def split_heads(self, value: ir.Value, heads: int) -> ir.Value:
        """Undo `merge_heads`."""
        batch, length, hidden = shape_of(value)
        split = [heads, hidden // heads]
        parted = self.reshape(value, [0, 0, *split], (batch, length, *split))
        return self.node("Transpose", parted, perm=[0, 2, 1, 3])

    def commit(self, result: ir.Value) -> bool:
        """Put the drafts in, if the target runs them all and the kernels are no slower."""
        if not self._is_worthwhile():
            for draft in self._drafts:
                pruning.detach(draft)
            return False
        if not self._editor.insert(self._last, *self._drafts):
            return False
        self._editor.replace(self._last, result, must=True)
        return True

    def _is_worthwhile(self) -> bool:
        judge, kernels = self._judge, self._kernels
        # A spelled-out layer runs anywhere, so a kernel that the target is unsure of is no gain.
        if not all(
            judge.is_legal(kernel, if_unknown=bool(kernel.domain)) for kernel in self._kernels
        ):
            return False
        return judge.cost(kernels) <= judge.cost(self._replaced())

    def _replaced(self) -> Iterable[ir.Node]:
        """Return the nodes that nothing will read any more."""
        gone, waiting = {self._last}, [self._last]
        while waiting:
            for value in waiting.pop().inputs:
                producer = None if value is None else value.producer()
                if producer is not None and producer not in gone and _serves_only(producer, gone):
                    gone.add(producer)
                    waiting.append(producer)
        return gone


def _serves_only(node: ir.Node, readers: set[ir.Node]) -> bool:
    return all(
        not value.is_graph_output() and readers.issuperset(value.consumers())
        for value in node.outputs
    )


def shape_of(value: ir.Value | None) -> tuple[Any, ...]:
    """Return a tensor's sizes, or none at all if its rank is unknown."""
    return sizes_of(value) or ()
