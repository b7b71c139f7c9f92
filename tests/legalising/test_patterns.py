"""Runs each pattern in the library against the node that it replaces."""

import importlib
import pkgutil

import numpy as np
import onnx
import onnx.reference
import onnx_ir as ir
import onnxruntime
import pytest

from dispatch.graph.builder import Builder, Draft
from dispatch.graph.typed_nodes import describe_parts
from dispatch.graph.values import Value
from dispatch.legalising import objections
from dispatch.legalising.pattern import LIBRARY
from dispatch.options import Options
from tests.legalising import cases

PATTERNS = {(item.name, op_type): item for op_type, items in LIBRARY.items() for item in items}
CASES = [
    pytest.param(name, case, id=f"{name}-{case.op_type}-{number}")
    for module in pkgutil.iter_modules(cases.__path__, f"{cases.__name__}.")
    for name, cases in importlib.import_module(module.name).CASES.items()
    for number, case in enumerate(cases)
]
# tests/overloads/test_randomness.py draws through these at opset 23.
JUDGED_BY_DISTRIBUTION = [("uniform_from_dropout", "RandomUniformLike")]
TOLERANCES = {"float16": 1e-2, "float32": 2e-5, "float64": 1e-11}


def is_fed(given):
    return isinstance(given, np.ndarray)


def as_array(given):
    if given is None or is_fed(given):
        return given
    if isinstance(given, cases.Constant):
        return given.array
    array = np.array(given)
    return array.astype(
        np.int64 if not array.size else {"f": "f4"}.get(array.dtype.kind, array.dtype)
    )


def draft_of(case, builder, is_dynamic):
    """Return the case's node, and the inputs of a graph that holds it."""
    inputs, fed = [], []
    for position, given in enumerate(case.inputs):
        array = as_array(given)
        dtype = None if array is None else ir.DataType.from_numpy(array.dtype)
        if is_fed(given):
            # Axes of 1 and 2 stay, since they mean broadcasting or a complex number.
            sizes = [f"size{size}" if is_dynamic and size > 2 else size for size in array.shape]
            kind, shape = ir.TensorType(dtype), ir.Shape(sizes)
            fed.append(Value(name=f"input{position}", type=kind, shape=shape))
        inputs.append(fed[-1] if is_fed(given) else dtype and builder.constant(array, dtype))
    attributes = {item.name: item for item in ir.convenience.convert_attributes(case.attributes)}
    domain, _, op_type = case.op_type.rpartition("::")
    scratch = Builder(case.written)
    outputs = scratch.emit(op_type, inputs, attributes, case.outputs, domain)
    scratch.discard(scratch.nodes)
    outputs = [Value(type=value.type, shape=value.shape) for value in outputs]
    return Draft(domain, op_type, case.written, inputs, attributes, outputs), fed


def model_of(builder, fed, results):
    copies = [builder.copy(value) for value in results]
    nodes = builder.prune(0, copies)
    assert not [item for item in objections.on(nodes) if item.is_unanswered]
    imports = {"": builder.opset} | {node.domain: 1 for node in nodes if node.domain}
    graph = ir.Graph(fed, copies, nodes=nodes, opset_imports=imports, name="case")
    return ir.to_proto(ir.Model(graph, ir_version=10))


def feeds_of(case):
    return {f"input{position}": item for position, item in enumerate(case.inputs) if is_fed(item)}


def run(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, enable_fallback=False
    )
    return session.run(None, feeds)


def truth_of(case):
    if callable(case.truth):
        results = case.truth(*map(as_array, case.inputs))
        return list(results) if isinstance(results, list | tuple) else [results]
    builder = Builder(case.written)
    draft, fed = draft_of(case, builder, is_dynamic=False)
    model = model_of(builder, fed, builder.place(draft))
    if case.truth != "reference":
        try:
            return run(model, feeds_of(case))
        except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
            pass
    return onnx.reference.ReferenceEvaluator(model).run(None, feeds_of(case))


def rewritten(pattern, case, is_dynamic):
    legaliser = Options("onnxruntime", None, case.opset).legaliser()
    draft, fed = draft_of(case, legaliser, is_dynamic)
    identity = draft.domain, draft.op_type, case.opset
    node = describe_parts(identity, draft.inputs, draft.attributes, draft.outputs)
    with legaliser.recording():
        results = pattern.apply(draft, node)
    for result, own in zip(results, draft.outputs, strict=False):
        # Later patterns and overloads need the rank, and the checker wants it of an output.
        result.shape = own.shape if result.shape is None else result.shape
    model = model_of(legaliser, fed, results)
    onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    return model


def assert_same(actual, expected, signed_zeros):
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if (tolerance := TOLERANCES.get(actual.dtype.name)) is None:
        np.testing.assert_array_equal(actual, expected)
        return
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    if signed_zeros:
        zeros = (actual == 0) & (expected == 0)
        np.testing.assert_array_equal(np.signbit(actual) & zeros, np.signbit(expected) & zeros)


def test_each_pattern_has_a_case_for_each_of_its_operators():
    tested = {
        (name, case.op_type) for name, case in (item.values for item in CASES) if not case.declines
    }
    assert sorted(PATTERNS.keys() - tested) == JUDGED_BY_DISTRIBUTION
    assert len(PATTERNS) == sum(map(len, LIBRARY.values())), "two patterns have one name"


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("name", "case"), CASES)
def test_a_pattern_gives_the_answer_of_its_node(name, case):
    pattern = PATTERNS[name, case.op_type]
    assert pattern.is_for(case.opset)
    if case.declines:
        with pytest.raises(NotImplementedError):
            rewritten(pattern, case, is_dynamic=False)
        return
    expected = truth_of(case)
    for is_dynamic in (False, True):
        try:
            model = rewritten(pattern, case, is_dynamic)
        except NotImplementedError:
            assert is_dynamic, "it declines"
            continue
        for actual, wanted in zip(run(model, feeds_of(case)), expected, strict=False):
            assert_same(actual, wanted, case.signed_zeros)
