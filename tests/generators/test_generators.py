"""`export_generator`, judged by generating in onnxruntime-genai beside eager."""

import json

import onnx_ir as ir
import pytest
import torch

import dispatch
from dispatch.cli.main import main
from dispatch.generators import texts
from dispatch.targets.onnxruntime_genai import group_query

transformers = pytest.importorskip("transformers")
genai = pytest.importorskip("onnxruntime_genai")

from conformance import generators  # noqa: E402

SMALL = {"vocab_size": 300, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
SMALL |= {"num_attention_heads": 2, "max_position_embeddings": 128, "initializer_range": 0.2}
SMALL |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


def decoder(kind="llama", **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SMALL | options)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def tokenizer():
    untrained = transformers.GPT2Tokenizer()
    return untrained.train_new_from_iterator(texts.built_in(), SMALL["vocab_size"])


def assert_generates_as_eager(folder, model, lengths=(3, 14, 6)):
    prompts = [torch.randint(3, SMALL["vocab_size"], (length,)) for length in lengths]
    expected = [generators.generate_in_eager(model, prompt, 6) for prompt in prompts]
    assert generators.generate(folder, prompts, 6) == expected


def attention_of(folder):
    graph = ir.load(folder / "model.onnx").graph
    nodes = [node for node in graph if node.op_type == group_query.OPERATOR]
    return [{name: item.value for name, item in node.attributes.items()} for node in nodes]


def headlines(report):
    return " ".join(item.headline for item in report.diagnostics)


def test_a_folder_generates_from_text_with_its_cache_in_place(tmp_path):
    model = decoder("mistral", num_key_value_heads=1, sliding_window=5, tie_word_embeddings=True)
    model.train()
    report = dispatch.export_generator(
        model, folder := tmp_path / "m", tokenizer=(own := tokenizer())
    )
    assert model.training and not report.diagnostics
    assert_generates_as_eager(folder, model.eval())
    text = "A quiet harbour."
    assert genai.Tokenizer(genai.Model(str(folder))).encode(text).tolist() == own(text).input_ids

    (attention,) = attention_of(folder)
    assert (attention["local_window_size"], attention["do_rotary"]) == (5, 1)
    assert json.loads((folder / "genai_config.json").read_text())["search"][
        "past_present_share_buffer"
    ]
    graph = ir.load(folder / "model.onnx").graph
    assert list(graph.outputs[0].shape)[1:] == [1, 300]
    assert sum(300 in value.shape for value in graph.initializers.values()) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["m"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options", "attributes"),
    [
        ("gptj", {"rotary_dim": 16}, {"do_rotary": 1, "rotary_interleaved": 1}),
        ("gemma2", {"num_key_value_heads": 1, "attn_logit_softcapping": 2.0}, {"softcap": 2.0}),
    ],
)
def test_other_spellings_of_attention_are_recognised(tmp_path, kind, options, attributes):
    model = decoder(kind, **options)
    model.set_attn_implementation("eager")
    dispatch.export_generator(model, tmp_path)
    assert attributes.items() <= attention_of(tmp_path)[0].items()
    assert_generates_as_eager(tmp_path, model)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("bloom", {}),
        # No prompt of verification is long enough to show these chunks.
        ("llama4_text", {"attention_chunk_size": 100, "num_key_value_heads": 2, "moe_layers": []}),
    ],
)
def test_attention_that_does_not_fit_gets_a_plain_cache(tmp_path, kind, options):
    model = decoder(kind, **options)
    assert "gets a plain cache" in headlines(dispatch.export_generator(model, tmp_path))
    assert not attention_of(tmp_path)
    assert_generates_as_eager(tmp_path, model, (3, 105))


class Summing(torch.nn.Module):
    """A language model that knows neither caches nor masks."""

    def __init__(self):
        super().__init__()
        self.table, self.head = torch.nn.Embedding(300, 8), torch.nn.Linear(8, 300)

    def forward(self, tokens):
        return self.head(self.table(tokens).cumsum(1).tanh())


def test_a_model_without_a_cache_works_and_refuses_padding(tmp_path):
    model, prompt = Summing(), torch.tensor([5, 6, 7])
    assert "has no cache" in headlines(dispatch.export_generator(model, tmp_path))
    (tokens,) = generators.generate(tmp_path, [prompt], 5)
    whole = torch.cat([prompt, torch.tensor(tokens)])
    assert model(whole[None])[0, 2:-1].argmax(1).tolist() == tokens
    with pytest.raises(RuntimeError, match="requires prompts of one length"):
        generators.generate(tmp_path, [prompt, prompt[:2]])


@pytest.mark.slow
def test_the_command_narrows_a_saved_bfloat16_model_with_its_own_tokenizer(tmp_path, capsys):
    decoder(tie_word_embeddings=True).bfloat16().save_pretrained(saved := tmp_path / "saved")
    tokenizer().save_pretrained(saved)
    folder = tmp_path / "m"
    assert main(["export-generator", str(saved), "-o", str(folder), "--precision", "int4"]) == 0
    assert "AD601" in capsys.readouterr().out and (folder / "tokenizer.json").exists()
    operators = {node.op_type for node in ir.load(folder / "model.onnx").graph}
    assert "MatMulNBits" in operators
    assert generators.generate(folder, [torch.tensor([5, 6, 7])], 4)[0]


def test_a_failure_leaves_the_earlier_generator(tmp_path):
    (tmp_path / "genai_config.json").write_text("earlier")
    with pytest.raises(dispatch.DispatchError, match="AD603"):
        dispatch.export_generator(Summing(), tmp_path, precision="int4", tolerance=1e-4)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"target": "onnxruntime"}, ValueError, "generates no text"),
        ({"verify_inputs": ["a text"]}, ValueError, "no tokenizer"),
        ({"verify_inputs": [[1, 300]]}, ValueError, "vocabulary has 300"),
        ({"verify_inputs": [torch.ones(2)]}, ValueError, "a text or its tokens"),
        ({"tokenizer": 3}, TypeError, "tokenizer must be"),
    ],
)
def test_bad_arguments_are_named_and_write_nothing(tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        dispatch.export_generator(Summing(), tmp_path / "m", **options)
    assert not list(tmp_path.iterdir())


def test_a_folder_with_other_files_is_not_replaced(tmp_path):
    for name in ("genai_config.json", "notes.txt"):
        (tmp_path / name).write_text("mine")
    with pytest.raises(FileExistsError, match="holds other files"):
        dispatch.export_generator(Summing(), tmp_path)
    assert len(list(tmp_path.iterdir())) == 2
