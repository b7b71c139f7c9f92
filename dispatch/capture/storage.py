"""Points each `as_strided` of a view at the owner of the storage, where its strides count."""

from typing import Any

import torch
from torch.fx import GraphModule, Node

_AS_STRIDED = (torch.ops.aten.as_strided.default, torch.ops.aten.as_strided_copy.default)


def rebase_strided_views(module: GraphModule) -> None:
    """Change a functional graph in place. Its results stay the same."""
    for target in _AS_STRIDED:
        for node in module.graph.find_nodes(op="call_function", target=target):
            view, size, stride, *rest = node.args
            base = _base_of(view)
            # Of an input that is itself a view, the model holds only the input's own elements.
            if base is view or not _is_zero(base.meta["val"].storage_offset()):
                continue
            offset = rest[0] if rest else node.kwargs.get("storage_offset")
            if offset is None:
                offset = view.meta["val"].storage_offset()
            if isinstance(offset, torch.SymInt):
                with module.graph.inserting_before(node):
                    (offset,) = module.graph.materialize_symints([offset])
            node.args, node.kwargs = (base, size, stride, offset), {}


def _is_zero(offset: Any) -> bool:
    return type(offset) is int and offset == 0


def _base_of(view: Node) -> Node:
    """Follow first arguments for as long as they hold the view's own storage."""
    example = view.meta["val"]
    base = node = view
    while node.args and isinstance(node.args[0], Node):
        node = node.args[0]
        held = node.meta.get("val")
        if isinstance(held, list | tuple):
            continue  # The pieces of a split.
        if not torch.is_tensor(held) or held.untyped_storage() is not example.untyped_storage():
            break
        if held.dtype is example.dtype:
            base = node
    return base
