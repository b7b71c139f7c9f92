"""From a module or function to an ExportedProgram, by torch's own strategies."""

import contextlib
import inspect
import textwrap
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.export import ExportedProgram

from dispatch import torch_internals
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, Location
from dispatch.diagnostics.report import DispatchError
from dispatch.diagnostics.rules import Rule
from dispatch.matching import locations
from dispatch.torch_internals import get_proxy_mode, pytree

Model = torch.nn.Module | ExportedProgram | Callable[..., Any]

_NOTES = 5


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
    return Function().eval()


def capture(module: torch.nn.Module, args: Any, kwargs: Any, shapes: Any) -> ExportedProgram:
    """Capture a module. Raises a DispatchError that has torch's exception as its cause."""
    args, kwargs = _unshared((args, kwargs))
    failures: list[Exception] = []
    for strategy in torch_internals.capture_strategies:
        # TorchDynamo, which the later strategy uses, records every frame by itself.
        is_watched = not failures and not isinstance(module, torch.jit.ScriptModule)
        with _keeping_all_frames(module) if is_watched else contextlib.nullcontext():
            run = torch_internals.while_exporting(strategy(verbose=False))
            result = run(module, args, kwargs, shapes)
        if result.exported_program is not None:
            return result.exported_program  # type: ignore[no-any-return]
        failures.append(result.exception)
    headline = "torch.export cannot capture the model"
    raise failure(rules.CAPTURE_FAILED, headline, failures[0]) from failures[0]


def _unshared(arguments: Any) -> Any:
    """torch takes one tensor that is passed twice for one input, and ignores the other."""
    seen: set[int] = set()

    def unshare(tensor: torch.Tensor) -> torch.Tensor:
        is_repeat = id(tensor) in seen
        seen.add(id(tensor))
        return tensor.detach().clone() if is_repeat else tensor

    return pytree.tree_map_only(torch.Tensor, unshare, arguments)


def failure(rule: Rule, headline: str, error: BaseException) -> DispatchError:
    """Report an exception of torch's, at the innermost line of the user's in its traceback."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if locations.is_users_file(frame[0])
    ]
    location = (
        locations.locate(frames[-1].filename, frames[-1].lineno or 0) if frames else Location()
    )
    lines = filter(str.strip, f"{type(error).__name__}: {error}".splitlines())
    notes = [piece for line in lines for piece in textwrap.wrap(line, 200)][:_NOTES]
    return DispatchError([Diagnostic(rule, headline, location=location, notes=tuple(notes))])


@contextlib.contextmanager
def _keeping_all_frames(module: torch.nn.Module) -> Iterator[None]:
    """torch records only frames called `forward`, which would blame a helper's caller."""

    def adjust_tracer(*_: Any) -> None:
        if (mode := get_proxy_mode()) is not None:
            mode.tracer._filter_traceback_frames = _frames_of_model  # type: ignore[method-assign, assignment]

    with module.register_forward_pre_hook(adjust_tracer):
        yield


def _frames_of_model(stack: traceback.StackSummary) -> traceback.StackSummary:
    ours = [position for position, frame in enumerate(stack) if frame.name == "capture"]
    start = next((position for position in ours if stack[position].filename == __file__), 0)
    return traceback.StackSummary.from_list(
        [
            frame
            for frame in stack[start:]
            if locations.is_users_file(frame.filename)
            or (frame.name == "forward" and frame.filename != __file__)
        ]
    )
