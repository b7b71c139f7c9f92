"""Decoders of transformers with their key-value cache, from the prompt to the last step."""

import pytest
import torch

import dispatch
from tests import comparison
from tests.helpers import codes, load

transformers = pytest.importorskip("transformers")

SMALL = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 4}
SHAPES = {"input_ids": {0: "batch", 1: "length"}, "attention_mask": {0: "batch", 1: "total"}}


def decoder(kind, **options):
    config = transformers.AutoConfig.for_model(kind, **SMALL, **HEADS, **options)
    config.initializer_range = 0.5
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def tokens(batch, length):
    return torch.randint(3, 50, (batch, length))


def names(values):
    return [value.name for value in values]


@pytest.mark.parametrize(
    ("kind", "options", "seen"), [("llama", {}, 0), ("mistral", {"sliding_window": 3}, 5)]
)
@torch.no_grad()
def test_one_file_serves_prefill_and_decode(kind, options, seen):
    model = decoder(kind, **options)
    cache = transformers.DynamicCache(config=model.config)
    if seen:
        model(tokens(1, seen), past_key_values=cache)
    batch, length = (1, 1) if seen else (2, 3)
    mask = torch.ones(batch, seen + length, dtype=torch.long)
    example = {"input_ids": tokens(batch, length), "attention_mask": mask, "past_key_values": cache}
    options = {"target": "onnxruntime", "verify": True, "verify_inputs": [(example,)] * bool(seen)}
    program = dispatch.export(model, kwargs=example, dynamic_shapes=SHAPES, **options)
    graph = program.model.graph
    assert program.report.ok and not [d for d in program.report.diagnostics if d.level != "note"]
    assert cache.get_seq_length() == seen
    assert names(graph.inputs)[2:] == ["past_key_values.0.key", "past_key_values.0.value"]
    assert names(graph.outputs) == ["logits", "present.0.key", "present.0.value"]

    run, cache = load(program), transformers.DynamicCache(config=model.config)
    past, mask = [torch.zeros(3, 2, 0, 4)] * 2, torch.zeros(3, 0, dtype=torch.long)
    for length in [4, 1, 1, 2]:
        step = tokens(3, length)
        mask = torch.cat([mask, torch.ones_like(step)], 1)
        mask[0, 1] = 0
        logits, *past = run(step, mask, *past)
        expected = model(step, attention_mask=mask, past_key_values=cache).logits
        assert comparison.difference([logits], [expected]) is None


@torch.no_grad()
def test_a_cache_that_is_only_returned_is_named_too():
    model = decoder("llama")
    program = dispatch.export(model, tokens(2, 3), dynamic_shapes=(SHAPES["input_ids"],))
    assert names(program.model.graph.outputs) == ["logits", "present.0.key", "present.0.value"]
    step = tokens(1, 5)
    assert comparison.difference(load(program)(step), comparison.flatten(model(step))) is None


class Step(torch.nn.Module):
    """The decoder of an encoder-decoder model."""

    def __init__(self):
        super().__init__()
        sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
        self.decoder = transformers.T5Model(transformers.T5Config(vocab_size=50, **sizes)).decoder
        self.eval()

    def forward(self, ids, encoded, cache):
        return self.decoder(ids, encoder_hidden_states=encoded, past_key_values=cache)


@pytest.mark.parametrize("is_new", [False, True])
@torch.no_grad()
def test_an_encoders_keys_are_inputs_if_the_example_has_them(is_new):
    model = Step()

    def arguments(batch, source, seen, length):
        encoded = torch.randn(batch, source, 8)
        halves = transformers.DynamicCache(), transformers.DynamicCache()
        cache = transformers.EncoderDecoderCache(*halves)
        if seen:
            model(tokens(batch, seen), encoded, cache)
        return tokens(batch, length), encoded, cache

    shapes = ({0: "batch", 1: "length"}, {0: "batch", 1: "source"}, {0: "batch", 2: "past"})
    program = dispatch.export(model, arguments(2, 5, 0 if is_new else 4, 3), dynamic_shapes=shapes)
    inputs = names(program.model.graph.inputs)
    assert ("past_key_values.0.encoder.key" in inputs) != is_new
    args = arguments(3, 7, 2, 1)
    actual = load(program)(*comparison.flatten(args)[: len(inputs)])
    assert comparison.difference(actual, comparison.flatten(model(*args))[:3]) is None
    graph = program.model.graph
    own = ["present.0.decoder.key", "present.0.decoder.value"]
    assert names(graph.outputs) == ["last_hidden_state", *own]
    sizes = {str(size) for value in (*graph.inputs, *graph.outputs) for size in value.shape}
    assert sizes - {"2", "4", "8", "encoder_length"} == {
        *("batch", "length", "source", "past", "total_length")
    }


def test_a_static_cache_is_refused_with_a_way_out():
    model = decoder("llama")
    cache = transformers.StaticCache(model.config, max_cache_len=8)
    report = dispatch.check(model, tokens(2, 3), kwargs={"past_key_values": cache})
    assert codes(report) == [dispatch.diagnostics.rules.CAPTURE_FAILED.code]
    assert report.diagnostics[0].location.file == __file__
    assert "DynamicCache" in report.diagnostics[0].help
