"""Keywords of torch's older, TorchScript exporter, which its present one takes and ignores.

A value is refused here if ignoring it would give the caller something else than they asked for.
"""

from typing import Any

import torch
from torch.export import ExportedProgram
from torch.onnx import OperatorExportTypes, TrainingMode

from dispatch.options import Options


def check(model: Any, options: Options) -> None:
    """Raise a ValueError that says what to write instead."""
    # torch too ignores `dynamo` for these.
    if not options.dynamo and not isinstance(model, ExportedProgram | torch.onnx.ExportableModule):
        raise ValueError(
            "dynamo=False asks for the TorchScript exporter, and models are captured by "
            "torch.export here. Leave `dynamo` out, and call model.eval() first, as that one did"
        )
    wants_training = options.training is True or options.training == TrainingMode.TRAINING
    if wants_training and not getattr(model, "training", True):
        raise ValueError(
            "training=TrainingMode.TRAINING does not change the model's mode. "
            "Call model.train() before the export instead"
        )
    if options.operator_export_type == OperatorExportTypes.ONNX_ATEN:
        raise ValueError(
            "operator_export_type=ONNX_ATEN asks for ATen nodes, which are not ONNX. Leave it out, "
            "and give nodes of your own domain through custom_translation_table"
        )
    if options.export_modules_as_functions:
        raise ValueError(
            "export_modules_as_functions is not offered, as the model is one graph. Leave it out; "
            'each node names its module in its metadata_props["namespace"]'
        )
