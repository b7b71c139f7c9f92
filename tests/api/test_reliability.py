import concurrent.futures
import gc
import io
import json
import subprocess
import sys
import weakref

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from onnxscript import FLOAT

import dispatch
from dispatch import dtypes
from dispatch.coverage import logs
from dispatch.matching import cache
from dispatch.onnx_files import saving
from tests import troubled
from tests.helpers import ROOT, codes, export_right, node_for, refusal, tensor
from tests.matching import test_matcher

aten = torch.ops.aten
REGISTRY = dispatch.Registry.from_torchlib()
WARM = dispatch.Dispatcher(REGISTRY)

tensors = st.builds(
    lambda dtype, shape: torch.empty(shape, dtype=dtype, device="meta"),
    st.sampled_from([*dtypes.TO_ONNX, torch.bits8]),
    st.sampled_from([(), (2,), (2, 2)]),
)
numbers = st.sampled_from([0, 1, -1, 300, 2**40, 2**70, 0.0, 1.0, 2.5, 1e30, 1e-9, True, False, 1j])
others = st.sampled_from([None, "floor", torch.float16, torch.strided, object(), {}, float("nan")])
anything = st.recursive(tensors | numbers | others, st.lists, max_leaves=3)
COMMON = [aten.add.Tensor, aten.mul.Tensor, aten.div.Tensor, aten.pow.Tensor_Scalar, aten.eq.Scalar]


def answer(match):
    try:
        found = match()
    except dispatch.DispatchError as error:
        assert str(error)
        return codes(error)
    assert found.kind == "nearest" or not found.casts
    return found.function, found.score, found.casts, codes(found)


@settings(max_examples=1500)
@given(st.sampled_from(COMMON), tensors, tensors | numbers)
def test_cached_equals_uncached(operator, first, second):
    node = node_for(operator, first, second)
    fresh = answer(lambda: dispatch.Dispatcher(REGISTRY).resolve(operator, first, second))
    assert [answer(lambda: WARM.dispatch(node)) for _ in range(3)] == [fresh] * 3


@settings(max_examples=1500)
@given(st.sampled_from(REGISTRY.operators()), st.data())
def test_any_argument_gives_a_match_or_a_dispatch_error(supplements_do_not_crash, name, data):
    slots = dispatch.matching.operators.identify(name).slots or ()
    required = sum(slot.required for slot in slots)
    args = data.draw(st.lists(tensors | anything, min_size=required, max_size=required + 2))
    kwargs = data.draw(st.dictionaries(st.sampled_from(["dtype", "alpha"]), anything, max_size=1))
    assert answer(lambda: WARM.resolve(name, *args, **kwargs))
    # A predicate may rely on its operator's schema, which these arguments mostly break.
    supplements_do_not_crash.clear()


RIVALS = [
    getattr(test_matcher, name) for name in "tied exact floats renamed optional_input".split()
]


@settings(max_examples=300)
@given(st.permutations(RIVALS), tensors, tensors | numbers)
def test_the_order_of_registration_matters_only_in_reported_ties(order, first, second):
    answers = []
    for functions in (order, RIVALS):
        registry = dispatch.Registry()
        for function in functions:
            registry.register(aten.mul.Tensor, function)
        resolve = dispatch.Dispatcher(registry).resolve
        answers.append(answer(lambda resolve=resolve: resolve(aten.mul.Tensor, first, second)))
    assert answers[0][0] == answers[1][0] or all("AD108" in found[-1] for found in answers)


def test_threads_never_see_a_stale_answer():
    registry, node = dispatch.Registry(), node_for(aten.abs.default, tensor())
    dispatcher, registered = dispatch.Dispatcher(registry), []

    def register():
        def overload(self: FLOAT): ...

        overload.number = len(registered)
        registry.register(aten.abs.default, overload)
        registered.append(overload)

    def read():
        while (newest := len(registered) - 1) < 150:
            assert dispatcher.dispatch(node).function.number >= newest

    register()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            readers = [pool.submit(read) for _ in range(3)]
            for _ in range(150):
                register()
            for reader in readers:
                reader.result()
    finally:
        sys.setswitchinterval(interval)


def test_concurrent_exports():
    def work(dtype):
        return dispatch.export(
            torch.relu, (torch.ones(2, dtype=dtype),), verify=True, target="onnxruntime"
        )

    chosen = [torch.float32, torch.bfloat16, torch.int64, torch.float16]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        found = [program.model.graph.outputs[0].dtype for program in pool.map(work, chosen)]
    assert found == [dtypes.TO_ONNX[dtype] for dtype in chosen]


