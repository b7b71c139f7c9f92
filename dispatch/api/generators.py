"""`export_generator`."""

from collections.abc import Sequence
from typing import Any

import torch

from dispatch import files, pipeline, progress
from dispatch.diagnostics.report import Report
from dispatch.diagnostics.rules import checked
from dispatch.generators import language_model
from dispatch.generators.stage import Builder
from dispatch.options import Options, Precision
from dispatch.targets.selection import TargetLike


@checked
def export_generator(
    model: torch.nn.Module,
    folder: files.PathLike,
    target: TargetLike = "onnxruntime-genai",
    precision: Precision | None = None,
    tokenizer: Any = None,
    verify_inputs: Sequence[Any] = (),
    tolerance: float | int | None = None,
) -> Report:
    """Export a causal language model as a folder that a runtime generates text from.

    Args:
        model: A model of transformers, or any module that takes tokens and returns logits.
        folder: It appears whole or not at all. An empty folder or an earlier generator is replaced.
        precision: Narrow as many layers to this as keep the logits within `tolerance`.
        tokenizer: One of transformers', or its name or path. By default it is the model's own.
        verify_inputs: Texts, or their tokens, to verify and measure on instead of a built-in text.
        tolerance: The relative error that the logits may have.

    Raises:
        DispatchError: If the model cannot be exported, or does not generate as eager does.
        FileExistsError: If the folder holds anything else.
    """
    options = Options(
        target, verify_inputs=verify_inputs, tolerance=tolerance, precision=precision, contrib=True
    )
    if (runtime := options.judge.target.generators()) is None:
        raise ValueError(f"{options.judge.target.name} generates no text: use onnxruntime-genai")
    with (
        files.staged_folder(folder, may_replace=runtime.wrote) as scratch,
        progress.shown(),
        pipeline.exclusively(),
        language_model.for_inference(model) as wide,
    ):
        builder = Builder(wide, language_model.tokenizer_of(model, tokenizer), options, runtime)
        return pipeline.concluded(builder.write(scratch), options)
