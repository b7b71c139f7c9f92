"""A small exporter: torch.export captures, the dispatcher translates, and onnx_ir saves."""

import operator

import onnx_ir as ir
import torch
from onnx_ir.passes.common import NameFixPass
from onnx_ir.tensor_adapters import TorchTensor, from_torch_dtype
from torch.export.graph_signature import OutputKind

import dispatch

TARGET, OPSET, IR_VERSION = "onnxruntime", 20, 9


def export(model, args, path, dynamic_shapes=None):
    """Write a module that takes and returns real tensors as a model for ONNX Runtime."""
    registry = dispatch.Registry.from_torchlib(OPSET)
    dispatcher = dispatch.Dispatcher(registry)
    program = capture(model, args, dynamic_shapes, registry)
    weights = program.state_dict | program.constants
    weight_names = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}

    graph = ir.Graph([], [], nodes=[], opset_imports={"": OPSET}, name="main")
    values = {}  # for each FX node, its ONNX value or a list of them
    for node in program.graph.nodes:
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
        if node.op == "placeholder":
            value = values[node] = declare(node)
            if name := weight_names[node.name]:
                value.const_value = TorchTensor(weights[name].detach(), name=value.name)
                graph.register_initializer(value)
            else:
                graph.inputs.append(value)
        elif node.op == "output":
            graph.outputs.extend(args[0])
        elif node.target is operator.getitem:
            values[node] = args[0][args[1]]
        elif node.users:  # An assertion has no result that another node reads.
            match = dispatcher.dispatch(node)
            values[node] = dispatch.apply(match, graph, args, kwargs, node=node, target=TARGET)

    ir.save(NameFixPass()(ir.Model(graph, ir_version=IR_VERSION)).model, path)


def capture(model, args, dynamic_shapes, registry):
    """Return a program without in-place operators, decomposed where there is no overload."""
    program = torch.export.export(model, args, dynamic_shapes=dynamic_shapes)
    table = torch.export.default_decompositions()
    needed = {key: function for key, function in table.items() if not registry.is_registered(key)}
    program = program.run_decompositions(needed)
    if any(spec.kind != OutputKind.USER_OUTPUT for spec in program.graph_signature.output_specs):
        raise ValueError("the model changes a buffer or an input, which a file would forget")
    return program


def declare(node):
    """Return an ONNX value with a placeholder's dtype and shape. Dynamic sizes become names."""
    example = node.meta["val"]
    shape = [size if isinstance(size, int) else str(size) for size in example.shape]
    return ir.val(node.name, from_torch_dtype(example.dtype), shape)


if __name__ == "__main__":
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    export(layer, (torch.randn(2, 5, 16),), "layer.onnx", [{0: torch.export.Dim.DYNAMIC}])
    print("wrote layer.onnx")
