import json
import subprocess
import sys

import onnx
import pytest
import torch

import dispatch
from dispatch.coverage import matrix
from dispatch.coverage.support import Status, Support
from tests import troubled
from tests.helpers import ROOT, SHARED, codes, needs_shared

MODELS = troubled.__file__
LOG = ROOT / "tests/fixtures/operators.txt"


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "dispatch", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "explain" in result.stdout and " torch" not in result.stderr


def test_check(run):
    status, out, _ = run("check", f"{MODELS}:troubled", "--target", "onnxruntime")
    assert status == 1 and out.endswith("4 errors\n") and "\x1b" not in out
    status, out, _ = run("check", f"{MODELS}:healthy", "--format", "json")
    assert status == 0 and dispatch.Report.from_json(out).ok


def test_check_tries_several_dtypes(run):
    options = "--dtype", "float32,bfloat16", "--target", "onnxruntime", "--repair", "off"
    status, out, _ = run("check", f"{MODELS}:healthy", *options)
    assert status == 1 and "on bfloat16" in out and "on float32" not in out


@pytest.mark.parametrize("no_color", ["", "1"])
def test_colour_on_a_terminal(run, monkeypatch, no_color):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("NO_COLOR", no_color)
    assert ("\x1b[" in run("check", f"{MODELS}:troubled")[1]) == (not no_color)


def test_export_of_a_saved_program(run, tmp_path):
    torch.export.save(torch.export.export(*troubled.healthy()), "model.pt2")
    assert run("export", "model.pt2", "-o", "model.onnx", "--opset", 21, "--verify")[0] == 0
    assert onnx.load("model.onnx").opset_import[0].version == 21


def test_a_failed_export_saves_its_report_and_no_model(run, tmp_path):
    options = "--registry", f"{MODELS}:wrong_relu", "--verify", "--report", "report.json"
    assert run("export", f"{MODELS}:healthy", "-o", "model.onnx", *options)[0] == 1
    assert [path.name for path in tmp_path.iterdir()] == ["report.json"]
    assert "AD502" in codes(dispatch.Report.from_json((tmp_path / "report.json").read_text()))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["check", "missing.py:model"], "does not exist"),
        (["check", "missing.pt2"], "No such file"),
        (["check", "weights.bin"], "neither"),
        (["check", f"{MODELS}:absent"], "defines no absent"),
        (["check", f"{MODELS}:raising"], "no such checkpoint"),
        (["check", f"{MODELS}:wrong_relu"], "must return"),
        (["check", f"{MODELS}:healthy", "--dtype", "int8"], "float type"),
        (["check", f"{MODELS}:healthy", "--opset", "99"], "opset"),
        (
            ["check", f"{MODELS}:healthy", "--registry", f"{MODELS}:LINES"],
            "not a dispatch.Registry",
        ),
        (["check", f"{MODELS}:healthy", "--target", MODELS], "not a valid"),
        (["export", f"{MODELS}:healthy", "-o", "no/folder.onnx"], "folder does not exist"),
        (["explain", "AD999"], "AD101"),
        (["explain", "aten::rellu"], "aten::relu"),
        (["explain", "aten::relu"], "`self` is missing"),
        (["explain", "aten::relu", "flot32"], "cannot read"),
        (["scan", "nowhere"], "does not exist"),
        (["scan", MODELS], "no operator log"),
        (["ops", "zzz"], "no registered operator"),
        (["kernels", "--target", "onnx"], "no kernels"),
    ],
)
def test_a_mistake_exits_with_2_and_names_its_cause(run, words, message):
    status, _, err = run(*words)
    assert status == 2 and message in err and "Traceback" not in err


def test_explain(run):
    status, out, _ = run("explain", "aten::add.Tensor", "float32", "int64", "--format", "json")
    best, *_, worst = json.loads(out)["candidates"]
    assert (status, best["casts"]) == (0, ["`other` from int64 to float32"])
    assert worst["reasons"] and worst["score"] is None
    assert run("explain", "aten::linalg_eig", "float32[3,3]")[0] == 1
    assert "sum" in run("explain", "aten::sum.dim_IntList", "int8", "[0]", "dtype=float32")[1]
    assert "unsupported-operator" in run("explain", "ad101")[1]


