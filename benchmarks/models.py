"""Tiny, randomly initialised `transformers` models, with example inputs."""

import torch
import transformers

NAMES = ("bert", "gpt2", "llama", "resnet", "whisper")
_VOCABULARY = 99


class FirstOutput(torch.nn.Module):
    """Calls a model with named inputs, and returns its first output alone."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, first, second=None):
        return self.model(**dict(zip(self.names, (first, second), strict=False)))[0]


def _configuration(name, layers):
    sizes = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": layers}
    text = {"vocab_size": _VOCABULARY, "use_cache": False, "bos_token_id": 1, "eos_token_id": 2}
    if name == "bert":
        return transformers.BertConfig(intermediate_size=64, **sizes, **text)
    if name == "gpt2":
        return transformers.GPT2Config(n_embd=32, n_head=4, n_layer=layers, **text)
    if name == "llama":
        return transformers.LlamaConfig(
            intermediate_size=64, num_key_value_heads=2, **sizes, **text
        )
    if name == "resnet":
        return transformers.ResNetConfig(
            embedding_size=8, hidden_sizes=[16, 32], depths=[layers] * 2
        )
    halves = {"layers": layers, "attention_heads": 4, "ffn_dim": 64}
    return transformers.WhisperConfig(
        d_model=32,
        num_mel_bins=8,
        max_source_positions=10,
        pad_token_id=0,
        decoder_start_token_id=1,
        **{f"{half}_{key}": halves[key] for half in ("encoder", "decoder") for key in halves},
        **text,
    )


def build(name, dtype=torch.float32, layers=2):
    """Return the model in evaluation mode."""
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(_configuration(name, layers))
    names = {"resnet": ["pixel_values"], "whisper": ["input_features", "decoder_input_ids"]}
    return FirstOutput(model, names.get(name, ["input_ids", "attention_mask"])).to(dtype).eval()


def inputs(name, dtype=torch.float32, batch=2, length=7):
    """Return example inputs. The first sequence ends in padding."""
    generator = torch.Generator().manual_seed(length)
    tokens = torch.randint(_VOCABULARY, (batch, length), generator=generator)
    if name == "resnet":
        return (torch.randn(batch, 3, 32, 8 * length, generator=generator).to(dtype),)
    if name == "whisper":
        return torch.randn(batch, 8, 20, generator=generator).to(dtype), tokens
    mask = torch.ones_like(tokens)
    mask[0, -2:] = 0
    return tokens, mask


def dynamic_shapes(name):
    """Make the batch and the length dynamic."""
    both = {0: "batch", 1: "length"}
    return {"resnet": ({0: "batch", 3: "length"},), "whisper": ({0: "batch"}, both)}.get(
        name, (both, both)
    )
