import pytest
import torch
from torch.nn import functional

import dispatch
from dispatch import dtypes, overloads
from dispatch.proof.lowering import Lowering
from tests.helpers import codes, difference, export_right, load, op_types, refusal, tensor
from tests.overload_cases import CASES, REFUSALS, STATIC_ONLY, WITHOUT_FLOAT64

# Later versions of torch export these rightly, but the package supports earlier ones too.
NEEDED_BEFORE = {"bucketize": "2.14", "take": "2.14"}
EACH = [
    pytest.param(name, case, id=f"{name}-{number}")
    for name, cases in CASES.items()
    for number, case in enumerate(cases)
]


def dynamic(args):
    return tuple(dict.fromkeys(range(item.ndim), torch.export.Dim.AUTO) for item in args)


def export(function, args, is_dynamic, **options):
    shapes = (dynamic(args),) if is_dynamic else None
    copies = tuple(item.clone() for item in args)
    return dispatch.export(
        lambda *args: function(*args),
        copies,
        target="onnxruntime",
        dynamic_shapes=shapes,
        **options,
    )


def test_every_overload_has_a_case():
    names = {item.name for item in overloads.SUPPLEMENTS.custom_overloads()}
    assert names == {*CASES, *REFUSALS, *WITHOUT_FLOAT64}


@pytest.mark.parametrize(("name", "case"), EACH)
def test_an_overload_is_used_right_and_still_needed(name, case, monkeypatch):
    function, *args = case
    is_about_sizes = function.__qualname__.startswith("sized")
    used, lower = set(), Lowering.lower

    def spy(*arguments):
        decision, outcome = lower(*arguments)
        used.update(item.name for item in outcome.overloads)
        return decision, outcome

    monkeypatch.setattr(Lowering, "lower", spy)
    modes = {is_about_sizes, name not in STATIC_ONLY}
    if name in STATIC_ONLY:
        with pytest.raises(dispatch.DispatchError, match="does not work with dynamic shapes"):
            export(function, args, True)
    for is_dynamic in modes:
        assert difference(export(function, args, is_dynamic), function, args) is None
    assert name in used
    if name in NEEDED_BEFORE and torch.__version__ >= NEEDED_BEFORE[name]:
        return
    try:
        bare = dispatch.Registry.from_torchlib(supplements=False)
        faults = [
            difference(export(function, args, is_dynamic, registry=bare), function, args)
            for is_dynamic in modes
        ]
    except Exception as error:
        faults = [error]
    assert any(faults), "the built-in function is right now, so the overload can go"


@pytest.mark.parametrize("name", REFUSALS)
def test_a_call_with_no_right_translation_is_refused(name):
    function, *args = REFUSALS[name]
    assert name in str(refusal(function, *args))
    bare = export(
        function, args, False, registry=dispatch.Registry.from_torchlib(supplements=False)
    )
    assert difference(bare, function, args)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: functional.adaptive_avg_pool2d(x[None], (2, 3)),
        lambda x: functional.adaptive_max_pool2d(x[None], (2, 3), True),
        lambda x: functional.avg_pool2d(x[None], 2, ceil_mode=True, divisor_override=3),
        lambda x: (x.cumprod(1), x.cummax(0), x.logcumsumexp(1), x.median(1), x.kthvalue(2, 0)),
        lambda x: torch.searchsorted(x.sort().values, x.flip(1)),
        lambda x: (x.diagonal(1), x.diagonal_scatter(x.diagonal() * 2), x.view(torch.int16)),
        lambda x: (x.masked_select(x > 0), torch.nonzero_static(x > 0, size=7)),
        lambda x: x.new_ones(-(-x.shape[0] // 3), -x.shape[1] % 4 + 1, round(x.shape[1] * 0.7)),
        lambda x: torch.fft.irfft(torch.fft.rfft(x).conj()[:, 1:].unsqueeze(0) * 2j),
    ],
)
def test_one_export_serves_other_sizes(function):
    program = export(function, [tensor(torch.float32, 4, 6)], True)
    assert not program.model.graph.inputs[0].shape.is_static()
    for shape in [(4, 6), (5, 9), (7, 13)]:
        assert difference(program, function, [tensor(torch.float32, *shape)]) is None


@pytest.mark.parametrize(
    ("mode", "scale"), [("nearest", 0.6), ("nearest", 0.7), ("nearest", None), ("bilinear", 0.7)]
)
def test_resizing_picks_eagers_pixels_at_every_size(mode, scale):
    def resize(x):
        return functional.interpolate(x, None if scale else (22, 46), scale, mode)

    run = load(export(resize, [torch.rand(1, 1, 20, 14)], True))
    for size in range(8, 200):
        image = torch.rand(1, 1, size, 14)
        torch.testing.assert_close(run(image)[0], resize(image), rtol=0, atol=1e-4)


@pytest.mark.parametrize("options", [{"scale_factor": 2}, {"scale_factor": 3}, {"size": (10, 28)}])
def test_plain_upsampling_stays_one_node(options):
    upsample = torch.nn.Upsample(**options)
    assert op_types(export_right(upsample, torch.rand(1, 2, 5, 7))) == ["Resize"]


