"""Fused layers give eager's answers, and what only resembles a layer is left alone."""

import math

import pytest
import torch
import transformers
from torch.nn import functional

import dispatch
from benchmarks import generation, models
from tests import comparison
from tests.helpers import difference, export_right, load, op_types

pytestmark = pytest.mark.filterwarnings("ignore:.*(axis name|past_key_values).*")

FREE = torch.export.Dim.DYNAMIC
LOWEST = torch.finfo(torch.float32).min
WEIGHT, BIAS = torch.linspace(0.5, 2, 8), torch.linspace(-1, 1, 8)
SLOPE = math.sqrt(2 / math.pi)


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def rms(x, axis=-1, power=2):
    return WEIGHT * (x * torch.rsqrt(x.pow(power).mean(axis, keepdim=True) + 1e-6))


def layer_norm(x):
    mean = x.mean(-1, keepdim=True)
    variance = (x - mean).pow(2).mean(-1, keepdim=True)
    return WEIGHT * ((x - mean) / torch.sqrt(variance + 1e-5)) + BIAS


def tanh_gelu(x, cubic=0.044715):
    return 0.5 * x * (1 + torch.tanh(SLOPE * (x + cubic * x.pow(3))))


def rotated(x, other_half=lambda angles: angles):
    x = x.unflatten(-1, (2, 4)).transpose(1, 2)
    angles = torch.arange(x.shape[2])[:, None] * torch.tensor([1.0, 0.1])
    angles = torch.cat([angles, other_half(angles)], -1)
    return x * angles.cos() + torch.cat([-x[..., 2:], x[..., :2]], -1) * angles.sin()


def with_skip(x):
    total = x + x.sin()
    return total.cos(), rms(total), total


LAYERS = {
    "rms": (rms, "RMSNormalization", {"opset_version": 23}),
    "rms without weight": (
        lambda x: x / (x * x).mean(2, keepdim=True).add(1e-6).sqrt(),
        "RMSNormalization",
        {"opset_version": 23},
    ),
    "rms as a quotient": (rms, "Div", {}),
    "layer norm": (layer_norm, "LayerNormalization", {"opset_version": 17}),
    "gelu": (lambda x: x * 0.5 * (1 + torch.erf(x / math.sqrt(2))), "Gelu", {}),
    "gelu, halved last": (lambda x: (torch.erf(x * 0.5**0.5) + 1) * x / 2, "Gelu", {}),
    "gelu with tanh": (tanh_gelu, "Gelu", {}),
    "gelu, factored": (transformers.activations.FastGELUActivation(), "Gelu", {}),
    "gelu before its opset": (tanh_gelu, "FastGelu", {"opset_version": 18, "contrib": True}),
    "rotation": (rotated, "RotaryEmbedding", {"opset_version": 23}),
    "rotation before its opset": (rotated, "RotaryEmbedding", {"contrib": True}),
    "skip": (with_skip, "SkipSimplifiedLayerNormalization", {"contrib": True}),
}
LOOKALIKES = {
    "another axis": lambda x: rms(x, axis=1),
    "another power": lambda x: rms(x, power=4),
    "another tensor": lambda x: x.sin() * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6),
    "another cubic": lambda x: tanh_gelu(x, cubic=0.0447),
    "not halved": lambda x: x * (1 + torch.erf(x / math.sqrt(2))),
    "other angles": lambda x: rotated(x, lambda angles: angles * 2),
    "float64": lambda x: rms(x.double()),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_spelled_out_layer_becomes_one_node(name):
    function, fused, options = LAYERS[name]
    program = export_right(
        function, normal(2, 3, 8), dynamic_shapes=({0: FREE, 1: FREE},), **options
    )
    assert fused in op_types(program)
    assert not {"Erf", "Tanh", "Neg", "Reciprocal"} & {*op_types(program)}
    for other in (normal(1, 1, 8), normal(3, 7, 8) * 30, normal(0, 2, 8), torch.zeros(1, 2, 8)):
        assert difference(program, function, (other,)) is None


@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_lookalike_stays(name):
    program = export_right(LOOKALIKES[name], normal(2, 3, 8), opset_version=23, contrib=True)
    assert not {fused for _, fused, _ in LAYERS.values()} - {"Div"} & {*op_types(program)}


