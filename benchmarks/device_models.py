"""Eight small `transformers` models with random weights, and their inputs at any size."""

import torch
import transformers

NAMES = ("bert", "gpt2", "llama", "vit", "whisper", "t5", "convnext", "wav2vec2")
LAYERS = 1
_VOCABULARY, _WIDTH, _HEADS = 200, 64, 4


class FirstOutput(torch.nn.Module):
    """Calls a model with named inputs, and returns its first output alone."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *tensors):
        return self.model(**dict(zip(self.names, tensors, strict=True)))[0]


def _model(name, layers):
    sizes = {"hidden_size": _WIDTH, "num_attention_heads": _HEADS, "num_hidden_layers": layers}
    layer = {"intermediate_size": 2 * _WIDTH, **sizes}
    text = {"vocab_size": _VOCABULARY, "use_cache": False, "bos_token_id": 1, "eos_token_id": 2}
    if name == "bert":
        return transformers.BertModel(transformers.BertConfig(**layer, **text))
    if name == "gpt2":
        return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **text))
    if name == "llama":
        config = transformers.LlamaConfig(num_key_value_heads=2, **layer, **text)
        return transformers.LlamaForCausalLM(config)
    if name == "vit":
        return transformers.ViTModel(transformers.ViTConfig(image_size=48, patch_size=8, **layer))
    if name == "t5":
        widths = {"d_model": _WIDTH, "d_kv": _WIDTH // _HEADS, "d_ff": 2 * _WIDTH}
        config = transformers.T5Config(num_heads=_HEADS, num_layers=layers, **widths, **text)
        return transformers.T5Model(config)
    if name == "convnext":
        config = transformers.ConvNextConfig(
            num_stages=2, hidden_sizes=[16, 32], depths=[layers] * 2, layer_scale_init_value=0.5
        )
        return transformers.ConvNextModel(config)
    if name == "wav2vec2":
        convolutions = {"conv_dim": [32] * 2, "conv_stride": [5, 2], "conv_kernel": [10, 3]}
        positions = {"num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 4}
        return transformers.Wav2Vec2Model(
            transformers.Wav2Vec2Config(**convolutions, **positions, **layer)
        )
    halves = {"layers": layers, "attention_heads": _HEADS, "ffn_dim": 2 * _WIDTH}
    config = transformers.WhisperConfig(
        d_model=_WIDTH,
        num_mel_bins=8,
        max_source_positions=36,
        pad_token_id=0,
        decoder_start_token_id=1,
        **{f"{half}_{key}": halves[key] for half in ("encoder", "decoder") for key in halves},
        **text,
    )
    return transformers.WhisperModel(config)


def build(name, dtype=torch.float32, layers=LAYERS):
    """Return the model in evaluation mode. No bias is left at 0, nor any scale at 1."""
    torch.manual_seed(0)
    model = _model(name, layers)
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.1 * torch.randn_like(parameter)
    return FirstOutput(model, list(_inputs(name, 2, 7))).to(dtype).eval()


def _inputs(name, batch, length):
    """Return each input by name, with its dynamic axes. The first sequence ends in padding."""
    generator = torch.Generator().manual_seed(length)

    def tokens(count, axis):
        return torch.randint(_VOCABULARY, (batch, count), generator=generator), {
            0: "batch",
            1: axis,
        }

    def floats(*shape, **axes):
        named = {0: "batch"} | {position: axis for axis, position in axes.items()}
        return torch.randn(batch, *shape, generator=generator), named

    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[0, -2:] = 0
    text = {
        "input_ids": tokens(length, "length"),
        "attention_mask": (mask, {0: "batch", 1: "length"}),
    }
    answer = {"decoder_input_ids": tokens(length - 2, "answer")}
    return {
        "vit": {"pixel_values": floats(3, 48, 48)},
        "convnext": {"pixel_values": floats(3, 32, 8 * length, width=3)},
        "wav2vec2": {"input_values": floats(10 * length + 20, samples=1)},
        "whisper": {"input_features": floats(8, 72), **answer},
        "t5": text | answer,
    }.get(name, text)


def inputs(name, dtype=torch.float32, batch=2, length=7):
    """Return the model's arguments."""
    tensors = (tensor for tensor, _ in _inputs(name, batch, length).values())
    return tuple(tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in tensors)


def dynamic_shapes(name):
    """Make the batch and each length dynamic."""
    return (tuple(axes for _, axes in _inputs(name, 2, 7).values()),)
