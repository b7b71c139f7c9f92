"""The stage that takes a translated model to its final form, under the user's names."""

import contextlib

from torch.onnx import ONNXProgram

from dispatch.capture.source import Source
from dispatch.diagnostics.record import Diagnostic
from dispatch.options import Options
from dispatch.passes import finishing, interface, metadata, weights
from dispatch.sizes import axis_names


def run(translated: ONNXProgram, source: Source, options: Options) -> list[Diagnostic]:
    """Change the model in place, and return what was found on the way."""
    model, program = translated.model, translated.exported_program
    assert program is not None
    is_kept = options.weights_are_inputs or not options.do_constant_folding
    with weights.left_as_they_are(model, program) if is_kept else contextlib.nullcontext():
        found = finishing.finish(model, options, bool(options.optimize))
    if options.weights_are_inputs:
        weights.inline_all_others(model, program)
    interface.rename(model, options.input_names, options.output_names)
    axis_names.name_inputs(translated, source)
    axis_names.name_outputs(model, options.dynamic_axes or {})
    metadata.make_reproducible(model)
    for domain, version in (options.custom_opsets or {}).items():
        if domain and domain in model.opset_imports:
            model.opset_imports[domain] = version
    return found
