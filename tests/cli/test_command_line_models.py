"""How `check` and `export` find a model, what their flags do, and what they print and write."""

import contextlib
import inspect
import json
import os
import pathlib
import sys

import onnx
import pytest
import torch
from onnxscript import opset18 as op

import dispatch
from dispatch.cli import models
from tests import troubled
from tests.helpers import ROOT

MODELS = troubled.__file__
BUILD = (
    "import torch\n{}\ndef build():\n    return torch.nn.Linear(WIDTH, 2), (torch.ones(3, 5),)\n"
)
NEGATION = dispatch.Pattern("Neg", lambda x: op.Mul(x, op.CastLike(-1, x)))


def write(files):
    for name, text in files.items():
        pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
        pathlib.Path(name).write_text(text)


def narrow():
    layers = torch.nn.Linear(3, 3), torch.nn.ReLU(), torch.nn.Conv1d(2, 2, 1)
    return torch.nn.Sequential(*layers).bfloat16(), (torch.ones(2, 3).bfloat16(),)


def pair():
    return (lambda x, y: (x.sum(0) + y, -x)), (torch.ones(3, 4), torch.ones(4))


def samples():
    return [(torch.ones(5, 4), torch.zeros(4))]


@pytest.mark.parametrize(
    ("reference", "files"),
    [
        ("zoo_a.nets.net:build", {"zoo_a/nets/net.py": "from ..sizes import WIDTH"}),
        ("zoo_b/nets/net.py:build", {"zoo_b/nets/net.py": "from ..sizes import WIDTH"}),
        ("my-zoo/net.py:build", {"my-zoo/net.py": "from .sizes import WIDTH"}),
        ("json/net.py:build", {"json/net.py": "from . import WIDTH", "json/__init__.py": ""}),
        (
            "zoo_c/net.py:build",
            {"zoo_c/net.py": "from zoo_c import WIDTH", "zoo_c/__init__.py": ""},
        ),
        ("zoo_d/__init__.py:build", {"zoo_d/__init__.py": "from .sizes import WIDTH"}),
    ],
)
def test_a_model_inside_a_package(run, reference, files):
    (name, imports), *others = files.items()
    sizes = [f"{name.partition('/')[0]}/sizes.py", *(other for other, _ in others)]
    write({name: BUILD.format(imports)} | dict.fromkeys(sizes, "WIDTH = 5"))
    assert run("check", reference)[:2] == (0, "no findings\n")


def test_a_missing_module_is_told_from_one_that_fails_to_import(run):
    write({"needy.py": "import absent_dependency"})
    assert "no module absent.net is installed" in run("check", "absent.net:build")[2]
    assert "absent_dependency" in run("check", "needy:build")[2]


def test_names_and_dynamic_sizes(run):
    names = "--input-names", "a,b", "--output-names", "c", "--output-names", "d"
    sizes = "--dynamic-axes", "a:0=batch,a:1", "--dynamic-axes", "b:0"
    inputs = "--verify-inputs", f"{__file__}:samples"
    assert run("export", f"{__file__}:pair", "-o", "m.onnx", *names, *sizes, *inputs)[0] == 0
    graph = onnx.load("m.onnx").graph
    assert [value.name for value in (*graph.input, *graph.output)] == list("abcd")
    batch, width = graph.input[0].type.tensor_type.shape.dim
    assert batch.dim_param == "batch" and width.dim_param
    status, _, err = run("check", f"{__file__}:pair", "--dynamic-axes", "z:0")
    assert status == 2 and "the inputs are x, y" in err


def test_each_flag_becomes_its_keyword(run, monkeypatch):
    given = {}
    monkeypatch.setattr(
        models, "check", lambda *_, **named: given.update(named) or dispatch.Report()
    )
    switches = ["guard_sizes", "expose_state", "assume_finite", "contrib"]
    flags = [f"--{name.replace('_', '-')}" for name in switches]
    flags += ["--patterns", f"{__file__}:NEGATION", "--verify-inputs", f"{__file__}:samples"]
    assert run("check", f"{__file__}:pair", "--no-optimize", *flags)[0] == 0
    assert given.keys() <= inspect.signature(dispatch.check).parameters.keys()
    assert all(given[name] is True for name in switches) and given["optimize"] is False
    assert given["patterns"][0].op_types == ("Neg",) and given["verify_inputs"][0][0].shape == (
        5,
        4,
    )


