"""Calls into onnxruntime-genai. A child process imports this, so it avoids torch."""

import functools
import importlib
import importlib.util
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from dispatch.targets.runner import Array, Run

_PACKAGE = "onnxruntime_genai"


def is_installed() -> bool:
    """Say whether there is an onnxruntime-genai, without loading it."""
    return importlib.util.find_spec(_PACKAGE) is not None


def open_folder(model_file: str) -> Run:
    """Load the folder around a model as a user would. `Generators.runner` describes its runs."""
    genai = importlib.import_module(_PACKAGE)
    return functools.partial(_run, genai, genai.Model(os.path.dirname(model_file)))


def _run(genai: Any, model: Any, inputs: Mapping[str, Array]) -> list[Array]:
    if "text" in inputs:
        return [np.array(genai.Tokenizer(model).encode(inputs["text"].tobytes().decode()))]
    parts = [inputs[name].astype(np.int32) for name in ("prompts", "reply") if name in inputs]
    steps, batch = int(inputs["steps"].item()), len(parts[0])
    length = sum(part.shape[1] + steps for part in parts)
    settings = genai.GeneratorParams(model)
    # The least length keeps an end token from being chosen.
    settings.set_search_options(
        batch_size=batch,
        min_length=length,
        max_length=length,
        do_sample=False,
        repetition_penalty=1,
    )
    generator, tokens, logits = genai.Generator(model, settings), list[Array](), list[Array]()
    for part in parts:
        if tokens:
            # Appending would skip the last token, which the model has not read yet.
            generator.get_logits()
        generator.append_tokens(part)
        for _ in range(steps):
            logits.append(np.array(generator.get_logits()).reshape(batch, -1))
            generator.generate_next_token()
            tokens.append(np.array(generator.get_next_tokens()))
    return [np.stack(tokens, 1), np.stack(logits, 1)]
