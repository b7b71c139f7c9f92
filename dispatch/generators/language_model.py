"""What we need to know of a causal language model with transformers' interface."""

import contextlib
import copy
import importlib
import inspect
import os
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from dispatch.targets.generation import Description

_CONTEXT_NAMES = ("max_position_embeddings", "max_seq_len", "n_ctx", "max_target_positions")
_USUAL_CONTEXT = 2048
# Export computes the mask and the angles of the longest sequence.
_LONGEST_CONTEXT = 2**18


def transformers() -> Any:
    """Import transformers, which nothing but generators needs."""
    return importlib.import_module("transformers")


def takes(model: torch.nn.Module, name: str) -> bool:
    """Say whether `forward` has a parameter."""
    return name in inspect.signature(model.forward).parameters


def cache_keyword(model: torch.nn.Module) -> str | None:
    """Return what `forward` calls its cache, which differs between releases of transformers."""
    return next((name for name in ("cache", "past_key_values") if takes(model, name)), None)


@contextlib.contextmanager
def for_inference(model: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """Yield the model in float32 on the CPU and in eval mode, and leave the caller's as it was."""
    if any(weight.is_meta for weight in model.parameters()):
        raise ValueError("a generator is verified against eager, so its weights must have values")
    floats = [weight for weight in model.parameters() if weight.is_floating_point()]
    if any(weight.dtype is not torch.float32 or not weight.is_cpu for weight in floats):
        model = torch.nn.Module.to(copy.deepcopy(model), "cpu", torch.float32)
    modes = {module: module.training for module in model.modules()}
    try:
        yield model.eval()
    finally:
        for module, is_training in modes.items():
            module.training = is_training


def logits(model: torch.nn.Module, tokens: torch.Tensor) -> torch.Tensor:
    """Return eager's logits for each position of a batch without padding."""
    options = {"use_cache": False} if takes(model, "use_cache") else {}
    with torch.no_grad():
        return logits_in(model(tokens, **options))


def logits_in(result: Any) -> torch.Tensor:
    """Take the logits from a model's result, which may also be a tuple or the tensor itself."""
    found = result[0] if isinstance(result, tuple) else getattr(result, "logits", result)
    if not isinstance(found, torch.Tensor) or found.ndim != 3:
        raise ValueError("the model returns no logits: load it with AutoModelForCausalLM")
    return found


def tokenizer_of(model: torch.nn.Module, given: Any) -> Any:
    """Load a tokenizer that is given by name or path. By default it is the model's own, or None."""
    if isinstance(given, str | os.PathLike):
        return transformers().AutoTokenizer.from_pretrained(given)
    if given is not None:
        if not callable(given) or not hasattr(given, "save_pretrained"):
            raise TypeError(
                f"tokenizer must be one of transformers' or its name, not {given!r:.60}"
            )
        return given
    if not (name := getattr(model, "name_or_path", "")):
        return None
    try:
        found = transformers().AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError, TypeError):
        return None
    # From a folder without a tokenizer, transformers makes one that has only special tokens.
    return found if len(found) > len(found.all_special_ids) + 1 else None


def least_likely_token(model: torch.nn.Module, texts: Sequence[torch.Tensor]) -> int:
    """Return the token that is never near to being chosen in these texts."""
    scores = torch.cat([logits(model, text[None])[0] for text in texts])
    return int((scores - scores.amax(1, keepdim=True)).amax(0).argmin())


def describe(model: torch.nn.Module, tokenizer: Any, vocabulary: int) -> Description:
    """Gather the settings from the model's two configurations and its tokenizer."""
    config: Any = getattr(model, "config", None)
    generation = getattr(model, "generation_config", None)
    config = config.get_text_config() if hasattr(config, "get_text_config") else config

    def tokens(name: str) -> list[int]:
        for holder in (generation, config, tokenizer):
            found = getattr(holder, name, None)
            listed = [found] if isinstance(found, int) else found or []
            if known := [token for token in listed if 0 <= token < vocabulary]:
                return known
        return []

    lengths = (getattr(config, name, None) for name in _CONTEXT_NAMES)
    context = next((item for item in lengths if type(item) is int and item > 0), _USUAL_CONTEXT)
    ends = tokens("eos_token_id")
    return Description(
        min(context, _LONGEST_CONTEXT),
        next(iter(tokens("bos_token_id")), None),
        ends,
        [*tokens("pad_token_id"), *ends, 0][0],
        {} if generation is None else generation.to_dict(),
        tokenizer,
    )
