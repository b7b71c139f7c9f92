"""Removes the paths, stack traces and source lines that torch writes into a model."""

import re

import onnx_ir as ir

_EXPORTERS_OWN = ("pkg.torch.", "pkg.onnxscript.")
# Python prints a function with its address, which would make each file another.
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+(?=>)")


def strip(model: ir.Model) -> None:
    """Keep only the user's own metadata, and the `namespace` that names each node's module."""
    for graph in model.graphs():
        values = [*graph.inputs, *graph.initializers.values()]
        values += [value for node in graph for value in node.outputs]
        holders: list[ir.Graph | ir.Node | ir.Value] = [graph, *graph, *values]
        for holder in holders:
            # onnxscript copies a function's docstring and source position here.
            holder.doc_string = None
            properties = holder.metadata_props
            for key in [key for key in properties if key.startswith(_EXPORTERS_OWN)]:
                del properties[key]
            if "namespace" in properties:
                properties["namespace"] = _ADDRESS.sub("", properties["namespace"])
