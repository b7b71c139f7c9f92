"""What is exported: a model with its example arguments."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from dispatch._torch import distributions
from dispatch._torch.internals import pytree
from dispatch.capture import adapters, caches, tracing
from dispatch.capture.substitutes import flex_attention


@dataclasses.dataclass
class Source:
    """A model with its example arguments."""

    model: torch.nn.Module | ExportedProgram
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    dynamic_shapes: Any

    @classmethod
    def of(
        cls, model: tracing.Model, args: Any, kwargs: Mapping[str, Any] | None, dynamic_shapes: Any
    ) -> "Source":
        """Take arguments as loosely as `torch.onnx.export` does."""
        args = tuple(args) if isinstance(args, tuple | list) else (args,)
        if isinstance(model, torch.nn.Module):
            if any(map(torch.nn.parameter.is_lazy, [*model.parameters(), *model.buffers()])):
                # Capture would initialise them for good, with tensors that have no values.
                raise ValueError("the model has lazy layers that have no weights yet: call it once")
        if not isinstance(model, ExportedProgram):
            module = adapters.with_plain_forward(tracing.as_module(model))
            given = adapters.with_dicts_for_dataclasses(
                module, args, dict(kwargs or {}), dynamic_shapes
            )
            return cls(*caches.with_tensor_arguments(*given))
        if not args and not kwargs and model.example_inputs:
            args, kwargs = model.example_inputs
        return cls(model, args, dict(kwargs or {}), dynamic_shapes)

    def captured(
        self, capture: Callable[..., ExportedProgram] = tracing.capture
    ) -> ExportedProgram:
        """Return the model as a program."""
        if isinstance(self.model, ExportedProgram):
            return flex_attention.spelled_out(self.model)
        shapes = pytree.tree_map_only(str, lambda _: Dim.DYNAMIC, self.dynamic_shapes)
        with distributions.capturable():
            return capture(self.model, self.args, self.kwargs, shapes)

    def leaves(self, program: ExportedProgram) -> list[Any]:
        """Return the arguments flat, in the order of the program's inputs."""
        return list(pytree.tree_leaves((self.args, self.keywords_in_order(program))))

    def with_leaves(self, program: ExportedProgram, leaves: Sequence[Any]) -> "Source":
        """Return the same model with other arguments, given as `leaves` returns them."""
        structure = pytree.tree_structure((self.args, self.keywords_in_order(program)))
        args, kwargs = pytree.tree_unflatten(list(leaves), structure)
        return dataclasses.replace(self, args=args, kwargs=kwargs)

    def keywords_in_order(self, program: ExportedProgram) -> dict[str, Any]:
        """Return the keywords in the order of the program's inputs."""
        order = program.call_spec.in_spec.child(1).context
        return {name: self.kwargs[name] for name in order if name in self.kwargs}
