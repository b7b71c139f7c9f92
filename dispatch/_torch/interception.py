"""Takes the place of torch.export's own tracer while the model runs."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any

import torch
from torch.fx.experimental import proxy_tensor

from dispatch._torch import internals, patching

# What runs a module's hooks and its `forward`.
CALL_MODULE: Any = torch.nn.Module._call_impl


def calling_modules(call: Callable[..., Any]) -> Any:
    """Hand this thread's calls of modules to a function, which takes the module first."""
    thread = threading.current_thread()

    def call_module(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        is_ours = threading.current_thread() is thread
        return (call if is_ours else CALL_MODULE)(module, *args, **kwargs)

    return patching.attribute(torch.nn.Module, "_call_impl", call_module)


class Tracing:
    """The tracing that torch.export has under way."""

    def __init__(self) -> None:
        self._mode = internals.get_proxy_mode()
        self._tracer = self._mode.tracer
        self.fake_mode = internals.detect_fake_mode()
        self.environment = self.fake_mode.shape_env

    def inputs(self) -> list[Any]:
        """Return the fake value of each placeholder, in their order."""
        tensors = {slot.proxy.node: item for item, slot in self._tracer.tensor_tracker.items()}
        nodes = self._tracer.graph.find_nodes(op="placeholder")
        return [tensors.get(node, node.meta.get("val")) for node in nodes]

    @property
    def modules(self) -> Any:
        """The modules that are being called, as a node's `nn_module_stack`."""
        return self._tracer.module_stack

    @contextlib.contextmanager
    def taken_over(
        self, operate: Callable[..., Any], compute: Callable[[Any, Any, Any], None]
    ) -> Iterator[None]:
        """Record nothing in torch's graph.

        Args:
            operate: Takes an operator, its args and its kwargs, and returns the fake result.
            compute: Is told of each function of symbolic numbers, its arguments and its result.
        """

        def on_tensors(_: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            with internals.without_torch_function():
                return operate(func, args, kwargs or {})

        def on_numbers(_: Any, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
            result = func(*args, **kwargs)
            compute(func, args, result)
            return result

        mode, hooks = self._mode, torch.nn.modules.module._global_buffer_registration_hooks
        with (
            patching.attribute(mode, "__torch_dispatch__", MethodType(on_tensors, mode)),
            patching.attribute(mode, "__sym_dispatch__", MethodType(on_numbers, mode)),
            # It would wrap a module anew on each access, so that no two were the same object.
            patching.attribute(self._tracer, "enable_attr_proxy", False),
            patching.items(hooks, {}),
        ):
            # torch's hook looks for an assigned buffer in its own graph.
            hooks.clear()
            yield

    def inside_operator(self) -> Any:
        """While an operator is handled, those that it calls are not heard, unless in this block."""
        return self._mode

    def forget_sizes(self) -> None:
        """A fake tensor remembers the symbol for its count of non-zeros, even from another arm."""
        self.fake_mode.epoch += 1

    def fake(self, shape: Any, dtype: torch.dtype, device: Any, strides: Any = None) -> Any:
        """Return a new fake tensor, with no record of that."""
        with unheard(), self.fake_mode:
            if strides is None:
                return torch.empty(shape, dtype=dtype, device=device)
            return torch.empty_strided(shape, strides, dtype=dtype, device=device)


@contextlib.contextmanager
def unheard() -> Iterator[None]:
    """Call operators on fake tensors, with no record."""
    with proxy_tensor.disable_proxy_modes_tracing(), internals.without_torch_function():
        yield


def higher_order(function: Callable[..., Any]) -> Any:
    """Make a function that takes graphs into an operator, as which FX graphs can call it."""

    class Operator(internals.HigherOrderOperator):  # type: ignore[misc]
        def __call__(self, /, *args: Any) -> Any:
            return function(*args)

    return Operator(f"dispatch_{function.__name__}")


def storage_of(tensor: torch.Tensor) -> int:
    """Return a number that is the same for tensors that share their memory."""
    return int(tensor.untyped_storage()._cdata)


def is_transformed(tensor: torch.Tensor) -> bool:
    """Say whether a tensor is one of those that `vmap` and its like pass to a function."""
    return torch._C._functorch.is_functorch_wrapped_tensor(tensor)
