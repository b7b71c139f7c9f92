"""Each rewrite on a hand-written graph, with the unoptimised graph as the truth, bit for bit."""

import math

import numpy as np
import onnx
import onnx.parser
import onnx_ir as ir
import onnxruntime
import pytest
import torch
from onnx_ir.passes import common

import dispatch
from dispatch.graph import evaluation, reading
from dispatch.graph.editing import Editor
from dispatch.passes.rewrites import optimiser
from dispatch.passes.rewrites.rewrite import REWRITES
from dispatch.targets.onnxruntime import load_time
from tests.helpers import export_right, load, op_types

EDGES = [-0.0, 0.0, math.nan, math.inf, -math.inf, 1e-45, -2.5, 3.7, 300.0, 1 + 2**-12]
LEVELS = onnxruntime.GraphOptimizationLevel


def parse(text, opset=18):
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {text}')
    return ir.from_proto(proto)


def run(model, size, level=LEVELS.ORT_DISABLE_ALL, elements=EDGES):
    """Run with each named size at `size` or just above it."""
    proto, options = ir.to_proto(model), onnxruntime.SessionOptions()
    onnx.checker.check_model(proto, full_check=True)
    options.graph_optimization_level, options.log_severity_level = level, 4
    options.intra_op_num_threads = 1
    feeds = {}
    for value in model.graph.inputs:
        named = {"n": size, "m": size + 1}
        shape = [named.get(length, length) for length in reading.sizes_of(value)]
        pool = elements if value.dtype.is_floating_point() else [1, 3, -2, 120, -7]
        feeds[value.name] = np.resize(pool, shape).astype(value.dtype.numpy())
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)


def bits(arrays):
    return [(array.dtype, array.shape, repr(array.tolist())) for array in arrays]


def operators(model):
    return " ".join(node.op_type for node in reading.all_nodes(model.graph))


def case(name, text, left, opset=18):
    return pytest.param(name, text, left, opset, id=f"{name}-{left or 'nothing'}-{opset}")


X = "(float[n,4] x) => (float[?,?] y)"
BRANCHES = """then_branch = t () => (float[?,?] a) {a = Neg(x)},
    else_branch = e () => (float[?,?] b) {b = Abs(x)}"""
