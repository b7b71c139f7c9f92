"""A program written for the first release: every name, keyword, command, flag and file format.

The files in fixtures/version_1 are that release's own output, and are never made again.
"""

import json
import pathlib

import onnx
import onnx_ir as ir
import pytest
import torch
from onnxscript import FLOAT
from onnxscript import opset18 as op

import dispatch
from dispatch.cli.main import main
from tests.helpers import fields

FIXTURES = pathlib.Path(__file__).parents[1] / "fixtures"
X = torch.tensor([[1.0, -2.0, 3.0], [-4.0, 5.0, -6.0]])
CODES = """
AD101 unsupported-operator AD102 no-matching-overload AD103 invalid-operator AD104 invalid-call
AD105 invalid-registration AD106 unknown-type AD107 default-overload-used AD108 tied-overloads
AD109 unused-overload AD201 operands-promoted AD202 safe-repair AD203 lossy-repair
AD204 repair-not-allowed AD301 illegal-for-target AD302 translation-failed
AD303 custom-overload-skipped AD304 unproven-node AD401 capture-failed AD402 decomposition-failed
AD403 assembly-failed AD404 optimiser-failed AD405 unsupported-torch AD406 size-not-dynamic
AD501 model-mismatch AD502 node-mismatch AD503 not-compared
""".split()
# The command that wrote each fixture, and its exit status.
OUTPUTS = {
    "report.json": (["check", f"{__file__}:unsupported"], 1),
    "target.json": (["kernels"], 0),
    "scan.json": (["scan", FIXTURES / "operators.txt"], 1),
    "support.json": (["ops", "aten::tanh"], 0),
    "explanation.json": (["explain", "aten::add.Tensor", "float32", "int64[2,2]", "alpha=2"], 0),
    "rule.json": (["explain", "AD101"], 0),
}


def build():
    keywords = {"input_names": ["x"], "output_names": ["y"], "dynamic_shapes": ({0: "n"},)}
    return torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.ReLU()).eval(), (X,), keywords


def unsupported():
    return (lambda matrix: torch.linalg.eigvals(matrix).real), {"matrix": torch.eye(2)}


def relu_by_maximum(self: FLOAT):
    return op.Max(self, 0.0)


def own_registry():
    registry = dispatch.Registry.from_torchlib(opset=20, supplements=True)
    registry.register("aten::relu", relu_by_maximum)
    return registry


def status_of(*words):
    return main([str(word) for word in words])


def op_types(graph):
    return [node.op_type for node in graph]


def test_registry():
    registry = dispatch.Registry(opset=20)
    options = {"since_opset": 18, "complex": False, "fallback": False, "dtypes": [torch.float32]}
    registry.register("aten::relu", when=lambda self: self.ndim == 2, **options)(relu_by_maximum)
    registry.register(torch.ops.aten.neg.default, dispatch.Decomposition(lambda x: x * -1))
    assert sorted(registry.operators()) == ["aten::neg", "aten::relu"]
    assert len(registry.overloads("aten::relu")) == 1 and len(registry.custom_overloads()) == 2
    copy = registry.copy(opset=21)
    registry.unregister("aten::relu", function=relu_by_maximum)
    assert copy.opset == 21 and copy.is_registered("aten::relu")
    assert not registry.is_registered("aten::relu") and own_registry().is_overridden("aten::relu")


def test_dispatcher_and_apply():
    dispatcher = dispatch.Dispatcher(own_registry(), warnings_as_errors=False)
    match = dispatcher.resolve("aten::add.Tensor", X, X.long(), alpha=1)
    assert isinstance(match, dispatch.Match) and match.kind is dispatch.MatchKind("nearest")
    (cast,) = match.casts
    found = cast.parameter, cast.source, cast.target, cast.lossy, cast.promotion
    assert found == ("other", torch.int64, torch.float32, False, True)
    best = match.candidates[0]
    assert (best.score, best.casts, best.reasons) == (match.score, match.casts, ())
    assert best.overload.function is match.function and match.operator == "aten::add.Tensor"
    assert torch.float32 in match.bindings.values() and match.diagnostics[0].code == "AD201"

    _, node, _ = torch.export.export(torch.nn.ReLU(), (X,)).graph.nodes
    match, value = dispatcher.dispatch(node), ir.val("x", ir.DataType.FLOAT, [2, 3])
    graph = ir.Graph([value], [], nodes=[], opset_imports={"": 20})
    dispatch.apply(match, graph, [value], kwargs={}, target="onnx", repair="safe")
    assert match.kind == "perfect" and op_types(graph)[-1] == "Max"


