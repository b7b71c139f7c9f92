"""Takes what belongs to one process out of the nodes' metadata, so that a file is reproducible."""

import re

import onnx_ir as ir

# torch numbers the code that it generates, and Python prints a function with its address.
_PER_PROCESS = re.compile(r"(?<=<eval_with_key>)\.\d+| at 0x[0-9a-fA-F]+(?=>)")


def make_reproducible(model: ir.Model) -> None:
    """Change the metadata in place."""
    for node in model.graph.all_nodes():
        properties = node.metadata_props
        for key, text in properties.items():
            if "<eval_with_key>" in text or " at 0x" in text:
                properties[key] = _PER_PROCESS.sub("", text)