@pytest.mark.parametrize(
    "verdict",
    [dispatch.Verdict(False), dispatch.Verdict(None), dispatch.Verdict(True, cost=50)],
    ids=["illegal", "unknown", "slow"],
)
def test_the_target_decides(verdict):
    class Target:
        def judge(self, node):
            return verdict if node.op_type == "RMSNormalization" else dispatch.Verdict(True)

    program = export_right(rms, normal(2, 3, 8), opset_version=23, target=Target())
    assert "RMSNormalization" not in op_types(program)


@pytest.mark.parametrize("options", [{"target": "spec", "contrib": True}, {"contrib": False}])
def test_other_domains_need_both_the_option_and_the_runtime(options):
    program = export_right(with_skip, normal(2, 3, 8), **options)
    assert {node.domain for node in program.model.graph} == {""}


def test_a_sum_with_a_large_mean_keeps_its_digits_in_layer_norm():
    x = (normal(2, 3, 8) * 8).round() / 8
    function = lambda x, y: functional.layer_norm(x + y, [8], WEIGHT, BIAS)  # noqa: E731
    export_right(function, x, torch.full_like(x, 4096), tolerance=1e-3, contrib=True)


def keeps(batch, heads, queries, keys):
    """A mask with holes, padding at the end, and a query that sees nothing."""
    keep = normal(batch, heads, queries, keys) > -0.5
    keep[:1, ..., keys // 2 + 1 :] = False
    keep[-1:, :, :1] = False
    return keep


MASKS = {
    "none": lambda *sizes: None,
    "causal": lambda *sizes: None,
    "bool": lambda batch, *lengths: keeps(batch, 1, *lengths),
    "keys": lambda batch, queries, keys: keeps(batch, 1, 1, keys),
    "queries": lambda batch, queries, keys: keeps(batch, 1, queries, 1),
    "matrix": lambda batch, *lengths: keeps(1, 1, *lengths)[0, 0],
    "heads": lambda batch, *lengths: keeps(1, 4, *lengths).float().log() + normal(*lengths),
    "lowest": lambda batch, *lengths: torch.where(keeps(batch, 1, *lengths), 0, LOWEST),
}
SETTINGS = {
    "plain": {"assume_finite": True},
    "23": {"opset_version": 23},
    "contrib": {"contrib": True},
}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize(
    ("mask", "shared", "is_cross"),
    [(mask, (4, 2)[n % 2], n % 4 > 1) for n, mask in enumerate(MASKS)]
    + [("bool", 2, False), ("heads", 2, True), ("causal", 2, True), ("keys", 4, False)],
)
def test_attention_at_other_sizes(mask, shared, is_cross, setting):
    def attend(query, key, *given):
        query, key = (x.unflatten(-1, (-1, 8)).transpose(1, 2) for x in (query, key))
        return functional.scaled_dot_product_attention(
            query, key, key.cos(), *given, is_causal=mask == "causal", enable_gqa=True
        )

    def inputs(batch, queries, keys):
        keys = keys if is_cross else queries
        found = normal(batch, queries, 32), normal(batch, keys, 8 * shared)
        given = MASKS[mask](batch, queries, keys)
        return found if given is None else (*found, given)

    example = inputs(3, 5, 6)
    names = {size: torch.export.Dim(f"size{size}") for size in (3, 5, 6)}
    query, key, *given = (
        {axis: names[size] for axis, size in enumerate(x.shape) if size in names} for x in example
    )
    shapes = (query, key, tuple(given))[: len(example)]
    program = export_right(attend, *example, dynamic_shapes=shapes, **SETTINGS[setting])
    assert ("Softmax" in op_types(program)) == (setting == "plain")
    for sizes in [(1, 1, 1), (2, 1, 7), (2, 9, 2)]:
        assert difference(program, attend, inputs(*sizes)) is None


@pytest.mark.parametrize("options", [{"opset_version": 23}, {"contrib": True}])
def test_a_softmax_of_minus_infinity_stays_nan(options):
    def attend(x, bias):
        return (x @ x.mT / 3 + bias).softmax(-1) @ x

    export_right(attend, normal(2, 2, 3, 8), keeps(2, 1, 3, 3).float().log(), **options)


def test_attention_to_no_keys_gives_zeros():
    attend = lambda x, y: functional.scaled_dot_product_attention(x, y, y)  # noqa: E731
    export_right(attend, normal(1, 2, 3, 8), normal(1, 2, 0, 8), opset_version=23)


def test_half_precision_attention_does_not_overflow():
    x = normal(1, 2, 3, 8).half() * 300
    export_right(lambda x: functional.scaled_dot_product_attention(x, x, x), x)


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_mask_that_hides_nothing_is_dropped(setting):
    def attend(x):
        mask = (torch.arange(x.shape[2])[:, None] >= 0).expand(x.shape[0], 1, -1, x.shape[2])
        return functional.scaled_dot_product_attention(x, x, x, mask)

    shapes = ({0: FREE, 2: FREE},)
    program = export_right(attend, normal(2, 4, 3, 8), dynamic_shapes=shapes, **SETTINGS[setting])
    assert "Range" not in op_types(program)


@pytest.mark.parametrize(("columns", "middle"), [(176, 0.5), (320, 0.0)])
def test_four_bit_weights_stay_packed(columns, middle):
    levels = (normal(columns, 448) * 1000).int() % 16
    packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(levels, 1)
    groups = normal(14, columns, 2) * torch.tensor([0.01, middle])
    product = lambda x: torch.ops.aten._weight_int4pack_mm_for_cpu(x, packed, 32, groups)  # noqa: E731
    options = {"dynamic_shapes": ({0: FREE},), "contrib": True}
    program = export_right(product, normal(3, 448), tolerance=1e-4, **options)
    assert "MatMulNBits" in op_types(program)
    for rows in (0, 1, 9):
        assert difference(program, product, (normal(rows, 448),), 1e-4) is None


def language_model(implementation="sdpa"):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 16, "num_hidden_layers": 1, "vocab_size": 99}
    config = transformers.LlamaConfig(num_attention_heads=4, num_key_value_heads=2, **sizes)
    config.initializer_range = 0.3
    build = transformers.AutoModelForCausalLM.from_config
    return build(config, attn_implementation=implementation).eval()