CASES = [
    case("merge_views", X + "<int64[1] k={0}> {a=Unsqueeze(x,k) b=Squeeze(a,k) y=Neg(b)}", "Neg"),
    case(
        "merge_views",
        X + "{a=Unsqueeze<axes=[0]>(x) y=Flatten<axis=2>(a)}",
        "Identity",
        11,
    ),
    case(
        "merge_views",
        """(float[n,m,4] x) => (float[?,?,?,?] y) <int64[2] k={2,2}>
        {s=Shape<end=2>(x) t=Concat<axis=0>(s,k) y=Reshape<allowzero=1>(x,t)}""",
        "Reshape",
    ),
    case(
        "merge_views",
        """(float[n,m] x) => (float[?,?] y) <int64[2] k={1,0}>
        {s=Shape(x) t=Gather(s,k) y=Reshape<allowzero=1>(x,t)}""",
        "Shape Gather Reshape",
    ),
    case(
        "merge_unsqueezes",
        """(float[n,m] x) => (float[?,?,?,?] y) <int64[1] i={-2}, int64[1] j={0}>
        {a=Unsqueeze(x,i) y=Unsqueeze(a,j)}""",
        "Unsqueeze",
    ),
    case(
        "merge_unsqueezes",
        "(float[n,m] x) => (float[?,?,?,?] y) {a=Unsqueeze<axes=[0]>(x) y=Unsqueeze<axes=[2]>(a)}",
        "Unsqueeze",
        11,
    ),
    case(
        "merge_transposes",
        """(float[n,2,3] x) => (float[?,?,?] y)
        {a=Transpose<perm=[1,2,0]>(x) y=Transpose<perm=[0,2,1]>(a)}""",
        "Transpose",
    ),
    case("drop_expand", X + "{s=Shape(x) a=Expand(x,s) y=Neg(a)}", "Neg"),
    case(
        "fix_expanded_shape",
        """(float[n,1] x) => (float[?,?] y) <int64[1] k={3}>
        {s=Shape<end=1>(x) t=Concat<axis=0>(s,k) y=Expand(x,t)}""",
        "Expand",
    ),
    case("drop_slice", X + "<int64[2] k={0,0}> {s=Shape(x) a=Slice(x,k,s) y=Neg(a)}", "Neg"),
    case("drop_slice", X + "<int64[1] k={0}, int64[1] e={2}> {y=Slice(x,k,e)}", "Slice"),
    case("drop_empty_parts", X + "<float[0,4] k={}> {a=Concat<axis=0>(k,x) y=Neg(a)}", "Neg"),
    case(
        "drop_copy",
        X + "<int64[4] p={0,0,0,0}, int64[2] r={1,1}> {a=Pad(x,p) b=Tile(a,r) y=Identity(b)}",
        "Identity",
    ),
    case(
        "drop_neutral_operand",
        X + "<float z={0}, float o={1}, float k={-0.0}> {a=Sub(x,z) b=Mul(o,a) y=Add(b,k)}",
        "Identity",
    ),
    case(
        "drop_neutral_operand",
        X + "<float z={0}, float e={1e-9}, float o={1}> {a=Add(x,z) b=Add(a,e) y=Div(o,b)}",
        "Add Add Div",
    ),
    case("drop_double_negation", X + "{a=Neg(x) b=Neg(a) y=Abs(b)}", "Abs"),
    case("drop_abs_of_sizes", "(float[n] x) => (int64[1] y) {s=Shape(x) y=Abs(s)}", "Shape"),
    case("choose_branch", X + "<bool c={0}, float k={2}> {a=Neg(x) y=Where(c,k,a)}", "Neg"),
    case("choose_branch", X + "<bool c={1}, float k={2}> {y=Where(c,k,x)}", "Where"),
    case("drop_idle_dropout", X + "{a=Dropout(x) y=Neg(a)}", "Neg"),
    case("name_cast_type", "(int32[n] x, float k) => (float[?] y) {y=CastLike(x,k)}", "Cast"),
    case("merge_casts", X + "{a=Cast<to=11>(x) b=Cast<to=1>(a) y=Neg(b)}", "Neg"),
    case("merge_casts", X + "{a=Cast<to=10>(x) y=Cast<to=1>(a)}", "Cast Cast"),
    case("merge_casts", "(int8[n] x) => (uint8[?] y) {a=Cast<to=7>(x) y=Cast<to=2>(a)}", "Cast"),
    case(
        "fuse_bias", X + "<float[4,1] w={1,2,3,4}, float b={2}> {a=MatMul(x,w) y=Add(b,a)}", "Gemm"
    ),
    case(
        "fuse_bias",
        X + "<float[4,1] w={1,2,3,4}, float[2] b={2,3}> {a=MatMul(x,w) y=Add(a,b)}",
        "MatMul Add",
    ),
    case("absorb_transpose", X + "{a=Transpose<perm=[1,0]>(x) y=Gemm(x,a)}", "Gemm"),
    case(
        "fuse_normalisation",
        """(float[n,1,3] x) => (float[?,?,?] y)
        <float[2,1,1] w={2,-1}, float[2] s={4,2}, float[2] b={1,0.5}, float[2] v={3,15}>
        {a=Conv(x,w,s) y=BatchNormalization<epsilon=1.0>(a,s,b,b,v)}""",
        "Conv",
    ),
    case("take_branch", X + f"<bool c={{0}}> {{y=If<{BRANCHES}>(c)}}", "Abs"),
    *[
        case(
            "split_at_once",
            X + "<int64 k={3}, int64 i={-1}> {s=SplitToSequence<axis=1>(x,k) y=SequenceAt(s,i)}",
            "Split",
            opset,
        )
        for opset in (11, 18)
    ],
    case(
        "split_at_once",
        """(float[n,2] x) => (float[?] y) <int64 i={1}>
        {s=SplitToSequence<axis=1,keepdims=0>(x) y=SequenceAt(s,i)}""",
        "Split Squeeze",
    ),
    case(
        "pick_element",
        X + "<int64 i={1}> {a=Neg(x) s=SequenceConstruct(x,a) y=SequenceAt(s,i)}",
        "Neg",
    ),
    case("merging", X + "{a=Neg(x) b=Neg(x) y=Add(a,b)}", "Neg Add"),
    case(
        "merging",
        "(float[n] x) => (float[?] y, float[?] z) {y=Neg(x) z=Neg(x)}",
        "Neg Identity",
    ),
    case(
        "merging",
        X + "<float p={0}, float q={-0.0}> {a=Mul(x,p) b=Mul(x,q) y=Concat<axis=0>(a,b)}",
        "Mul Mul Concat",
    ),
    case(
        "merging",
        f"(float[n,4] x, bool c) => (float[?,?] y) {{p=Neg(x) q=If<{BRANCHES}>(c) y=Add(p,q)}}",
        "Neg If Identity Abs Add",
    ),
    case(
        "sizes",
        """(float[n] x, float[n] u, float[m] v) => (int64[3] y)
        {a=Shape(x) b=Shape(u) c=Shape(v) y=Concat<axis=0>(a,b,c)}""",
        "Shape Shape Concat",
    ),
    case(
        "sizes",
        "(float[n,4] x) => (int64 y) <int64 i={1}> {s=Shape(x) a=Gather(s,i) y=Mul(a,a)}",
        "Identity",
        11,
    ),
]


