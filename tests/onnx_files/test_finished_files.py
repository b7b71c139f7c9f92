"""Judging an ONNX file that any exporter wrote."""

import os
import tracemalloc

import numpy as np
import onnx
import onnx.parser
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dispatch.onnx_files import skeletons
from dispatch.onnx_files.finished_files import judge_file
from tests.helpers import ROOT, codes

HEADER = '<ir_version: 10, opset_import: ["": 20, "com.microsoft": 1, "mine": 1, "local": 1]>'
TROUBLED = """g (double[3] x, bool go) => (double[3] y) {
    [first] a = Erf(x)
    [fine] b = Neg(a)
    [second] c = local.Twice(b)
    y = If(go) <then_branch = yes () => (double[3] d) { [third] d = Erf(c) },
                else_branch = no () => (double[3] e) { e = Neg(c) }> }
<domain: "local", opset_import: ["": 20]> Twice (x) => (y) { y = Erf(x) }"""


def saved(folder, text, header=HEADER):
    onnx.save(onnx.parser.parse_model(header + text), path := folder / "model.onnx")
    return path


def test_each_node_is_found_in_subgraphs_and_functions_too(tmp_path):
    path = saved(tmp_path, TROUBLED)
    assert judge_file(path, "spec").diagnostics == ()
    (found,) = judge_file(path, "onnxruntime").diagnostics
    assert (found.code, found.count, found.location.file) == ("AD301", 3, str(path))
    assert "Erf(float64)" in found.headline and "first" in str(found) and "third" in str(found)


@pytest.mark.parametrize(
    ("dtype", "operator", "expected"),
    [
        ("float", "com.microsoft.Gelu", []),
        ("int32", "com.microsoft.Gelu", ["AD301"]),
        ("float", "com.microsoft.Unheard", ["AD301"]),
        ("float", "mine.Gelu", ["AD304"]),
        ("float", "Unheard", ["AD301"]),
    ],
)
def test_another_domain_is_judged_where_the_runtime_knows_it(tmp_path, dtype, operator, expected):
    path = saved(tmp_path, f"g ({dtype}[3] x) => ({dtype}[3] y) {{ y = {operator}(x) }}")
    assert codes(judge_file(path, "onnxruntime")) == expected


def test_versions_that_the_target_does_not_load_are_named_once(tmp_path):
    text = "g (float[3] x) => (float[3] y) { a = Relu(x)  y = Relu(a) }"
    path = saved(tmp_path, text, '<ir_version: 99, opset_import: ["": 98]>')
    headlines = [item.headline for item in judge_file(path, "onnxruntime").diagnostics]
    assert len(headlines) == 2 and "IR version 99" in headlines[0] and "opset 98" in headlines[1]
    path = saved(tmp_path, text)
    assert judge_file(path, ROOT / "tests/fixtures/target-1.json").ok


SIMPLE = "g (float[2, 4] x, float[4] w, float[3, 3] m) => (float[2, 4] y) {{ {} }}"


@pytest.mark.parametrize(
    ("opsets", "body", "loads"),
    [
        ('"": 14', "y = LayerNormalization(x, w, w)", True),
        ('"": 14, "com.microsoft": 2', "y = com.microsoft.Gelu(x)", False),
        ('"": 20', "y = MatMul(x, m)", False),
        ('"": 20', "y = Concat<axis = 5>(x, x)", False),
        (
            '"": 20',
            "a = Cast<to = 7>(x)  b = ReduceSum(a)  c = Cast<to = 1>(b)  y = Add(x, c)",
            True,
        ),
    ],
)
def test_the_verdict_is_the_runtimes_whether_or_not_it_is_installed(tmp_path, opsets, body, loads):
    path = saved(tmp_path, SIMPLE.format(body), f"<ir_version: 8, opset_import: [{opsets}]>")
    assert judge_file(path, "onnxruntime").ok == judge_file(path, "onnxruntime==1.26").ok == loads


@pytest.mark.parametrize(
    ("body", "loads"),
    [
        # The runtime removes the node that has no kernel.
        ("a = Cast<to = 11>(x)  b = Erf(a)  s = Shape(b)  y = Reshape(x, s)", True),
        # Its optimiser fails on these two nodes.
        (
            "k = Constant<value = double {1}>()  a = Cast<to = 11>(x)  b = Relu(a)"
            "  c = Clip(b, k, k)  y = Cast<to = 1>(c)",
            False,
        ),
    ],
)
@pytest.mark.parametrize("external", [False, True])
def test_the_installed_runtime_is_asked(tmp_path, body, loads, external):
    model = onnx.parser.parse_model(HEADER + SIMPLE.format(body + "  z = Neg(big)"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(2000, "f"), "big"))
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=external, location="w")
    (tmp_path / "w").unlink(missing_ok=True)
    report = judge_file(path, "onnxruntime")
    assert report.ok == loads and ("weights w is missing" in report.to_text()) == external


def test_a_file_past_a_limit_is_refused(tmp_path):
    model = onnx.parser.parse_model(HEADER + "g (float x) => (float y) { y = Relu(x) }")
    model.graph.node.extend([model.graph.node[0]] * skeletons.MAX_NODES)
    onnx.save(model, path := tmp_path / "m.onnx")
    with pytest.raises(ValueError, match=r"too large to check.*100,000 nodes"):
        judge_file(path)
    os.truncate(path, 2**31 + 1)
    with pytest.raises(ValueError, match="limit of 2 GB"):
        judge_file(path)


@pytest.mark.parametrize("external", [False, True])
def test_weights_are_not_read(tmp_path, external):
    model = onnx.parser.parse_model(
        HEADER + "g (int16[2000] x) => (int16[?] y) { y = MatMul(x, w) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((2000, 2000), "i2"), "w"))
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=external, location="w")
    (tmp_path / "w").unlink(missing_ok=True)
    tracemalloc.start()
    skeletons._read(str(path))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1_000_000
    assert "MatMul(int16, int16)" in judge_file(path).diagnostics[0].headline


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"PK\x03\x04 a checkpoint", "not a valid ONNX file"),
        ("g (float x) => (float y) { y = Relu(nothing) }", "'nothing'"),
        ("g (float x) => (float y) { a = Relu(y)  y = Relu(a) }", "cycle"),
        ("g (float x) => (float y) { y = unimported.Gelu(x) }", "domain unimported"),
        (TROUBLED.replace("y = Erf(x)", "y = local.Twice(x)"), "calls itself"),
    ],
)
def test_a_damaged_file_is_refused_by_name(tmp_path, contents, message):
    path = saved(tmp_path, contents) if isinstance(contents, str) else tmp_path / "model.onnx"
    if isinstance(contents, bytes):
        path.write_bytes(contents)
    with pytest.raises(ValueError, match=message) as caught:
        judge_file(path)
    assert str(path) in str(caught.value)


@settings(max_examples=150)
@given(place=st.integers(0, 10_000), removed=st.integers(0, 1), added=st.binary(max_size=1))
def test_a_fuzzed_file_is_judged_or_refused_by_name(tmp_path, place, removed, added):
    text = TROUBLED.replace(
        "[fine] b = Neg(a)", "k = Constant<value = double[2] {1, 2}>()  b = Concat<axis = 0>(a, k)"
    )
    whole = (path := saved(tmp_path, text)).read_bytes()
    place %= len(whole)
    path.write_bytes(whole[:place] + added + whole[place + removed :])
    try:
        report = judge_file(path, "onnxruntime")
    except ValueError as error:
        assert "model.onnx is not a valid ONNX file" in str(error)
    else:
        assert report.to_sarif() and report.to_text()
