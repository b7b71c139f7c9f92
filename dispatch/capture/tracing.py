"""From a module or function to an ExportedProgram, by torch's own strategies."""

import contextlib
import contextvars
import inspect
import io
import logging
import re
import sys
import textwrap
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram

from dispatch._torch import hooks, internals, recurrent_shapes
from dispatch._torch.internals import get_proxy_mode, pytree
from dispatch.capture import assignments, caches, failures
from dispatch.capture.substitutes import encoders, flex_attention, size_types, sparse, substitution
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic
from dispatch.diagnostics.report import DispatchError
from dispatch.diagnostics.rules import Rule
from dispatch.matching import locations

Model = torch.nn.Module | ExportedProgram | Callable[..., Any]

# Called before each attempt at a capture, so that a listener forgets what it heard of the last.
ON_ATTEMPT = contextvars.ContextVar[Callable[[], None] | None]("on_attempt", default=None)

_NOTES = 5
# The frame of the function that torch makes from text, to give the model a flat signature.
_TORCHS_WRAPPER = ("<string>", 1, "<lambda>")
# What torch says to its own developers.
_CHATTER = r"Caused by: \(|For (more|extended|C\+\+) |If you suspect|consider using"
_ADVERTISEMENT = "The error above occurred when calling torch.export.export."


def as_module(model: Callable[..., Any]) -> torch.nn.Module:
    """Wrap a plain function, keeping the parameter names that `dynamic_shapes` refers to."""
    if isinstance(model, torch.nn.Module):
        return model

    class Function(torch.nn.Module):
        def forward(self, *args: Any, **kwargs: Any) -> Any:
            return model(*args, **kwargs)

    # A function written in C has no signature to keep.
    with contextlib.suppress(ValueError):
        signature = inspect.signature(model)
        owner = inspect.Parameter("_module", inspect.Parameter.POSITIONAL_ONLY)
        parameters = [owner, *signature.parameters.values()]
        Function.forward.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    Function.forward.function = model  # type: ignore[attr-defined]
    return Function().eval()


def capture(module: torch.nn.Module, args: Any, kwargs: Any, shapes: Any) -> ExportedProgram:
    """Capture a module by running it. Raises a DispatchError whose cause is torch's exception."""

    def run(attempt: Callable[[Any], Any]) -> Any:
        in_python = internals.capture_strategies[0]
        result = attempt(in_python)
        program = result.exported_program
        if program is None or substitution.are_needed(program, shapes is not None):
            # Substitutes see every call, which a model that needs none should not pay for.
            with substitution.applied(module), _gradients_after(result.exception):
                result = attempt(in_python)
        return result

    with size_types.as_in_eager(module) if shapes else contextlib.nullcontext():
        return _capture(module, args, kwargs, shapes, run)


def capture_once(module: torch.nn.Module, args: Any, kwargs: Any, shapes: Any) -> ExportedProgram:
    """Capture a module with substitutes and without gradients, in one attempt."""

    def run(attempt: Callable[[Any], Any]) -> Any:
        with substitution.applied(module), torch.no_grad():
            return attempt(internals.capture_strategies[0])

    return _capture(module, args, kwargs, shapes, run)


def capture_strictly(
    module: torch.nn.Module, args: Any, kwargs: Any, shapes: Any
) -> ExportedProgram:
    """Capture a module from its bytecode, which is slow but understands NumPy."""
    strict = internals.capture_strategies[1]
    return _capture(module, args, kwargs, shapes, lambda attempt: attempt(strict))