@pytest.mark.parametrize(("name", "text", "left", "opset"), CASES)
def test_a_rewrite_keeps_every_bit_at_every_size(name, text, left, opset):
    model = parse(text, opset)
    optimiser.optimise(model)
    assert operators(model) == left
    # A fused layer rounds differently, so it gets numbers that need no rounding.
    elements = [1, -2, 0.5, math.nan, 3] if name.startswith("fuse") else EDGES
    for size in (0, 1, 3):
        results = [run(each, size, elements=elements) for each in (model, parse(text, opset))]
        assert bits(results[0]) == bits(results[1])
    once = ir.to_proto(model).SerializeToString()
    optimiser.optimise(model)
    assert ir.to_proto(model).SerializeToString() == once


def test_every_rewrite_has_a_case():
    names = {rewrite.__name__ for rewrites in REWRITES.values() for rewrite in rewrites}
    assert names - {item.values[0] for item in CASES} == {"transpose_large_weight"}


OPERANDS = """<float[2,3] f={-2.5, -0.0, 0.5, 1.5, 7, 1e30}, float[3] g={2, -1, 0}, float h={3},
    float[2,1] column={1, -3}, float[1,2] row={0, 2}, int64[2,3] i={-7, 7, 0, 5, -5, 9},
    int64[3] j={2, -2, 3}, bool[3] p={1, 0, 1}, bool[2,1] q={1, 0}, int64 one={1}, int64 nine={9},
    int64[1] first={0}, int64[1] last={-1}, int64[1] far={-9}, int64[2] two={2, 1},
    int64[2] copy={0, -1}, int64[1,2] at={1, -1}>"""