@pytest.mark.parametrize(
    ("implementation", "options", "expected"),
    [
        ("sdpa", {"opset_version": 23}, {"Attention", "RotaryEmbedding", "RMSNormalization"}),
        ("eager", {"opset_version": 23}, {"Attention"}),
        ("sdpa", {"contrib": True}, {"GroupQueryAttention", "RotaryEmbedding"}),
    ],
)
def test_llama_on_padded_batches(implementation, options, expected):
    inner = language_model(implementation).model
    inner.config.use_cache = False
    model = models.FirstOutput(inner, ["input_ids", "attention_mask"]).eval()
    shapes = models.dynamic_shapes("llama")
    program = export_right(model, *models.inputs("llama"), dynamic_shapes=shapes, **options)
    assert expected <= {*op_types(program)}
    tokens, mask = models.inputs("llama", batch=3, length=9)
    mask[1, :4], mask[2] = 0, 0
    assert difference(program, model, (tokens, mask)) is None


@pytest.mark.parametrize("contrib", [False, True])
def test_a_cache_takes_any_number_of_tokens_in_a_padded_batch(contrib):
    model = language_model()
    program = generation.export(model, contrib=contrib)
    assert ("MultiHeadAttention" in op_types(program)) == contrib
    run, cache, past = load(program), transformers.DynamicCache(), [torch.zeros(2, 2, 0, 8)] * 2
    tokens, mask = models.inputs("llama", length=8)
    mask[1, :2] = 0
    for start, end in [(0, 4), (4, 5), (5, 8)]:
        step, seen = tokens[:, start:end], mask[:, :end]
        logits, *past = run(step, seen, *past)
        with torch.no_grad():
            expected = model(step, attention_mask=seen, past_key_values=cache).logits
        assert comparison.difference([logits], [expected], 0.0) is None


def test_llama_at_opset_23_has_no_more_nodes_than_torchs():
    model, inputs = models.build("llama", layers=1), models.inputs("llama")
    theirs = torch.onnx.export(model, inputs, opset_version=23, verbose=False)
    ours = export_right(model, *inputs, opset_version=23)
    assert len(ours.model.graph) <= len(theirs.model.graph)
