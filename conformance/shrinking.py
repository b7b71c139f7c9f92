"""Model types of transformers, shrunk from their default configurations, with inputs for each."""

import dataclasses

import torch
import transformers

VOCABULARY, WIDTH, MOST_WEIGHTS = 96, 32, 30_000_000

# For each family: the class that builds its models, and the types that are swept by default.
FAMILIES = {
    "causal": (
        "AutoModelForCausalLM",
        """bloom codegen cohere falcon gemma gemma2 gemma3_text glm4 gpt2 gpt_bigcode gpt_neo
        gpt_neox gptj granite llama mamba mistral mpt olmo2 opt phi phi3 qwen2 qwen3 smollm3
        stablelm starcoder2""",
    ),
    "experts": (
        "AutoModelForCausalLM",
        """deepseek_v2 deepseek_v3 dots1 ernie4_5_moe glm4_moe gpt_oss granitemoe hunyuan_v1_moe
        llama4_text minimax_m2 mixtral olmoe phimoe qwen2_moe qwen3_moe""",
    ),
    "masked": (
        "AutoModelForMaskedLM",
        """albert bert convbert deberta deberta-v2 distilbert electra esm mobilebert modernbert
        mpnet roberta roformer""",
    ),
    "sequence": ("AutoModelForSeq2SeqLM", "bart m2m_100 marian mbart mt5 pegasus t5"),
    "image": (
        "AutoModelForImageClassification",
        """beit convnext convnextv2 dinov2 ijepa mobilenet_v2 poolformer regnet resnet segformer
        swin vit""",
    ),
    "audio": (
        "AutoModelForAudioClassification",
        "audio-spectrogram-transformer data2vec-audio hubert wav2vec2 wavlm whisper",
    ),
}