FOLDED = [
    *[f"{name}(f)" for name in "Abs Ceil Floor Neg Round Reciprocal IsNaN Sqrt Transpose".split()],
    *[f"{name}(g)" for name in "Cos Sin Exp Log Tanh Cast<to=7> Cast<to=9> Cast<to=10>".split()],
    *[f"{name}(f, g)" for name in "Add Sub Mul Div Max Min Equal Less Greater".split()],
    *[f"{name}(i, j)" for name in "Div Mod Mod<fmod=1> LessOrEqual GreaterOrEqual".split()],
    *[f"Bitwise{name}(i, j)" for name in ("And", "Or", "Xor")],
    *[f"{name}(p, q)" for name in ("And", "Or", "Xor")],
    *[f"Reduce{name}<keepdims=0>(i, last)" for name in ("Max", "Min", "Sum", "Prod")],
    *"""Not(p); BitwiseNot(i); Where(p, f, h); Pow(g, h); Concat<axis=1>(f, column);
    ConstantOfShape(two); CumSum(i, one); Expand(g, two); Gather<axis=1>(f, at);
    GatherElements(f, at); GatherND(f, at); MatMul(column, row); Range(one, nine, one);
    Reshape(f, copy); Slice(f, far, far, last, last); Slice(f, first, last); Squeeze(row);
    Split<num_outputs=1>(g); Tile(f, two); Trilu<upper=0>(f, one); Unsqueeze(f, two)""".split(";"),
]


@pytest.mark.parametrize("call", [call.strip() for call in FOLDED])
def test_a_folded_node_gives_what_the_runtime_gives(call):
    def build():
        untyped = parse(f"() => (float y) {OPERANDS} {{y = {call}}}")
        untyped.graph.outputs[0].type = untyped.graph.outputs[0].shape = None
        return ir.from_proto(
            onnx.shape_inference.infer_shapes(ir.to_proto(untyped), data_prop=True)
        )

    model = build()
    optimiser.optimise(model)
    assert operators(model) == "Identity" or call == "Cast<to=7>(g)"
    (actual,), (expected,) = run(model, 0), run(build(), 0)
    np.testing.assert_allclose(actual, expected, rtol=1e-6, strict=True)


def test_every_folded_operator_has_a_case():
    names = {call.strip().split("(")[0].split("<")[0] for call in FOLDED}
    assert names == set(evaluation.OPERATORS)


@pytest.mark.parametrize(
    "text",
    [
        "() => (int32 y) <float k={1e30}> {y=Cast<to=6>(k)}",
        "() => (int64 y) <int64 k={0}> {y=Div(k,k)}",
        "() => (float[?,?] y) <int64[2] k={100000,100000}> {y=ConstantOfShape(k)}",
        "() => (float[2] y) <int8[2] weight={1,2}> {y=Cast<to=1>(weight)}",
        "() => (uint8[2] y) <uint8[2] weight={1,2}, uint8 k={15}> {y=BitwiseAnd(weight,k)}",
        "(float k) => (float y) <float k={2}> {y=Neg(k)}",
        "(float[2] x) => (float[2] y) {a=RandomUniformLike(x) b=RandomUniformLike(x) y=Sub(a,b)}",
        """(bool c) => (float[2] y) {
        a=If<then_branch=t () => (float[2] p) {p=RandomNormal<shape=[2]>()},
             else_branch=e () => (float[2] q) {q=RandomNormal<shape=[2]>()}>(c)
        b=If<then_branch=t () => (float[2] r) {r=RandomNormal<shape=[2]>()},
             else_branch=e () => (float[2] s) {s=RandomNormal<shape=[2]>()}>(c) y=Sub(a,b)}""",
        X + "<float r={0.5}, bool on={1}> {y=Dropout(x,r,on)}",
    ],
)
def test_what_is_undefined_large_narrow_replaceable_or_random_stays(text):
    model = parse(text)
    optimiser.optimise(model)
    assert operators(model) == operators(parse(text))


def test_no_node_is_added_that_the_target_lacks_and_a_kept_node_stays():
    model = parse(X + "{a=MatMul(x,x) b=Add(a,a) c=Neg(b) d=Neg(c) e=MatMul(d,x) y=Add(e,x)}")
    model.graph[3].meta[reading.KEEP] = True
    optimiser.optimise(model, lambda node: node.op_type != "Gemm")
    assert operators(model) == "MatMul Add Neg Neg MatMul Add"