def test_ops_and_kernels(run):
    assert run("kernels", "-o", "target.json")[0] == 0
    out = run("ops", "conv1d*", "--target", "target.json", "--format", "json")[1]
    row = json.loads(out)["operators"]["aten::conv1d"]
    found = [row[dtype]["status"] for dtype in ("float32", "bfloat16", "float64", "bool")]
    assert found == ["native", "repaired", "lossy", "unknown"]


def test_users_text_stays_text_in_html():
    attack = '"><img src=x>'
    page = matrix.to_html({attack: [Support(Status.LOSSY, attack)]}, attack, 20)
    assert "<img" not in page and page.count("&lt;img") == 4 and "http" not in page


def scan(run, path):
    status, out, err = run("scan", path, "--format", "json", "--target", "onnxruntime")
    return status, json.loads(out), err


def test_scan_tells_the_kinds_of_operator_apart(run):
    status, result, _ = scan(run, LOG)
    counts = {key: value for key, value in result["total"].items() if value and key != "reason"}
    assert status == 1
    assert counts == {
        "calls": 127,
        "coverage": 15 / 31,
        "native": 3,
        "repaired": 4,
        "decomposable": 8,
        "unsupported": 16,
        "backward": 32,
        "removed": 64,
    }


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "Calls of one step\n\n" + text.replace("\n", "  \n\n"),
    ],
)
def test_a_log_as_editors_save_it(run, tmp_path, rewrite):
    (tmp_path / "log.txt").write_bytes(rewrite(LOG.read_text()).encode())
    assert scan(run, "log.txt")[1]["operators"] == scan(run, LOG)[1]["operators"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cnt: 1, ((open('made', 'w'),), {})", "not an argument"),
        ("cnt: 1, ((T([2], f32),), {}", "not well formed"),
        ("cnt: 1, ((T([-2], f32),), {})", "not a shape"),
        ("cnt: one, ((), {})", "expected"),
        ("cnt: 1, " + "[" * 5000, "nest deeper"),
        ("cnt: 1, " + "1" * 200_000, "longer than"),
        ("something else", "neither"),
    ],
    ids=range(7),
)
def test_a_bad_line_is_reported_and_the_rest_is_read(run, tmp_path, line, message):
    call = "cnt: 2, ((T([2], f32),), {})"
    (tmp_path / "log.txt").write_text(f"Operator: aten.relu.default\n{call}\n{line}\n{call}\n")
    status, result, err = scan(run, "log.txt")
    assert (status, result["total"]["native"]) == (2, 4)
    assert err.startswith("log.txt:3: ") and message in err
    assert not (tmp_path / "made").exists()


def test_a_pasted_table(run, tmp_path):
    row = "aten.relu.default | suite/net | ((T([2], f16),), {}) |"
    (tmp_path / "table.txt").write_text(
        f"operator name | model\n|---|---|\n{row}\n| {row}\nFooter\n"
    )
    status, result, _ = scan(run, "table.txt")
    assert (status, result["models"]["suite/net"]["native"]) == (0, 2)


def test_a_folder_of_logs_counts_each_suites_models_apart(run):
    status, result, err = scan(run, ROOT / "tests/fixtures/logs")
    calls = {name: tally["calls"] for name, tally in result["models"].items()}
    assert calls == {"text_train/tiny_net": 15, "vision_train/tiny_net": 8}
    assert (status, err, result["total"]["backward"], result["total"]["coverage"]) == (0, "", 2, 1)


@pytest.mark.slow
@needs_shared
def test_real_logs_and_a_real_table(run):
    _, logs, err = scan(run, SHARED / "data/operator_logs")
    assert (logs["lines"], logs["total"]["calls"], len(logs["models"]), err) == (
        23513,
        150445,
        155,
        "",
    )
    _, table, err = scan(run, SHARED / "data/operator_table.txt")
    assert (table["lines"], err) == (100, "")


def test_an_oversized_call_or_log_is_refused_and_the_rest_is_read(run, tmp_path, monkeypatch):
    monkeypatch.setattr("dispatch.coverage.scanning.MAX_SECONDS", 2)
    lines = [f"cnt: 1, ((T([{size}], f32),), {{}})" for size in (10_000_000, 3)]
    (log := tmp_path / "log.txt").write_text("\n".join(["Operator: aten.unbind.int", *lines]))
    status, out, err = run("scan", log)
    assert status == 2 and "log.txt:2: the call is too large" in err and "1 calls" in out
    log.write_text("\n" * 200_001)
    assert "over the limit of 32 MB or 200,000 lines" in run("scan", log)[2]