def test_every_keyword_of_export_and_check(tmp_path):
    def find(node):
        return "found" if "relu" in str(node.target) else None

    model, path = build()[0], tmp_path / "model.onnx"
    shared = {
        "args": (),
        "kwargs": {"input": X},
        "target": "onnxruntime:CPUExecutionProvider",
        "registry": dispatch.Registry.from_torchlib(),
        "repair": "lossy",
        "verify": "nodes",
        "warnings_as_errors": True,
        "rules": [
            dispatch.Rule("MINE1", "mine", dispatch.Level.NOTE, "Mine.", "none", finder=find)
        ],
        "opset_version": 21,
        "dynamic_shapes": None,
        "custom_translation_table": {torch.ops.aten.relu.default: [relu_by_maximum]},
    }
    program = dispatch.export(
        model=model,
        f=path,
        input_names=["x"],
        output_names=["y"],
        dynamic_axes={"x": {0: "n"}},
        optimize=True,
        external_data=False,
        export_params=True,
        keep_initializers_as_inputs=False,
        dynamo=True,
        verbose=False,
        **shared,
    )
    assert isinstance(program, torch.onnx.ONNXProgram) and "Max" in op_types(program.model.graph)
    assert onnx.load(path).graph.input[0].type.tensor_type.shape.dim[0].dim_param == "n"
    for report in (program.report, dispatch.check(model=model, **shared)):
        assert report.ok and "MINE1" in [item.code for item in report.diagnostics]


def test_errors_and_reports(tmp_path):
    model, kwargs = unsupported()
    with pytest.raises(dispatch.DispatchError) as caught:
        dispatch.export(model, kwargs=kwargs, repair="off")
    report, item = dispatch.Report(caught.value.diagnostics), caught.value.diagnostics[0]
    assert report == caught.value.report and not report.ok and "error" in report.summary()
    assert isinstance(item, dispatch.Diagnostic) and item.rule.code == item.code == "AD101"
    assert (item.name, item.level, item.count) == ("unsupported-operator", "error", 1)
    assert item.operator in item.headline and item.help and isinstance(item.notes, tuple)
    where = item.location
    assert (where.file, where.written_operator) == (__file__, "aten::linalg_eigvals")
    assert where.line and where.node and not where.module and "eigvals" in where.source
    assert item.arguments == ("float32",)
    for text in (report.to_text(), report.to_markdown(), report.to_sarif(root=tmp_path)):
        assert "AD101" in text
    report.save(tmp_path / "report", format="json")
    assert (
        dispatch.Report.from_json((tmp_path / "report").read_text()).to_json() == report.to_json()
    )
    assert dispatch.__version__[0].isdigit()


def test_targets(tmp_path):
    class WithoutGelu(dispatch.Target):
        def judge(self, node):
            seen.append((node.domain, node.opset, node.inputs, node.outputs, dict(node.attributes)))
            return dispatch.Verdict(legal=node.op_type != "Gelu", reason="no Gelu")

    seen = []
    assert "Erf" in op_types(dispatch.export(torch.nn.GELU(), X, target=WithoutGelu()).model.graph)
    assert ("", 20, ("tensor(float)",), ("tensor(float)",), {}) in seen
    dispatch.KernelTarget.from_onnxruntime("CPUExecutionProvider").save(tmp_path / "target.json")
    node = dispatch.TypedNode("", "Relu", 20, ("tensor(float)",), ("tensor(float)",))
    assert dispatch.KernelTarget.load(tmp_path / "target.json").judge(node).legal


def test_every_command_and_flag(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    common = "--target", "onnxruntime", "--opset", 21, "--repair", "lossy"
    common += "--registry", f"{__file__}:own_registry"
    model = f"{__file__}:build", *common, "--warnings-as-errors"
    assert (
        status_of("check", *model, "--dtype", "float32,float16", "--verify", "-o", "a.sarif") == 0
    )
    assert (
        status_of("export", *model, "--verify-nodes", "--output", "b.onnx", "--report", "c.md") == 0
    )
    assert (
        status_of("explain", "aten::relu", "float32", *common, "--format", "markdown", "-o", "d")
        == 0
    )
    assert (
        status_of("scan", FIXTURES / "operators.txt", *common, "--format", "sarif", "-o", "e") == 1
    )
    assert status_of("ops", "aten::relu", *common, "-o", "f.html") == 0
    assert status_of("kernels", "--target", "onnxruntime", "--format", "json", "-o", "g") == 0
    assert {path.stem[0] for path in tmp_path.iterdir()} == set("abcdefg")
    assert onnx.load("b.onnx").graph.output[0].name == "y"
    with pytest.raises(SystemExit):
        status_of("--version")
    assert dispatch.__version__ in capsys.readouterr().out


def test_each_code_keeps_its_name(capsys):
    for code, name in zip(CODES[::2], CODES[1::2], strict=True):
        assert status_of("explain", code) == 0 and capsys.readouterr().out.startswith(
            f"{code} {name} "
        )


def test_version_1_files_open():
    text = (FIXTURES / "version_1/report.json").read_text()
    assert dispatch.Report.from_json(text).diagnostics[0].operator == "aten::linalg_eig"
    target = FIXTURES / "version_1/target.json"
    assert dispatch.check(torch.relu, X, target=target).ok
    assert not dispatch.check(torch.nn.Conv1d(2, 1, 1).double(), X.double(), target=target).ok


@pytest.mark.parametrize("name", OUTPUTS)
def test_json_output_has_every_field_of_version_1(name, capsys):
    words, status = OUTPUTS[name]
    assert status_of(*words, "--format", "json") == status
    old = json.loads((FIXTURES / "version_1" / name).read_text())
    new = json.loads(capsys.readouterr().out)
    assert (new["format"], new["version"]) == (old["format"], 1)
    assert set(fields(old)) <= set(fields(new))