# Each value replaces the default of every field in its key. A list gets one for each stage.
_SMALL = {
    "vocab_size decoder_vocab_size vocab_size_per_layer_input": VOCABULARY,
    """hidden_size d_model n_embd dim embed_dim emb_dim embedding_size word_embed_proj_dim
    output_hidden_size classifier_proj_size true_hidden_size intra_bottleneck_size hidden_sizes
    intermediate_size intermediate_size_mlp moe_intermediate_size shared_expert_intermediate_size
    shared_intermediate_size ffn_dim d_ff encoder_ffn_dim decoder_ffn_dim hidden_dim n_inner
    ffn_hidden_size pooler_hidden_size conv_dim mamba_d_ssm""": WIDTH,
    """num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers depths
    num_decoder_layers num_encoder_layers n_group topk_group n_shared_experts""": 1,
    """num_attention_heads n_head n_heads num_heads encoder_attention_heads mamba_n_heads
    decoder_attention_heads num_experts num_local_experts n_routed_experts moe_num_experts
    num_conv_pos_embedding_groups sliding_window rotary_dim qk_rope_head_dim state_size
    qk_nope_head_dim mamba_d_state linear_num_value_heads""": 4,
    """num_key_value_heads num_experts_per_tok moe_k moe_topk linear_num_key_heads""": 2,
    """head_dim d_kv v_head_dim kv_lora_rank q_lora_rank num_conv_pos_embeddings num_mel_bins
    linear_key_head_dim linear_value_head_dim mamba_d_head groups_width""": 8,
    "first_k_dense_replace moe_layer_start_index num_dense_layers": 0,
    "image_size": 64,
    "max_length max_source_positions": 32,
}
SMALL = {name: value for names, value in _SMALL.items() for name in names.split()}
_LATENT_ATTENTION = {"num_key_value_heads": 4, "head_dim": 4}
# Where a type's own constraints need other values.
SPECIAL = {
    "gpt_neo": {"attention_types": [[["local"], 1]], "window_size": 4},
    "dots1": {"n_routed_experts": 4, "num_experts_per_tok": 2, "n_shared_experts": 1},
    "deepseek_v2": {"num_experts_per_tok": 2},
    "esm": {"vocab_size": VOCABULARY, "pad_token_id": 1, "mask_token_id": 2},
    "swin": {"embed_dim": 8, "window_size": 2, "depths": [2, 1], "num_heads": [2, 2]},
    "swinv2": {"embed_dim": 8, "window_size": 2, "depths": [2, 1], "num_heads": [2, 2]},
    "mobilenet_v2": {"depth_multiplier": 0.25},
    "mamba": {"intermediate_size": 2 * WIDTH},
    "hunyuan_v1_moe": {"head_dim": 8},
    "mamba2": {"num_heads": 8, "n_groups": 1, "chunk_size": 4},
    "granitemoehybrid": {"mamba_d_head": 16, "mamba_chunk_size": 4},
    "nemotron": {"num_key_value_heads": 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_hidden_layers": 2},
    "mobilebert": {"embedding_size": 16},
    "audio-spectrogram-transformer": {"patch_size": 4, "frequency_stride": 3, "time_stride": 3},
}
_PER_LAYER = ("layer_types", "mlp_layer_types", "layers_block_type")


def every_type(family):
    """Return all the model types that transformers has in a family."""
    mapping = getattr(transformers, FAMILIES[family][0])._model_mapping
    return list(mapping._model_mapping)


def shrunk(default):
    """Return keywords for a configuration's constructor."""
    fields = {field.name for field in dataclasses.fields(default)}
    values = {name: getattr(default, name, None) for name in fields}
    small = {}
    for name, value in values.items():
        if isinstance(value, transformers.PreTrainedConfig):
            small[name] = type(value)(**shrunk(value))
        elif name in SMALL and isinstance(value, list | tuple):
            small[name] = [SMALL[name]] * len(value)
        elif name in SMALL and type(value) is int:
            small[name] = SMALL[name]
        elif name.endswith("token_id") and type(value) is int and value >= VOCABULARY:
            small[name] = 2
    if "kv_lora_rank" in small:
        small |= {name: size for name, size in _LATENT_ATTENTION.items() if name in fields}
    # One layer of each kind.
    listed = [name for name in _PER_LAYER if values.get(name)]
    if listed and "num_hidden_layers" in fields:
        kinds = dict.fromkeys(zip(*(values[name] for name in listed), strict=False))
        small |= dict(zip(listed, map(list, zip(*kinds, strict=True)), strict=True))
        small["num_hidden_layers"] = len(kinds)
    return small | SPECIAL.get(default.model_type, {})


def build(family, model_type):
    """Return a model whose every weight is random, and large enough to matter."""
    default = transformers.AutoConfig.for_model(model_type)
    config = type(default)(**shrunk(default))
    builder = getattr(transformers, FAMILIES[family][0])
    with torch.device("meta"):
        if (count := builder.from_config(config).num_parameters()) > MOST_WEIGHTS:
            raise ValueError(f"it still has {count} weights")
    torch.manual_seed(0)
    model = builder.from_config(config).eval().requires_grad_(False)
    for weight in model.parameters():
        if weight.ndim > 1:
            weight.normal_(std=weight[0].numel() ** -0.5)
        else:
            weight.add_(torch.randn_like(weight), alpha=0.1)
    return model


def inputs(family, model, batch, length):
    """Return keyword arguments, and the dynamic axes of each."""
    config, name = model.config, model.main_input_name
    if family == "image":
        side = getattr(getattr(config, "vision_config", config), "image_size", 64)
        return {name: torch.randn(batch, 3, side, side)}, {name: {0: "batch"}}
    if family == "audio":
        fixed = {"whisper": (8, 64), "audio-spectrogram-transformer": (32, 8)}
        if config.model_type in fixed:
            return {name: torch.randn(batch, *fixed[config.model_type])}, {name: {0: "batch"}}
        shape = (length, 160) if name == "input_features" else (400 + 331 * length,)
        return {name: torch.randn(batch, *shape)}, {name: {0: "batch", 1: "length"}}
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[1:, -2:] = 0
    given = {"input_ids": torch.randint(3, VOCABULARY, (batch, length)), "attention_mask": mask}
    axes = {name: {0: "batch", 1: "length"} for name in given}
    if family == "sequence":
        given["decoder_input_ids"] = torch.randint(3, VOCABULARY, (batch, length // 2 + 2))
        axes["decoder_input_ids"] = {0: "batch", 1: "target_length"}
    return given, axes