def test_the_cache_stays_within_its_bound(registry):
    dispatcher, x = dispatch.Dispatcher(registry), tensor()
    for number in range(cache.MAX_UNITS // 4):
        dispatcher.resolve(aten.add.Tensor, x, number)
        assert len(dispatcher._cache.rankings) < cache.MAX_UNITS // 5


def test_a_dispatched_graph_can_be_collected(registry):
    dispatcher, x = dispatch.Dispatcher(registry), tensor()
    node = node_for(aten.add.Tensor, x, tensor(torch.int64))
    matches = [dispatcher.dispatch(node) for _ in range(3)]
    references = weakref.ref(node.graph), weakref.ref(x)
    del node, x
    gc.collect()
    assert [reference() for reference in references] == [None, None] and matches[0].diagnostics


def test_neither_proof_nor_repair_reads_the_weights(monkeypatch):
    from torch.onnx._internal.exporter._core import TorchTensor

    reads = []
    for method in ("numpy", "tobytes", "__array__"):
        monkeypatch.setattr(TorchTensor, method, lambda *_: reads.append(True))
    model = torch.nn.Linear(300, 300, bias=False, dtype=torch.bfloat16)
    program = dispatch.export(model, (tensor(torch.bfloat16, 2, 5, 300),), verify=False)
    (weight,) = program.model.graph.initializers.values()
    assert not reads and weight.const_value.raw.data_ptr() == model.weight.data_ptr()


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_an_interrupted_or_failed_export_leaves_the_old_files(tmp_path, monkeypatch, error):
    path = tmp_path / "model.onnx"
    export_right(torch.nn.Linear(4, 400), tensor(), f=path)
    before = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    model, args = troubled.troubled()
    refusal(model, *args, f=path)
    save = saving.write

    def interrupted(*args, **kwargs):
        save(*args, **kwargs)
        raise error

    monkeypatch.setattr(saving, "write", interrupted)
    with pytest.raises(error):
        dispatch.export(torch.nn.Linear(4, 500), (tensor(),), path)
    assert len(before) == 1
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_moved_private_name_gives_one_clear_error_and_spares_the_dispatcher():
    script = """
import torch, dispatch
from torch.onnx._internal.exporter import _core
del _core._exported_program_to_onnx_program
dispatcher = dispatch.Dispatcher(dispatch.Registry.from_torchlib())
print(dispatcher.resolve("aten::relu", torch.ones(2)).kind)
dispatch.export(torch.relu, (torch.ones(2),))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "perfect\n"
    assert result.stderr.count("AD405") == 1 and "2.13.0 or 2.14.1" in result.stderr


def mutations(text):
    pieces = st.sampled_from([*'()[]{},:|"-\n\0', "T(", "null", "9" * 30, "1e999", "**"]) | st.text(
        max_size=3
    )
    edit = st.tuples(st.integers(0, len(text)), st.integers(0, 12), pieces)

    def apply(edits):
        changed = text
        for start, length, piece in edits:
            changed = changed[:start] + piece + changed[start + length :]
        return changed

    return st.lists(edit, min_size=1, max_size=3).map(apply)


LOG = (ROOT / "tests/fixtures/operators.txt").read_text()
TABLE = "name | model\naten.relu.default | a/b | ((T([2], f16), [1, None]), {'dim': -1}) |\n" * 2


@settings(max_examples=500)
@given(mutations(LOG) | mutations(TABLE))
def test_fuzzed_logs_and_tables_give_calls_or_bad_lines(text):
    found = list(logs._read(io.StringIO(text), "log", "model"))
    assert found and all(isinstance(item, logs.LoggedCall | logs.BadLine) for item in found)


def replacements(document):
    """Return documents in which one value, at any depth, is another."""
    junk = st.sampled_from([None, True, -1, 1.5, "", "x", [], [1], [[]], {}, {"T": 1}])
    if not isinstance(document, dict | list) or not document:
        return junk
    keys = list(document) if isinstance(document, dict) else range(len(document))

    def replace(key, value):
        changed = document.copy()
        changed[key] = value
        return changed

    deeper = st.sampled_from(keys).flatmap(
        lambda key: replacements(document[key]).map(lambda value: replace(key, value))
    )
    return st.integers(0, 4).flatmap(lambda roll: deeper if roll else junk)


def fuzzed(text):
    return mutations(text) | replacements(json.loads(text)).map(json.dumps)


@settings(max_examples=500)
@given(fuzzed((ROOT / "tests/fixtures/report-1.json").read_text()))
def test_a_fuzzed_report_is_read_or_refused_by_name(text):
    try:
        report = dispatch.Report.from_json(text)
    except ValueError as error:
        assert "not a valid aten-dispatch-report" in str(error)
    else:
        assert all(report.render(name) for name in ("text", "json", "markdown", "sarif"))


@settings(max_examples=300)
@given(text=fuzzed((ROOT / "tests/fixtures/target-1.json").read_text()))
def test_a_fuzzed_target_is_read_or_refused_by_name(text, tmp_path):
    (tmp_path / "target.json").write_text(text, errors="replace")
    node = dispatch.TypedNode("", "Relu", 20, ("tensor(float)",), ("tensor(float)",))
    try:
        target = dispatch.KernelTarget.load(tmp_path / "target.json")
    except ValueError as error:
        assert "target.json is not a valid" in str(error)
    else:
        assert isinstance(target.judge(node), dispatch.Verdict)


def test_a_target_of_format_version_1_still_opens():
    path = ROOT / "tests/fixtures/target-1.json"
    assert dispatch.check(torch.relu, (tensor(),), target=path).ok
    assert not dispatch.check(torch.tanh, (tensor(),), target=path).ok
