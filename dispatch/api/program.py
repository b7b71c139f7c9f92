"""What `export` returns."""

import functools
import io
import os
from collections.abc import Iterator, Mapping
from typing import Protocol, runtime_checkable

import torch
from torch.export import ExportedProgram

from dispatch import files, pipeline
from dispatch.diagnostics.report import DispatchError, Report
from dispatch.onnx_files import saving
from dispatch.options import Options
from dispatch.passes import finishing, weights


@runtime_checkable
class BinaryFile(Protocol):
    """Anything that bytes can be written to."""

    def write(self, content: bytes, /) -> object:
        """Take the bytes."""


Destination = files.PathLike | BinaryFile


class Program(torch.onnx.ONNXProgram):
    """An ONNXProgram with the `report` of its export, whose methods keep the export's promises."""

    exported_program: ExportedProgram

    def __init__(
        self, translated: torch.onnx.ONNXProgram, report: Report, options: Options
    ) -> None:
        super().__init__(translated.model, translated.exported_program)
        self.report = report
        self._options = options

    def optimize(self) -> None:
        """Optimise in place, as `export` does. torch's own rewrites can change the answer."""
        with pipeline.LOCK:
            found = finishing.polish(self.model, self._options, optimise=True)
        self._forget_session()
        news = [item for item in found if item not in self.report.diagnostics]
        self.report = Report([*self.report.diagnostics, *news])
        if not self.report.ok:
            raise DispatchError(self.report.diagnostics)

    def save(
        self,
        destination: Destination,
        *,
        include_initializers: bool = True,
        keep_initializers_as_inputs: bool = False,
        external_data: bool | None = None,
    ) -> None:
        """Save as torch does, to a path or a binary file. A failure leaves the old files whole."""
        if include_initializers:
            weights.require(self.model, "save")
        write = functools.partial(
            super().save,
            include_initializers=include_initializers,
            keep_initializers_as_inputs=keep_initializers_as_inputs,
        )
        if isinstance(destination, str | os.PathLike):
            is_apart = bool(external_data) and saving.can_have_weights_beside(destination)
            saving.save(functools.partial(write, external_data=is_apart), destination)
        else:
            write(buffer := io.BytesIO())  # type: ignore[arg-type]
            destination.write(buffer.getvalue())

    def apply_weights(self, state_dict: Mapping[str, torch.Tensor]) -> None:
        """Give the model these weights, all of them or none.

        Raises:
            ValueError: For a weight of another shape or dtype, or one that the optimiser has used.
        """
        known, present = self.exported_program.state_dict, self.model.graph.initializers
        chosen = {}
        for name, tensor in state_dict.items():
            if name not in known:
                chosen[name] = tensor  # A constant of this name takes it, or else torch warns.
                continue
            old = known[name]
            if (tensor.dtype, tensor.shape) != (old.dtype, old.shape):
                raise ValueError(
                    f"the weight {name} was exported as {old.dtype} {list(old.shape)}, "
                    f"and cannot become {tensor.dtype} {list(tensor.shape)}"
                )
            # Tied weights are stored once, under any of their names.
            chosen |= {alias: tensor for alias in known if known[alias] is old and alias in present}
        for name in self._folded_weights():
            if name in state_dict and not torch.equal(state_dict[name].cpu(), known[name].cpu()):
                raise ValueError(
                    f"the weight {name} is folded into the graph, and cannot be replaced. "
                    "Export with do_constant_folding=False, or from the meta device"
                )
        super().apply_weights(chosen)
        self._forget_session()

    def _folded_weights(self) -> Iterator[str]:
        """Name the weights that the program reads and the model does not hold."""
        program = self.exported_program
        signature = program.graph_signature
        names = {**signature.inputs_to_parameters, **signature.inputs_to_buffers}
        for node in program.graph.find_nodes(op="placeholder"):
            name = names.get(node.name, "")
            is_read = bool(node.users) and name in program.state_dict
            if is_read and name not in self.model.graph.initializers:
                if not weights.has_no_values(program.state_dict[name]):
                    yield name

    def _forget_session(self) -> None:
        """A call would otherwise go on running the model as it was."""
        if self._inference_session is not None:
            self.release()