ERRORS = {
    torch.lgamma: (-30, 200),
    torch.digamma: (-30, 200),
    torch.erfinv: (-1, 1),
    torch.erfc: (-6, 9),
    torch.atan: (-50, 50),
    torch.asinh: (-50, 50),
    torch.acos: (-1, 1),
    torch.expm1: (-3, 3),
}


@pytest.mark.parametrize("function", ERRORS, ids=lambda function: function.__name__)
@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 2e-5), (torch.float64, 1e-12)])
def test_approximations_stay_within_their_stated_error(function, dtype, bound):
    low, high = ERRORS[function]
    points = (torch.rand(20_000, dtype=torch.float64) * (high - low) + low).to(dtype)
    (actual,) = load(export(function, [points], False))(points)
    torch.testing.assert_close(actual.double(), function(points.double()), rtol=bound, atol=bound)


def attend(mask=None, **options):
    def attention(x):
        batch = x[None, None]
        made = None if mask is None else mask(x[:, :3])
        return functional.scaled_dot_product_attention(batch, batch, batch, made, **options)

    return attention


HISTORY = {
    "attention": attend(),
    "attention, bool mask": attend(lambda x: x > 0),
    "attention, float mask": attend(lambda x: x),
    "attention, causal": attend(is_causal=True),
    "logaddexp": lambda x: (torch.logaddexp(x, x.flip(0)), torch.logaddexp2(x, x.flip(0))),
    "logit": lambda x: (x.logit(), x.logit(0.25)),
    "all and any": lambda x: (x.all(1), x.any(0, keepdim=True)),
    "linspace": lambda x: torch.linspace(x[0, 0], x[0, 1], 5),
    "addbmm": lambda x: torch.addbmm(x[:, :3], x[None], x.T[None], beta=2, alpha=3),
    "addmv": lambda x: torch.addmv(x[:, 0], x, x[0], beta=2, alpha=3),
    "matmul": lambda x: (x @ x.T, x[0] @ x[1]),
    "cross": lambda x: torch.cross(x, x.flip(1), dim=0),
    "softmax": lambda x: (x.softmax(1), x.log_softmax(0)),
    "softmax with dtype": lambda x: (x.softmax(1, torch.float64), x.log_softmax(0, torch.float32)),
    "sums with dtype": lambda x: (x.sum(1, dtype=torch.float64), x.cumsum(0, dtype=torch.int16)),
    "batch norm": lambda x: torch.native_batch_norm(
        x, x[0], x[1], x[2], x[0].abs() + 1, False, 0.1, 1e-5
    )[0],
    "group norm": lambda x: torch.native_group_norm(x, x[0], x[1], 3, 4, 1, 1, 1e-5),
    "clamp": lambda x: (x.clamp(1, 4), x.clamp(max=0.5), x.clamp(x[0], x[1])),
    "binary cross entropy": lambda x: functional.binary_cross_entropy(x.sigmoid(), (x / 9).abs()),
    "full": lambda x: (torch.full((2,), 1.1, dtype=x.dtype), torch.full_like(x, 3)),
    "trace": torch.trace,
    "argmax": lambda x: (x.argmax(), x.argmax(1)),
    "tests": lambda x: (x.isnan(), x.isinf(), x.isfinite(), x.isposinf(), x.isneginf()),
    "leaky_relu": lambda x: functional.leaky_relu(x, 0.3),
    "le": lambda x: (x <= 1, x <= 0.5),
    "slice_scatter": lambda x: x.slice_scatter(x[:, :2], 1, 1, 4, 2),
    "copy": lambda x: (torch.zeros(2, 3, 4).copy_(x), x.clone().copy_(torch.tensor(2.5))),
}


def _supported(function, dtype):
    try:
        function(tensor(dtype))
    except (RuntimeError, NotImplementedError):
        return False
    return True


COMMON = sorted(
    (dtypes.NUMBERS | dtypes.EXACT) - {torch.uint16, torch.uint32, torch.uint64}, key=str
)


@pytest.mark.parametrize("dtype", COMMON, ids=str)
def test_operators_with_a_history_of_dtype_faults(dtype):
    x = tensor(dtype) / 4 if dtype.is_floating_point else tensor(dtype)
    functions = {
        name: function for name, function in HISTORY.items() if _supported(function, dtype)
    }
    assert len(functions) >= 8
    faults = {
        name: difference(export(each, [x], False), each, [x]) for name, each in functions.items()
    }
    assert {name: fault for name, fault in faults.items() if fault} == {}


def test_python_floats_keep_their_precision_in_float64():
    def model(x):
        pieces = x - 1700000001.0, x.clamp(0.1), x.masked_fill(x > 0, 0.1), torch.full_like(x, 0.1)
        others = functional.leaky_relu(x, 0.1), torch.add(x, x, alpha=0.1), x * (x.shape[0] * 0.1)
        padded = functional.pad(x, (1, 1), value=0.1), torch.addmm(x[:, :1], x, x.T, alpha=0.1)
        return *pieces, *others, *padded, functional.elu(x, 0.1), torch.lerp(x, -x, 0.1)

    from tests.helpers import load

    x = tensor(torch.float64)
    program = export(model, [x], True)
    assert codes(program) == []
    torch.testing.assert_close(load(program)(x), list(model(x)), rtol=1e-13, atol=1e-13)
