"""The target that stands for onnxruntime-genai."""

import pathlib

import onnx_ir as ir

from dispatch.targets.generation import Description, Generators
from dispatch.targets.onnxruntime.kernels import KernelTarget
from dispatch.targets.onnxruntime.narrow_kernels import RuntimeKernels
from dispatch.targets.onnxruntime_genai import (
    folders,
    group_query,
    interface,
    last_layer,
    last_position,
    merged_products,
    sessions,
)
from dispatch.targets.runner import Runner
from dispatch.targets.selection import plain


class GenaiTarget(KernelTarget):
    """The CPU provider of the installed ONNX Runtime, for one token at a time."""

    def narrow_kernels(self, contrib: bool) -> RuntimeKernels:
        """Use MatMulNBits for 8 bits too: for one token, more nodes cost more than they gain."""
        kernels = super().narrow_kernels(contrib)
        kernels.multiplies_integers = False
        return kernels

    def generators(self) -> Generators:
        """Return the steps of `export_generator`."""
        return _Generators()


class _Generators(Generators):
    def fuse_attention(self, model: ir.Model, context_length: int) -> None:
        group_query.fuse(model, context_length)

    def merge_products(self, model: ir.Model) -> None:
        merged_products.merge(model)

    def finish(self, model: ir.Model) -> None:
        interface.adapt(model)
        last_position.keep_only(model)
        last_layer.as_convolution(model)

    def describe(self, model: ir.Model, description: Description, folder: pathlib.Path) -> None:
        folders.describe(model, description, folder)

    def wrote(self, folder: pathlib.Path) -> bool:
        return folders.holds_only_a_generator(folder)

    def runner(self) -> Runner:
        if not sessions.is_installed():
            raise ImportError(
                "a generator is verified in its runtime: pip install onnxruntime-genai"
            )
        return Runner("onnxruntime-genai", sessions.open_folder)


NAMES = {"onnxruntime-genai": plain(GenaiTarget.from_onnxruntime)}