def test_notes_are_folded_shown_or_left_out(run):
    command = "check", f"{__file__}:narrow", "--target", "onnxruntime"
    folded = run(*command)[1].splitlines()
    assert len(folded) == 3 and "2 more like it (aten::relu, aten::conv1d)" in folded[0]
    assert run(*command, "--all-notes")[1].count("note[AD202]") == 3
    assert run("export", *command[1:], "-o", "m.onnx", "--quiet") == (0, "", "")
    status, out, _ = run("check", f"{MODELS}:troubled", "-q")
    assert status == 1 and "error[AD101]" in out


@pytest.mark.parametrize(
    "words",
    [
        ["check", "net.py:build", "-o", "net.py"],
        ["check", "net.py:build", "-o", "link"],
        ["check", "net.py:build", "-o", "own_sizes.py"],
        ["check", "net:build", "-o", "net.py"],
        ["export", "net.py:build", "-o", "./net.py"],
        ["export", "net.py:build", "-o", "own_sizes.py"],
        ["export", "net.py:build", "-o", "m.onnx", "--report", "net.py"],
        ["export", "saved.pt2", "-o", "saved.pt2"],
        ["check", "done.onnx", "-o", "done.onnx"],
        ["ops", "relu", "--registry", "net.py:registry", "-o", "net.py"],
        ["kernels", "--target", "target.json", "-o", "target.json"],
        ["scan", "logs", "-o", "logs/log.txt"],
    ],
    ids=" ".join,
)
def test_an_output_that_is_an_input_is_refused(run, monkeypatch, words):
    files = dict.fromkeys(["saved.pt2", "done.onnx", "target.json", "logs/log.txt"], "kept")
    files |= {"net.py": BUILD.format("from own_sizes import WIDTH"), "own_sizes.py": "WIDTH = 5"}
    write(files)
    os.symlink("net.py", "link")
    for name in ("net", "own_sizes"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    status, _, err = run(*words)
    assert status == 2 and "it is an input" in err
    assert {name: pathlib.Path(name).read_text() for name in files} == files


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["check", f"{MODELS}:troubled"], 1),
        (["check", f"{__file__}:pair"], 0),
        (["check", "missing.pt2"], 2),
        (["scan", ROOT / "tests/fixtures/operators.txt"], 1),
    ],
)
def test_a_closed_pipe_leaves_the_exit_status(run, words, status):
    reader, writer = os.pipe()
    os.close(reader)
    with (
        open(writer, "w") as pipe,
        contextlib.redirect_stdout(pipe),
        contextlib.redirect_stderr(pipe),
    ):
        assert run(*words)[0] == status


def test_a_finished_file(run):
    dispatch.export(
        torch.nn.Conv1d(1, 1, 1).double(), torch.ones(1, 2).double(), "m.onnx", target="onnx"
    )
    assert run("check", "m.onnx", "--target", "onnx")[0] == 0
    status, out, _ = run("check", "m.onnx", "--target", "onnxruntime")
    assert status == 1 and "cannot run Conv" in out
    assert not dispatch.check(pathlib.Path("m.onnx"), target="onnxruntime").ok
    write({"damaged.onnx": "not a model"})
    for words, message in [
        (["check", "m.onnx", "--verify-nodes"], "`verify` does not apply"),
        (["check", "damaged.onnx"], "not a valid ONNX file"),
        (["export", "m.onnx", "-o", "n.onnx"], "exported already"),
    ]:
        status, _, err = run(*words)
        assert status == 2 and message in err


def test_explain_gives_costs_and_patterns(run):
    command = "explain", "aten::neg", "int16[30,40]", "--target", "target.json"
    kernels = [{"op_type": name, "types": {}} for name in ("Mul", "Sub", "Cast", "Constant")]
    common = {"provider": "CPUExecutionProvider", "domain": "", "first": 1, "last": 99}
    target = json.loads((ROOT / "tests/fixtures/target-1.json").read_text())
    write({"target.json": json.dumps(target | {"kernels": [common | item for item in kernels]})})
    status, out, _ = run(*command, "--patterns", f"{__file__}:NEGATION", "--format", "json")
    best = json.loads(out)["candidates"][0]
    assert status == 0 and best["cost"] >= 1200 and best["patterns"] == ["<lambda>"]
    assert "with the patterns" in run(*command)[1]
