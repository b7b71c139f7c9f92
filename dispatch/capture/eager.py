"""Runs the user's model in eager PyTorch, and leaves no trace of that."""

import contextlib
import os
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from dispatch._torch.internals import pytree
from dispatch.capture import comparison
from dispatch.capture.attributes import Attributes, random_state, set_random_state
from dispatch.capture.source import Source
from dispatch.capture.substitutes import encoders
from dispatch.processes import child, time_limits


class Run(NamedTuple):
    """What one call of the model gave: its results, and its inputs and buffers afterwards."""

    results: list[torch.Tensor]
    leaves: list[Any]
    state: dict[str, torch.Tensor]


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Give each run the same random numbers, leave the caller's alone, and do not warn again."""
    with (
        torch.no_grad(),
        torch.random.fork_rng(devices=[]),
        warnings.catch_warnings(action="ignore"),
    ):
        torch.default_generator.manual_seed(0)
        seeds = random_state()
        try:
            yield
        finally:
            set_random_state(seeds)


def copied_leaves(source: Source, program: ExportedProgram) -> list[Any]:
    """Return the flat arguments, safe to be written to."""
    leaves = source.leaves(program)
    return [leaf.detach().clone() if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]


def run(
    source: Source,
    program: ExportedProgram,
    after: Sequence[Source] = (),
    count: int | None = None,
    unreadable: Collection[str] = (),
) -> Run:
    """Call the model on copies of its arguments and buffers.

    Args:
        after: Calls to make first. What they leave in attributes, other than buffers, stays.
        count: The value to give then to each counter that those calls advanced.
        unreadable: Attributes that raise if the last call reads them before it sets them.
    """
    module = source.model.module() if isinstance(source.model, ExportedProgram) else source.model

    def once() -> Run:
        attributes = Attributes()
        with undisturbed(), attributes.restoring(module):
            for earlier in after:
                with torch.random.fork_rng(devices=[]):
                    _call(module, earlier, program)
            attributes.make_unreadable(unreadable)
            if count is not None:
                attributes.set_counters(count)
            return _call(module, source, program)

    found = once()
    return found._replace(
        results=encoders.without_fast_paths_nan(module, found.results, lambda: once().results)
    )


def _call(module: torch.nn.Module, source: Source, program: ExportedProgram) -> Run:
    leaves = copied_leaves(source, program)
    given = source.with_leaves(program, leaves)
    held = dict(module.named_buffers(remove_duplicate=False)) | dict(module.named_parameters())
    signature = program.graph_signature
    changed = {*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()}
    state = {name: tensor.clone() for name, tensor in held.items() if name in changed}
    if state:
        result = torch.func.functional_call(module, state, given.args, given.kwargs)
    else:
        result = module(*given.args, **given.kwargs)
    # A result may be a tensor of the model's, which is about to be restored.
    return Run([item.clone() for item in comparison.flatten(result)], leaves, state)


def on_made_up_inputs(
    run: Callable[[], list[torch.Tensor]], source: Source, program: ExportedProgram, seconds: float
) -> list[torch.Tensor]:
    """Make a run that may never end. One that may crash is made in a fork, where there is one."""
    if not _may_crash(source, program) or not hasattr(os, "fork") or torch.cuda.is_initialized():
        with time_limits.limited_to(seconds):
            return run()

    def run_alone() -> list[torch.Tensor]:
        torch.set_num_threads(1)  # A fork has none of its parent's threads.
        return run()

    with contextlib.closing(child.Child(run_alone, prefers_fork=True)) as fork:
        results: list[torch.Tensor] = fork.call(seconds=seconds)
    return results


def _may_crash(source: Source, program: ExportedProgram) -> bool:
    """Some of torch's kernels divide by an empty size, and an extension may check no index."""
    namespaces = {getattr(node.target, "namespace", "aten") for node in program.graph.nodes}
    is_empty = any(torch.is_tensor(leaf) and not leaf.numel() for leaf in source.leaves(program))
    return is_empty or bool(namespaces - {"aten", "prims", "higher_order"})


def graph_inputs(source: Source, program: ExportedProgram) -> list[Any]:
    """Return a value for each placeholder of a functional program."""
    given, state = iter(copied_leaves(source, program)), program.state_dict | program.constants
    return [
        next(given) if spec.kind is InputKind.USER_INPUT else state.get(spec.target or "")
        for spec in program.graph_signature.input_specs
    ]


def is_on_meta_device(source: Source, program: ExportedProgram) -> bool:
    """Say whether some weight or argument has no values to run on."""
    tensors = pytree.tree_leaves((dict(program.state_dict), source.args, source.kwargs))
    return any(
        item.is_meta or hasattr(item, "fake_mode") for item in tensors if torch.is_tensor(item)
    )
