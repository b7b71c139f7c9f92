"""Follows what `forward` assigns to its modules. torch undoes that, and may say nothing."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from dispatch._torch import internals
from dispatch._torch.internals import pytree, statically_known_true, sym_eq
from dispatch.capture import dataflow
from dispatch.capture.attributes import Attributes

# The key in a program's `meta` for the attributes whose change it does not hold. Each name has
# whether the new value is a tensor that is computed from the values of the model's inputs.
KEY = "dispatch.assigned"


@contextlib.contextmanager
def followed(module: torch.nn.Module) -> Iterator[dict[str, bool]]:
    """Turn each assignment to a buffer into a write, and collect the names of all others."""
    lost: dict[str, bool] = {}
    before: dict[str, torch.Tensor] = {}

    attributes = Attributes()

    def remember(*_: Any) -> None:
        if not torch.compiler.is_dynamo_compiling():
            attributes.remember(module)
        before.update(_tensors(module))

    def settle(_module: Any, _args: Any, result: Any) -> Any:
        after, buffers = _tensors(module), dict(module.named_buffers(remove_duplicate=False))
        replaced = [name for name in before if after.get(name) is not before[name]]
        written = [
            name for name in replaced if name in buffers and _fits(after[name], before[name])
        ]
        lost.update(dict.fromkeys({*replaced} - {*written}, True))
        if not torch.compiler.is_dynamo_compiling():
            own = set(map(internals.node_of, [*module.parameters(), *before.values()]))
            for name in attributes.changed() - {*written}:
                new = after.get(name)
                lost[name] = new is not None and _reads_an_input(internals.node_of(new), own)
        if not written:
            return _restored(attributes, result)
        # A result, or another buffer's new value, may be the very tensor that is written to.
        result = pytree.tree_map_only(torch.Tensor, torch.clone, result)
        for name, value in [(name, after[name].clone()) for name in written]:
            before[name].copy_(value)
            path, _, attribute = name.rpartition(".")
            setattr(module.get_submodule(path), attribute, before[name])
        return _restored(attributes, result)

    with contextlib.ExitStack() as stack:
        if not isinstance(module, torch.jit.ScriptModule):
            stack.enter_context(Attributes().restoring(module))
            stack.enter_context(module.register_forward_pre_hook(remember))
            stack.enter_context(module.register_forward_hook(settle))
        yield lost


def _reads_an_input(node: Any, own: set[Any]) -> bool:
    sources = dataflow.sources([node] if node else [], dataflow.values_read)
    return any(item.op == "placeholder" and item not in own for item in sources)


def _restored(attributes: Attributes, result: Any) -> Any:
    """Undo the assignments now: torch would mistake a new buffer for a write to an input."""
    if not torch.compiler.is_dynamo_compiling():
        attributes.restore()
    return result


def _tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Return the buffers and the plain tensor attributes."""
    plain = {
        f"{path}.{name}".removeprefix("."): value
        for path, inner in module.named_modules()
        for name, value in vars(inner).items()
        if isinstance(value, torch.Tensor)
    }
    return plain | dict(module.named_buffers(remove_duplicate=False))


def _fits(new: torch.Tensor, old: torch.Tensor) -> bool:
    is_alike = new.dtype is old.dtype and new.ndim == old.ndim
    return is_alike and bool(statically_known_true(sym_eq(new.shape, old.shape)))
