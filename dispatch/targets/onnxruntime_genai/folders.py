"""The configuration and the tokenizer's files."""

import json
import pathlib
import re

import onnx_ir as ir

from dispatch.fusions.replacement import shape_of
from dispatch.targets import generation
from dispatch.targets.generation import MODEL_FILE, Description
from dispatch.targets.onnxruntime_genai import group_query

_CONFIGURATION = "genai_config.json"
_OWN_FILES = re.compile(
    r"genai_config\.json|model\.onnx(\.\w+)?(\.data)?|chat_template\.jinja|merges\.txt|"
    r"(tokenizer|tokenizer_config|special_tokens_map|added_tokens|vocab)\.(json|model|txt)"
)
_SAMPLING = ("do_sample", "temperature", "top_k", "top_p", "repetition_penalty")


def describe(model: ir.Model, description: Description, folder: pathlib.Path) -> None:
    """Write the configuration, and the tokenizer if there is one."""
    caches, vocabulary = generation.caches(model), shape_of(model.graph.outputs[0])[2]
    _, heads, _, head_size = shape_of(caches[0][0])
    plain_inputs = {generation.TOKENS, generation.MASK, generation.POSITIONS}
    inputs = sorted(plain_inputs & {value.name for value in model.graph.inputs})
    decoder = {
        "filename": MODEL_FILE,
        "session_options": {"provider_options": []},
        "num_hidden_layers": len(caches) // 2,
        "num_key_value_heads": heads,
        "head_size": head_size,
        "inputs": {name: name for name in inputs}
        | {f"past_{part}_names": f"past_key_values.%d.{part}" for part in ("key", "value")},
        "outputs": {"logits": "logits"}
        | {f"present_{part}_names": f"present.%d.{part}" for part in ("key", "value")},
    }
    tokens = {
        "bos_token_id": description.first_token,
        "eos_token_id": list(description.end_tokens),
        "pad_token_id": description.padding_token,
    }
    sampling = {name: description.sampling.get(name) for name in _SAMPLING}
    configuration = {
        "model": {
            "type": "decoder",
            "vocab_size": vocabulary,
            "context_length": description.context_length,
            **{name: token for name, token in tokens.items() if token is not None},
            "decoder": decoder,
        },
        "search": {
            "max_length": description.context_length,
            "past_present_share_buffer": group_query.is_fused(model),
            **{name: value for name, value in sampling.items() if value is not None},
        },
    }
    (folder / _CONFIGURATION).write_text(json.dumps(configuration, indent=2) + "\n", "utf-8")
    if description.tokenizer is not None:
        description.tokenizer.save_pretrained(folder)


def holds_only_a_generator(folder: pathlib.Path) -> bool:
    """Say whether a folder has a configuration, and no file that an export would not write."""
    is_own = (path.is_file() and _OWN_FILES.fullmatch(path.name) for path in folder.iterdir())
    return (folder / _CONFIGURATION).is_file() and all(is_own)