def test_a_large_weight_is_transposed_without_being_read():
    weight, reads = np.arange(40_000, dtype=np.float32).reshape(4, -1), []
    model = parse("() => (float[?,?] y) <float[1,1] w={0}> {y=Transpose<perm=[1,0]>(w)}")
    value = model.graph.initializers["w"]
    value.shape = ir.Shape(weight.shape)
    value.const_value = ir.LazyTensor(
        lambda: reads.append(1) or ir.Tensor(weight), ir.DataType.FLOAT, value.shape
    )
    optimiser.optimise(model)
    assert operators(model) == "Identity" and not reads
    np.testing.assert_array_equal(run(model, 0)[0], weight.T)


def test_weights_on_the_meta_device_keep_their_names():
    def build():
        layers = torch.nn.Conv1d(2, 2, 1), torch.nn.BatchNorm1d(2), torch.nn.Linear(3, 2)
        return torch.nn.Sequential(*layers).eval()

    with torch.device("meta"):
        program = dispatch.export(build(), (torch.ones(1, 2, 3),), export_params=False)
    model, x = build(), torch.randn(1, 2, 3)
    weights = {name: item for name, item in model.state_dict().items() if item.ndim}
    assert set(weights) <= set(program.model.graph.initializers)
    program.apply_weights(weights)
    torch.testing.assert_close(load(program)(x)[0], model(x))


DOUBLES = "(double[n,4] x) => (double[?,?] y)"
MATRIX = "float[4,2] w={1,2,3,4,5,6,7,8}"
NORMALISED = """<float p={3}, float e={1}, int64[1] i={-1}, float[4] w={1,2,3,4}> {m=ReduceMean(x,i)
    z=Sub(x,m) a=Pow(z,p) b=ReduceMean(a,i) c=Add(b,e) d=Sqrt(c) f=Div(z,d) g=Mul(f,w)
    y=Add(g,w)}"""


@pytest.mark.parametrize(
    "text",
    [
        *[
            f"({kind}[n] x) => ({kind}[?] y) <{kind} l={{-7}}, {kind} h={{2}}>"
            + "{z=Relu(x) a=Relu(z) b=Identity(a) y=Clip(b,l,h)}"
            for kind in ("double", "int32", "int8")
        ],
        "(int64[n] x) => (int64[?] y) <int64 k={1}> {a=Div(k,x) y=Mul(x,a)}",
        "(float[n] x) => (float[?] y) <float k={1}> {a=Div(k,x) y=Mul(a,x)}",
        "(float[4,3] x, float[4] v) => (float[3] y) {a=Transpose<perm=[1,0]>(x) y=MatMul(a,v)}",
        X + f"<float k={{0.125}}, {MATRIX}> {{a=Mul(x,k) y=MatMul(a,w)}}",
        X + f"<float k={{0}}, {MATRIX}> {{a=Div(x,k) y=MatMul(a,w)}}",
        DOUBLES + "<double k={0}, double[4,1] w={1,2,3,4}> {a=MatMul(x,w) y=Div(a,k)}",
        DOUBLES + "{a=Sigmoid(x) y=Mul(x,a)}",
        DOUBLES + "<double k={1.000000001}> {a=Abs(x) b=Div(a,k) y=Neg(b)}",
        DOUBLES + "<double k={1e-60}> {a=Abs(x) b=Sub(a,k) y=Neg(b)}",
        X + "<float k={0}> {a=Neg(x) b=Add(k,a) y=Reciprocal(b)}",
        X + NORMALISED,
        """(float[2,2] x, int64[1,1] v) => (float[4] y) <int64[1] k={1}, int64 f={4}>
        {a=Mul(v,f) s=Reshape(a,k) y=Reshape(x,s)}""",
        """(float[n,4] x) => (float[?,?] y) <int64 one={1}, int64 start={-1}, int64 i={0}>
        {s=Shape(x) n=Gather(s,i) r=Range(start,n,one) y=Gather(x,r)}""",
        """(float[n,1,4] x) => (float[?,?,?] y) <int64[6] p={0,0,1,0,0,1}>
        {a=Pad(x,p) y=AveragePool<kernel_shape=[2]>(a)}""",
    ],
)
def test_the_runtimes_own_rewrites_are_worked_around(text):
    model, elements = parse(text), [1, -2, 0.0, 4, 8, -0.0, 2.0**127, 3, -1, 2, 5, 1]
    common.ShapeInferencePass()(model)
    load_time.work_around(Editor(model))
    expected = run(parse(text), 3, elements=elements)
    assert bits(run(model, 3, LEVELS.ORT_ENABLE_ALL, elements)) == bits(expected)
    once = operators(model)
    load_time.work_around(Editor(model))
    assert operators(model) == once


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16], ids=str)
def test_a_selected_zero_keeps_its_sign_where_a_division_shows_it(dtype):
    def model(x, keep):
        choices = (x, -x), (x, 2.0), (2.0, x), (x, -x[:, :1]), (-0.0, x)
        return [1 / torch.where(mask, *pair) for pair in choices for mask in (keep, ~keep)]

    x = torch.tensor([[0.0, -0.0, 0.0, -0.0, math.nan, -math.inf]] * 2, dtype=dtype)
    export_right(model, x, torch.arange(12).view(2, 6) % 4 < 2)


