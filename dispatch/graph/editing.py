"""The few changes that rewrites make to a model, each of which leaves it valid."""

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from dispatch.graph import pruning, reading
from dispatch.graph.reading import LITERAL, Sizes
from dispatch.graph.values import Value

IsLegal = Callable[[ir.Node], bool]
_LISTS_ARE_INPUTS = 13


class Editor:
    """Edits one model.

    Attributes:
        opset: The model's opset.
        fresh: The nodes that were inserted and not yet visited.
        contents: The elements of integer vectors and scalars that hold sizes.
    """

    def __init__(self, model: ir.Model, is_legal: IsLegal | None = None) -> None:
        self.model = model
        self.opset = model.opset_imports[""]
        self.fresh: list[ir.Node] = []
        self.contents: dict[ir.Value, Sizes] = {}
        self._is_legal = is_legal
        self._constants: dict[object, ir.Value] = {}
        self._counts: collections.Counter[str] = collections.Counter()
        self._names = {value.name for value in model.graph.inputs} | {*model.graph.initializers}
        for node in reading.all_nodes(model.graph):
            self._names.update([value.name for value in node.outputs])
            for body in reading.bodies(node):
                self._names.update([value.name for value in body.inputs], body.initializers)

    def name(self, stem: str) -> str:
        """Return a name that no value has."""
        while (name := f"{stem}_{self._counts[stem]}") in self._names:
            self._counts[stem] += 1
        self._names.add(name)
        return name

    def constant(self, array: NDArray[Any], is_weight: bool = False) -> ir.Value:
        """Return an initializer with these contents. Equal bits share one; 0 and -0 do not."""
        key = array.dtype, array.shape, array.tobytes(), is_weight
        if key not in self._constants:
            array = np.array(array, order="C")
            value = self._constants[key] = self.initializer(ir.Tensor(array), is_weight)
            value.array = array
        return self._constants[key]

    def integers(self, numbers: Sequence[int]) -> ir.Value:
        """Return a constant vector of int64."""
        return self.constant(np.array(numbers, np.int64))

    def initializer(self, tensor: ir.TensorProtocol, is_weight: bool) -> Value:
        """Add a tensor to the main graph, where every body can see it."""
        tensor.name = self.name("weight" if is_weight else "constant")
        kind, shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
        value = Value(name=tensor.name, type=kind, shape=shape, const_value=tensor)
        if not is_weight:
            value.meta[LITERAL] = True
        self.model.graph.register_initializer(value)
        return value

    def adopt(self, value: ir.Value, array: NDArray[Any]) -> ir.Value:
        """Return the first initializer that has the same contents as this one."""
        key = array.dtype, array.shape, array.tobytes(), reading.is_weight(value)
        return self._constants.setdefault(key, value)

    def draft(
        self,
        origin: ir.Node,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        attributes: Mapping[str, Any],
        like: Sequence[ir.Value],
    ) -> ir.Node:
        """Make a node that is in no graph yet, whose outputs are typed as `like`."""
        outputs = [
            Value(name=self.name("value"), type=value.type, shape=value.shape) for value in like
        ]
        node = ir.node(op_type, inputs, attributes, outputs=outputs, version=origin.version)
        node.name = f"node_{outputs[0].name}"
        node.metadata_props.update(origin.metadata_props)
        if "node" in origin.meta:
            node.meta["node"] = origin.meta["node"]
        return node

    def draft_with_list(
        self,
        origin: ir.Node,
        op_type: str,
        value: ir.Value,
        name: str,
        numbers: list[int],
        like: Sequence[ir.Value],
        **attributes: Any,
    ) -> ir.Node:
        """Draft a Split, Squeeze or Unsqueeze, whose list older opsets take as an attribute."""
        if self.opset < _LISTS_ARE_INPUTS:
            return self.draft(origin, op_type, [value], {name: numbers, **attributes}, like)
        return self.draft(origin, op_type, [value, self.integers(numbers)], attributes, like)

    def insert(self, before: ir.Node, *drafts: ir.Node, must: bool = False) -> bool:
        """Insert all the drafts. Without `must`, insert none if the target lacks one."""
        if not self._place(before, drafts, must):
            return False
        self.fresh += drafts
        return True

    def substitute(
        self, node: ir.Node, op_type: str, inputs: Sequence[ir.Value | None], **attributes: Any
    ) -> bool:
        """Put another node in the place of one with a single result, if the target has it."""
        draft = self.draft(node, op_type, inputs, attributes, node.outputs[:1])
        if not self.insert(node, draft):
            return False
        draft.name, draft.outputs[0].name = node.name, node.outputs[0].name
        _redirect(node.outputs[0], draft.outputs[0])
        pruning.remove(node)
        return True

    def replace(self, node: ir.Node, *values: ir.Value, must: bool = False) -> bool:
        """Let values stand for a node's results. Return whether the node is gone.

        A graph's output may need an Identity. If the target lacks that, the node stays, unless
        it `must` go.
        """
        for old, new in zip(node.outputs, values, strict=False):
            if old.is_graph_output() and not _can_be_returned(new, node):
                if node.op_type != "Identity":
                    copy = self.draft(node, "Identity", [new], {}, [old])
                    if self._place(node, [copy], must):
                        _redirect(old, copy.outputs[0])
                        old = copy.outputs[0]
                for user, position in old.uses():
                    user.replace_input_with(position, new)
            else:
                _redirect(old, new)
        pruning.remove(node)
        return node.graph is None

    def _place(self, before: ir.Node, drafts: Sequence[ir.Node], must: bool) -> bool:
        if not must and self._is_legal is not None and not all(map(self._is_legal, drafts)):
            for draft in drafts:
                pruning.detach(draft)
            return False
        assert before.graph is not None
        before.graph.insert_before(before, drafts)
        return True


def refine(value: ir.Value, sizes: Sizes | None) -> None:
    """Fill the gaps in a value's shape."""
    known = reading.sizes_of(value)
    if sizes is None or isinstance(value.type, ir.SequenceType):
        return
    if known is None:
        value.shape = ir.Shape(sizes)
    elif None in known and len(known) == len(sizes):
        pairs = zip(known, sizes, strict=True)
        value.shape = ir.Shape([new if old is None else old for old, new in pairs])


def _can_be_returned(value: ir.Value, beside: ir.Node) -> bool:
    """A graph's outputs are distinct values that its own nodes make."""
    producer = value.producer()
    return producer is not None and producer.graph is beside.graph and not value.is_graph_output()


def _redirect(old: ir.Value, new: ir.Value) -> None:
    if new.producer() is not None:
        new.type = new.type or old.type
        refine(new, reading.sizes_of(old))
    if old.is_graph_output():
        refine(old, reading.sizes_of(new))
        new.name, new.shape = old.name, old.shape
        new.metadata_props.update(old.metadata_props)
        new.meta.update(old.meta)
    old.replace_all_uses_with(new, replace_graph_outputs=True)
