"""What `export_generator` asks of a runtime that generates text.

It starts from a model of one decoding step. That takes `input_ids`, `attention_mask`, perhaps
`position_ids`, and a key and a value for each layer. It returns `logits` and the longer cache.
"""

import abc
import pathlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from dispatch.targets.runner import Runner

TOKENS, MASK, POSITIONS = "input_ids", "attention_mask", "position_ids"
MODEL_FILE = "model.onnx"


class MisfitError(Exception):
    """The model's attention is not what the runtime's own kernel computes. The message says why."""


class Description(NamedTuple):
    """What a runtime has to know besides the model.

    Attributes:
        context_length: The most tokens that a sequence may have.
        sampling: The model's own settings, under their names in transformers' `GenerationConfig`.
    """

    context_length: int
    first_token: int | None
    end_tokens: Sequence[int]
    padding_token: int
    sampling: Mapping[str, Any]
    tokenizer: Any


class Generators(abc.ABC):
    """Turns a decoding step into a folder for one runtime. The methods are called in order."""

    @abc.abstractmethod
    def fuse_attention(self, model: ir.Model, context_length: int) -> None:
        """Update the cache in place, or raise a MisfitError. No other fusion has run yet."""

    @abc.abstractmethod
    def merge_products(self, model: ir.Model) -> None:
        """Join the weights of layers that are faster as one. This precedes `precision`."""

    @abc.abstractmethod
    def finish(self, model: ir.Model) -> None:
        """Give the model the inputs and outputs that the runtime wants."""

    @abc.abstractmethod
    def describe(self, model: ir.Model, description: Description, folder: pathlib.Path) -> None:
        """Write all the files but the model's."""

    @abc.abstractmethod
    def wrote(self, folder: pathlib.Path) -> bool:
        """Say whether a folder holds a generator and nothing else, so that it may be replaced."""

    @abc.abstractmethod
    def runner(self) -> Runner:
        """Return the runtime, or raise an ImportError. It loads the folder around a model file.

        A run with `text`, in UTF-8, returns its tokens. A run with `prompts`, padded on the right,
        generates greedily as many `steps`, and returns the tokens as (batch, steps) and the logits
        as (batch, steps, vocabulary). With a `reply`, it then appends that and does so again.
        """


def caches(model: ir.Model) -> list[tuple[ir.Value, ir.Value]]:
    """Return each past key or value with its present one, layer by layer and the key first."""
    pasts = [value for value in model.graph.inputs if value.name not in (TOKENS, MASK, POSITIONS)]
    return list(zip(pasts, model.graph.outputs[1:], strict=True))


def named_input(model: ir.Model, name: str) -> ir.Value:
    """Return one of the model's inputs."""
    return next(value for value in model.graph.inputs if value.name == name)
