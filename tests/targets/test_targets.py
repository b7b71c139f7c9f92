import json
import subprocess
import sys

import onnx
import pytest
import torch

import dispatch
from dispatch import dtypes
from dispatch.graph.values import tensor_type
from dispatch.targets import runtime, specification
from tests.helpers import codes, export_right, op_types, refusal, tensor

NODES = [
    *((name, 1, {}) for name in "Relu Erf Softmax Gelu HardSwish Mish Softplus Sign Neg".split()),
    *((name, 1, {}) for name in "ReduceSum ReduceMax ReduceL2 LogSoftmax Trilu Celu".split()),
    *((name, 2, {}) for name in "Add MatMul Pow Max PRelu".split()),
    ("ScatterElements", 3, {"reduction": "add"}),
    ("ScatterElements", 3, {"reduction": "max"}),
]


@pytest.mark.parametrize("opset", [18, 20, 23])
def test_the_runtime_target_agrees_with_the_runtime(opset):
    target, disagreements, illegal = dispatch.KernelTarget.from_onnxruntime(), [], 0
    for op_type, count, attributes in NODES:
        for dtype in sorted(dtypes.NUMBERS, key=str):
            inputs = [torch.int64 if (count, i) == (3, 1) else dtype for i in range(count)]
            kinds = tuple(tensor_type(dtypes.TO_ONNX[item]) for item in inputs)
            node = dispatch.TypedNode(
                "", op_type, opset, kinds, kinds[:1], tuple(attributes.items())
            )
            if not specification.judge(node).legal:
                continue
            legal = target.judge(node).legal
            illegal += not legal
            if legal != runs(op_type, opset, inputs, attributes):
                disagreements.append(str(node))
    assert illegal > 20 and disagreements == []


def runs(op_type, opset, inputs, attributes):
    make = onnx.helper
    feeds = {f"x{i}": torch.ones(2, 2, dtype=dtype) for i, dtype in enumerate(inputs)}
    values = [
        make.make_tensor_value_info(k, dtypes.TO_ONNX[v.dtype], [2, 2]) for k, v in feeds.items()
    ]
    result = make.make_tensor_value_info("y", dtypes.TO_ONNX[inputs[0]], None)
    graph = make.make_graph(
        [make.make_node(op_type, feeds, ["y"], **attributes)], "g", values, [result]
    )
    model = make.make_model(graph, opset_imports=[make.make_opsetid("", opset)], ir_version=10)
    try:
        runtime.Session(model.SerializeToString(), threads=1)(feeds)
    except Exception:
        return False
    return True


def test_a_target_file_stands_for_another_build(tmp_path):
    path, installed = tmp_path / "target.json", dispatch.KernelTarget.from_onnxruntime()
    installed.save(path)
    assert dispatch.KernelTarget.load(path).kernels == installed.kernels
    document = json.loads(path.read_text())
    kernel = {"domain": "", "op_type": "Relu", "first": 14, "last": 2**31 - 1}
    document["kernels"].append({**kernel, "provider": "GPU", "types": {"T": ["tensor(bfloat16)"]}})
    path.write_text(json.dumps(document))
    program = dispatch.export(torch.relu, (tensor(torch.bfloat16),), target=path)
    assert (op_types(program), codes(program)) == (["Relu"], [])
    path.write_text(json.dumps({**document, "kernels": None}))
    assert codes(dispatch.check(torch.relu, (tensor(),), target=path)) == ["AD304"]
    path.write_text(json.dumps({**document, "version": 99}))
    with pytest.raises(ValueError, match="version 99"):
        dispatch.KernelTarget.load(path)


class Without:
    def __init__(self, *op_types):
        self.op_types = op_types

    def judge(self, node):
        return dispatch.Verdict(node.op_type not in self.op_types, "not on this chip")


def test_a_target_of_ones_own():
    gelu = lambda x: torch.nn.functional.gelu(x)  # noqa: E731
    assert "Erf" in op_types(export_right(gelu, tensor(), target=Without("Gelu")))
    error = refusal(gelu, tensor(), target=Without("Gelu", "Erf"))
    assert codes(error) == ["AD301"] and "not on this chip" in str(error)


@pytest.mark.parametrize(
    ("target", "message"), [("onxx", "unknown target"), ("onnxruntime:Abacus", "no provider")]
)
def test_an_unknown_target_is_named(target, message):
    with pytest.raises(ValueError, match=message):
        dispatch.check(torch.relu, (tensor(),), target=target)


def test_without_the_runtime_export_works_and_the_error_says_how_to_get_it():
    script = """
import sys; sys.modules["onnxruntime"] = None
import dispatch, torch
print(len(dispatch.export(torch.relu, (torch.ones(2),)).model.graph), "node")
dispatch.export(torch.relu, (torch.ones(2),), target="onnxruntime")
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.startswith("1 ")
    assert "aten-dispatch[onnxruntime]" in result.stderr.splitlines()[-1]
