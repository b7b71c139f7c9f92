"""What `export` returns."""

import contextlib
import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir
import torch
from torch.export import ExportedProgram

from dispatch import pipeline
from dispatch._torch import internals
from dispatch.api import binding
from dispatch.api.held_weights import HeldWeights
from dispatch.diagnostics.report import DispatchError, Report
from dispatch.onnx_files import saving
from dispatch.onnx_files.saving import Destination
from dispatch.options import Options
from dispatch.passes import finishing, metadata, weights


class Program(torch.onnx.ONNXProgram):
    """An ONNXProgram with the `report` of its export, whose methods keep the export's promises.

    It shares the model's weights. If they change, as in training, it raises a ValueError rather
    than mix them with what the optimiser computed from the old ones.
    """

    exported_program: ExportedProgram

    def __init__(self, exported: pipeline.Exported, options: Options) -> None:
        super().__init__(exported.translated.model, exported.plan.program)
        self.report, self._plan, self._options = exported.report, exported.plan, options
        self._weights = HeldWeights(exported.plan.program)
        self._is_folded = not options.keeps_weights and self._weights.has_values
        self._outline = _outline(self.model)

    def __call__(self, *args: Any, **kwargs: Any) -> Sequence[torch.Tensor]:
        """Run the model in ONNX Runtime, on arguments as the PyTorch model takes them."""
        return super().__call__(*binding.inputs_for(self._plan, self.model.graph, args, kwargs))

    def call_reference(self, *args: Any, **kwargs: Any) -> Sequence[torch.Tensor]:
        """Run the model in ONNX's reference evaluator."""
        inputs = binding.inputs_for(self._plan, self.model.graph, args, kwargs)
        return super().call_reference(*inputs)

    @property
    def model_proto(self) -> onnx.ModelProto:
        """The model, serialised."""
        self._weights.require_unchanged()
        return super().model_proto

    def optimize(self) -> None:
        """Optimise in place, as `export` does. torch's own rewrites can change the answer."""
        self._weights.require_unchanged()
        options = dataclasses.replace(self._options, optimize=True)
        was_edited = self._outline != _outline(self.model)
        hidden = weights.left_as_they_are(self.model, self._plan.program)
        with pipeline.LOCK, hidden if options.keeps_weights else contextlib.nullcontext():
            found = finishing.polish(self.model, options, optimise=True)
        metadata.strip(self.model)
        self._options = options
        self._is_folded |= not options.keeps_weights and self._weights.has_values
        self._outline = None if was_edited else _outline(self.model)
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
        """Save as torch does, to a path or a binary file. A failure leaves the old file whole."""
        if include_initializers:
            weights.require(self.model, "save")
        self._weights.require_unchanged()
        model = self.model
        if self._is_folded and (keep_initializers_as_inputs or not include_initializers):
            # Other weights are going to be supplied, so none may be folded into the graph.
            self._require_wide()
            options = dataclasses.replace(self._options, keep_initializers_as_inputs=True)
            model = self._rebuilt(self._plan.program, options)
        with saving.staged(destination) as path:
            saving.write(
                model,
                path,
                has_weights=include_initializers,
                weights_are_inputs=keep_initializers_as_inputs,
                external_data=bool(external_data) and saving.can_have_weights_beside(destination),
            )

    def apply_weights(self, state_dict: Mapping[str, torch.Tensor]) -> None:
        """Give the model these weights, all of them or none. Whatever was folded is folded anew.

        Raises:
            ValueError: For a weight of another shape or dtype, for tied weights that differ, and
                if the model was exported with `precision`.
        """
        self._require_wide()
        chosen, unknown = self._weights.chosen_from(state_dict, self._plan.source.model)
        for name in unknown:
            message = f"Weight '{name}' not found in the model. Skipped applying."
            warnings.warn(message, torch.onnx.errors.OnnxExporterWarning, stacklevel=2)
        program = internals.with_tensors(self._plan.program, chosen)
        if self._is_folded:
            self.model = self._rebuilt(program, self._options)
            self._outline = _outline(self.model)
        else:
            was_edited = self._outline != _outline(self.model)
            weights.replace(self.model, chosen)
            self._outline = None if was_edited else _outline(self.model)
        self._plan = dataclasses.replace(self._plan, program=program)
        self.exported_program, self._weights = program, HeldWeights(program)
        self._forget_session()

    def _require_wide(self) -> None:
        if self._options.precision:
            raise ValueError(
                f"the layers that are {self._options.precision} were chosen by measuring this "
                "model's own weights. For other weights, export again"
            )

    def _rebuilt(self, program: ExportedProgram, options: Options) -> ir.Model:
        if self._outline != _outline(self.model):
            raise ValueError(
                "weights are folded into this model, and building it again would lose your changes "
                "to it. Change it afterwards, or export with do_constant_folding=False"
            )
        with pipeline.exclusively():
            built, found = pipeline.build(dataclasses.replace(self._plan, program=program), options)
        if not Report(found).ok:
            raise DispatchError(found)
        return built.model

    def _forget_session(self) -> None:
        """A call would otherwise go on running the model as it was."""
        if self._inference_session is not None:
            self.release()


def _outline(model: ir.Model) -> Any:
    """Return what changes when a user edits a model."""
    graph = model.graph
    ends = [(value.name, str(value.shape)) for value in (*graph.inputs, *graph.outputs)]
    nodes = [(node, node.op_type, node.inputs, dict(node.attributes)) for node in graph.all_nodes()]
    stored = [(name, id(value.const_value)) for name, value in graph.initializers.items()]
    return ends, nodes, stored, dict(model.metadata_props), model.doc_string