def _capture(
    module: torch.nn.Module, args: Any, kwargs: Any, shapes: Any, run: Any
) -> ExportedProgram:
    def attempt(strategy: Any) -> Any:
        if on_attempt := ON_ATTEMPT.get():
            on_attempt()
        given = pytree.tree_map_only(torch.Tensor, _unshared, (args, kwargs))
        with recurrent_shapes.from_formulas(), contextlib.redirect_stderr(io.StringIO()) as printed:
            result = internals.while_exporting(strategy(verbose=False))(module, *given, shapes)
        # torch prints the graph so far when it fails, and the diagnostic says more.
        if result.exported_program is not None:
            print(printed.getvalue(), end="", file=sys.stderr)
        return result

    with (
        _watched(module) as fixed_sizes,
        assignments.followed(module) as assigned,
        encoders.zeroing_padding(module),
        hooks.bytes_as_masks(),
    ):
        result = run(attempt)
    if result.exported_program is not None and not sparse.occurs_in(result.exported_program):
        program = flex_attention.spelled_out(result.exported_program)
        program.graph_module.meta[assignments.KEY] = assigned
        return program
    error = result.exception or NotImplementedError("ONNX has no operators for a sparse tensor")
    headline = "torch.export cannot capture the model"
    fixing = fixed_sizes.frames(error)
    raise failure(
        rules.CAPTURE_FAILED, headline, error, written_function(module), fixing
    ) from error


def _gradients_after(error: Exception | None) -> Any:
    """Some calls, such as flex attention on the CPU, take only tensors that need no gradient."""
    return torch.no_grad() if re.search("requires.grad", str(error)) else contextlib.nullcontext()


def written_function(module: torch.nn.Module) -> Any:
    """Return the function that the user wrote, which `as_module` may have wrapped."""
    return getattr(module.forward, "function", module.forward)


def _unshared(tensor: torch.Tensor) -> torch.Tensor:
    """torch takes a tensor that is passed twice, or that the model holds too, for one input."""
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


def failure(
    rule: Rule,
    headline: str,
    error: BaseException,
    function: Any = None,
    causes: Sequence[traceback.FrameSummary] = (),
) -> DispatchError:
    """Report an exception of torch's, at the user's innermost line in its traceback or `causes`."""
    frames = [*traceback.extract_tb(error.__traceback__), *causes]
    text = f"{type(error).__name__}: {error}".partition(_ADVERTISEMENT)[0]
    lines = [line for line in text.splitlines() if line.strip() and not re.match(_CHATTER, line)]
    notes = [piece for line in lines for piece in textwrap.wrap(line, 200)][:_NOTES]
    notes += failures.installed_line(frames)
    location = failures.location_of(frames, function)
    way = failures.way_out(error) if rule is rules.CAPTURE_FAILED else ""
    if rule is rules.DECOMPOSITION_FAILED:
        way = failures.way_out_of_write(error)
    return DispatchError([Diagnostic(rule, headline, None, (), location, tuple(notes), way)])


@contextlib.contextmanager
def _watched(module: torch.nn.Module) -> Iterator[failures.FixedSizes]:
    """Hook into the module's call while torch runs it as Python."""
    fixed_sizes = failures.FixedSizes()

    def flatten_caches(module: Any, args: Any, result: Any) -> Any:
        return caches.with_tensor_results(result)

    def adjust_tracer(*_: Any) -> None:
        # torch records only frames called `forward`, which would blame a helper's caller.
        if (mode := get_proxy_mode()) is not None:
            hooks.set_frame_filter(mode.tracer, _frames_of_model)
            environment = internals.detect_fake_mode().shape_env
            stack.enter_context(hooks.listening_to_replacements(environment, fixed_sizes.note))

    def is_informative(record: logging.LogRecord) -> bool:
        return not str(record.msg).startswith("Unable to find user code")

    with contextlib.ExitStack() as stack:
        logger = logging.getLogger("torch.fx.experimental.symbolic_shapes")
        logger.addFilter(is_informative)
        stack.callback(logger.removeFilter, is_informative)
        if not isinstance(module, torch.jit.ScriptModule):
            stack.enter_context(module.register_forward_pre_hook(adjust_tracer))
            stack.enter_context(module.register_forward_hook(flatten_caches))
        yield fixed_sizes


def _frames_of_model(stack: traceback.StackSummary) -> traceback.StackSummary:
    ours = [position for position, frame in enumerate(stack) if frame.name == "_capture"]
    start = next((position for position in ours if stack[position].filename == __file__), 0)
    return traceback.StackSummary.from_list(
        [
            frame
            for frame in stack[start:]
            if (locations.is_users_file(frame.filename) and frame[:3] != _TORCHS_WRAPPER)
            or (frame.name == "forward" and frame.filename != __file__)
        ]
    )
