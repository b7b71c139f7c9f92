"""Follows what `forward` assigns to its modules. torch undoes that, and may say nothing."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import torch

from dispatch._torch import decomposition, internals
from dispatch._torch.internals import pytree, statically_known_true, sym_eq
from dispatch.capture import dataflow
from dispatch.capture.attributes import Attributes, random_state, set_random_state

# The key in a program's `meta` for its `Assigned`.
KEY = "dispatch.assigned"


@dataclasses.dataclass
class Assigned:
    """What `forward` changed, and the program does not.

    Attributes:
        names: The attributes.
        from_values: Those whose new value is computed from the values of the model's inputs.
        numbers: The old value of each that held a plain number.
        draws: Whether it drew random numbers from Python or NumPy.
    """

    names: set[str] = dataclasses.field(default_factory=set)
    from_values: set[str] = dataclasses.field(default_factory=set)
    numbers: dict[str, Any] = dataclasses.field(default_factory=dict)
    draws: bool = False


@contextlib.contextmanager
def followed(module: torch.nn.Module) -> Iterator[Assigned]:
    """Turn each assignment to a buffer into a write, and collect the names of all others."""
    lost = Assigned()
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
        lost.names |= {*replaced} - {*written}
        if torch.compiler.is_dynamo_compiling():
            lost.from_values |= lost.names
        else:
            own = set(map(internals.node_of, [*module.parameters(), *before.values()]))
            changed = attributes.changed()
            tables = {_owner(name) for name, (_, new) in changed.items() if torch.is_tensor(new)}
            for name, (old, new) in changed.items():
                if name in written:
                    continue
                lost.names.add(name)
                if isinstance(old, int | float):
                    lost.numbers[name] = old
                # The length of a cached table looks like data once a branch has chosen it.
                is_length = type(old) is int and _owner(name) in tables
                if _reads_an_input(new, own) and not is_length:
                    lost.from_values.add(name)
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
        seeds = random_state()
        stack.callback(set_random_state, seeds)
        yield lost
        lost.draws = random_state() != seeds


def _owner(name: str) -> str:
    return name.rpartition(".")[0]


def _reads_an_input(value: Any, own: set[Any]) -> bool:
    if not torch.is_tensor(value):
        return isinstance(value, decomposition.SYMBOLS) and internals.depends_on_data(value)
    node = internals.node_of(value)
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