def test_a_selection_stays_plain_where_no_sign_shows():
    program = export_right(lambda x: 1 / (torch.where(x > 0, x, -x) + 1), torch.randn(4))
    assert op_types(program).count("Where") == 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("optimize", [True, False])
def test_a_rounding_is_kept_however_far_off_the_jump_is(dtype, optimize):
    def model(x):
        far = (x * 0.1).reshape(4, -1).T.abs().neg().neg().flip(0) * 2 * 0.5
        return far.long(), (x * 0.1).floor(), (x + 0.01) == x, (x * 300).isinf()

    export_right(model, torch.arange(0, 400, 10).to(dtype), optimize=optimize)


def test_a_final_jump_does_not_widen_the_layers_of_a_model_for_any_provider():
    def model(x):
        return (((x * 3) @ x).relu() @ x).argmax(1), (x * 0.1).long()

    program = dispatch.export(model, (torch.eye(4).half() * 30,), target="onnx")
    products = [node for node in program.model.graph if node.op_type == "MatMul"]
    assert [node.outputs[0].dtype for node in products] == [ir.DataType.FLOAT16] * 2
    x = torch.arange(0, 160, 10).half().view(4, 4)
    assert load(program)(x)[1].equal(model(x)[1])


def test_casts_are_still_shared_after_the_last_jump():
    program = export_right(lambda x: (x.floor() * 3 + 1).tanh(), torch.randn(4).bfloat16())
    assert op_types(program).count("Cast") == 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int32], ids=str)
@pytest.mark.parametrize("optimize", [True, False])
def test_chains_of_clamps(dtype, optimize):
    def model(x):
        return x.clamp(0, 1).clamp(2, 3), x.clamp(-7, -2).relu(), x.relu().clamp(-7, -2)

    export_right(model, torch.arange(-9, 9).to(dtype), optimize=optimize)


def test_a_float16_overflow_is_not_hidden_by_the_arithmetic_after_it():
    def model(x):
        wide = (x.float() * 9).half() * 0
        return (x + x) - x, x * x / x, (x * 4).float(), x.exp().log(), (x * 2).view(2, 2) * 0, wide

    x = torch.tensor([60000.0, 300, 12, -40000]).half()
    run = load(dispatch.export(model, (x * 1e-4,)))
    torch.testing.assert_close(run(x), list(model(x)), equal_nan=True)
