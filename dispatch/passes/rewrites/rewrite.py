"""The table of rewrites, by ONNX operator."""

import collections
from collections.abc import Callable

import onnx_ir as ir

from dispatch.graph.editing import Editor

# A rewrite looks at one node and at those before it, and returns whether it replaced the node.
Rewrite = Callable[[Editor, ir.Node], bool]
REWRITES: dict[str, list[Rewrite]] = collections.defaultdict(list)


def rewrite(*op_types: str) -> Callable[[Rewrite], Rewrite]:
    """Register a rewrite. Its docstring says why it is exact."""

    def register(function: Rewrite) -> Rewrite:
        for op_type in op_types:
            REWRITES[op_type].append(function)
        return function

    return register
