"""The tokens that a generator is verified on, and that its precision is measured on."""

import importlib.resources
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_RANDOM_TEXTS, _RANDOM_LENGTH = 8, 96
# Every position of a text has logits for the whole vocabulary, so longer texts are cut up.
_LONGEST = 256


def built_in() -> list[str]:
    """Return paragraphs of several kinds: prose, a conversation, code, sums, other languages."""
    text = importlib.resources.files(__package__).joinpath("sample.txt").read_text("utf-8")
    return text.strip().split("\n\n\n")


def tokens(given: Sequence[Any], tokenizer: Any, vocabulary: int, context: int) -> list[Tensor]:
    """Return vectors of tokens: the user's, or the built-in text's, or else random ones."""
    if isinstance(given, str):
        raise ValueError("verify_inputs is a list of texts, and not one string")
    if not given and tokenizer is None:
        generator = torch.Generator().manual_seed(0)
        given = [torch.randint(vocabulary, (_RANDOM_TEXTS, _RANDOM_LENGTH), generator=generator)]
    rows = [row for item in given or built_in() for row in _rows(item, tokenizer)]
    if not all(len(row) for row in rows):
        raise ValueError("a text has no tokens")
    if any(row.min() < 0 or row.max() >= vocabulary for row in rows):
        raise ValueError(f"a text has tokens that the model lacks: its vocabulary has {vocabulary}")
    return [part for row in rows for part in row.split(min(context, _LONGEST))]


def _rows(item: Any, tokenizer: Any) -> list[Tensor]:
    """Take a text or its tokens, also in a tuple as `export` takes its arguments."""
    if isinstance(item, tuple) and len(item) == 1:
        (item,) = item
    if isinstance(item, str):
        if tokenizer is None:
            raise ValueError("verify_inputs has a text, and there is no tokenizer to read it")
        item = tokenizer(item)["input_ids"]
    try:
        rows = torch.atleast_2d(torch.as_tensor(item))
    except (TypeError, ValueError, RuntimeError):
        rows = None
    if rows is None or rows.ndim > 2 or (rows.is_floating_point() and rows.numel()):
        raise ValueError(f"each of verify_inputs must be a text or its tokens, not {item!r:.60}")
    return list(rows.long().cpu())
