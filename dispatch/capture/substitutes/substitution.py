"""Stand-ins for calls that torch.export cannot capture, written in operators that it can."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.export import ExportedProgram

from dispatch._torch import internals, patching
from dispatch.capture.substitutes import (
    attention_masks,
    composites,
    matrix_norms,
    resampling,
    size_readers,
    sparse,
)
from dispatch.overloads.randomness.uniform import end_of_integers

_SCALE_FOR_EACH_TOKEN = "quantized_decomposed.choose_qparams_per_token"
_WITH_WRONG_FAKE_RESULTS = {_SCALE_FOR_EACH_TOKEN, "aten._pack_padded_sequence", "aten.set_data"}
_DATA: Any = Tensor.data


def are_needed(program: ExportedProgram, is_dynamic: bool) -> bool:
    """Say whether torch captured something that it should not have taken as it is."""
    calls = (str(node.target).removesuffix(".default") for node in program.graph.nodes)
    is_mistyped = not _WITH_WRONG_FAKE_RESULTS.isdisjoint(calls)
    tests = [sparse.occurs_in, composites.has_wrong_shapes]
    tests += (
        [matrix_norms.occur_in, size_readers.occur_in, attention_masks.occur_in]
        if is_dynamic
        else []
    )
    return is_mistyped or any(test(program) for test in tests)


@contextlib.contextmanager
def applied(module: torch.nn.Module) -> Iterator[None]:
    """While this is active, the module's calls are made through their substitutes."""
    with contextlib.ExitStack() as stack:
        for layer in module.modules():
            if isinstance(layer, torch.nn.RNNBase):
                check = {"check_forward_args": functools.partial(_check_only_input, layer)}
                stack.enter_context(patching.items(vars(layer), check))
        stack.enter_context(sparse.weights_as_entries(module))
        stack.enter_context(_Substituting())
        yield


def _check_only_input(layer: torch.nn.RNNBase, x: Tensor, hidden: Any, batch_sizes: Any) -> None:
    """The check of the hidden state turns a packed sequence's batch size into a Python int."""
    if batch_sizes is None:
        type(layer).check_forward_args(layer, x, hidden, batch_sizes)
    else:
        layer.check_input(x, batch_sizes)


class _Substituting(torch.overrides.TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        # A packed sequence's `batch_sizes`, with its first element: the size of the padded batch.
        self._batches: list[tuple[Tensor, Any]] = []
        self._substitutes: dict[Any, Callable[..., Any]] = {
            F.one_hot: _one_hot,
            torch.as_tensor: _as_tensor,
            Tensor.random_: _random,
            _DATA.__get__: Tensor.detach,
            _DATA.__set__: _set_data,
            **matrix_norms.SUBSTITUTES,
            **size_readers.SUBSTITUTES,
            **attention_masks.SUBSTITUTES,
            **resampling.SUBSTITUTES,
            internals.grouped_mm: _grouped_mm,
            internals.pack_sequence: self._pack,
            internals.pad_sequence: self._pad,
            **sparse.CONSTRUCTORS,
            **composites.SUBSTITUTES,
        }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs or {})
        if func is Tensor.__getitem__ and type(args[1]) is int and args[1] == 0:
            if (batch := self._batch_of(args[0])) is not None:
                return batch
        if str(func).removesuffix(".default") == _SCALE_FOR_EACH_TOKEN:
            func = _scale_for_each_token
        if any(map(sparse.is_sparse, args)) and (method := sparse.method_for(func)):
            return method(*map(sparse.as_entries, args), **kwargs or {})
        return self._substitutes.get(func, func)(*args, **kwargs or {})

    def _batch_of(self, batch_sizes: Tensor) -> Any:
        return next((size for known, size in self._batches if known is batch_sizes), None)

    def _pack(self, padded: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
        """torch's own fake results claim that there are as many steps as elements."""
        padded = padded.transpose(0, 1) if batch_first else padded
        longest = lengths.max().item()
        internals.assume(longest >= 1)
        internals.assume(longest <= padded.shape[0])
        is_inside = torch.arange(padded.shape[0]).unsqueeze(1) < lengths
        batch_sizes = (torch.arange(longest).unsqueeze(1) < lengths).sum(1)
        self._batches.append((batch_sizes, padded.shape[1]))
        return padded[is_inside], batch_sizes

    def _pad(
        self, data: Tensor, batch_sizes: Tensor, batch_first: bool, padding: Any, length: Any
    ) -> tuple[Tensor, Tensor]:
        """torch's own reads `batch_sizes` in C++."""
        batch = self._batch_of(batch_sizes)
        members = torch.arange(batch_sizes[0].item() if batch is None else batch)
        sizes = F.pad(batch_sizes, (0, length - batch_sizes.shape[0])).unsqueeze(1)
        is_inside = members < sizes
        # Every position outside a sequence reads one more row, which holds the padding.
        rows = torch.where(is_inside, sizes.cumsum(0) - sizes + members, -1)
        padded = torch.cat([data, data.new_full((1, *data.shape[1:]), padding)])[rows]
        return padded.transpose(0, 1) if batch_first else padded, is_inside.sum(0)


def _set_data(self: Tensor, value: Tensor) -> None:
    """torch crashes on `set_data` when it makes a program functional."""
    if value.dtype is not self.dtype or value.shape != self.shape:
        raise NotImplementedError("`.data` is given a tensor of another shape or dtype")
    self.detach().copy_(value.detach())


def _as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Tensor:
    """Lengths are often passed through `tolist()`, which gives symbols during capture."""
    is_list = isinstance(data, list | tuple) and any(isinstance(n, torch.SymInt) for n in data)
    if is_list and all(isinstance(item, int | torch.SymInt) for item in data):
        data = torch.stack([torch.scalar_tensor(item, dtype=torch.int64) for item in data])
    return torch.as_tensor(data, dtype=dtype, device=device)


def _one_hot(input: Tensor, num_classes: Any = -1) -> Tensor:
    """Without `num_classes`, torch wants the largest index as a Python int."""
    if isinstance(num_classes, int) and num_classes == -1:
        num_classes = input.max().item() + 1
        internals.assume(num_classes >= 1)
    return (input.unsqueeze(-1) == torch.arange(num_classes, device=input.device)).long()


def _scale_for_each_token(input: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """torch's fake kernel claims other dtypes than eager returns."""
    largest = input.abs().amax(-1, keepdim=True)
    largest = largest.float() if largest.dtype is torch.float16 else largest
    return largest.clamp(min=1e-5) / torch.iinfo(dtype).max, torch.zeros_like(largest)


def _random(self: Tensor, *bounds: Any, **kwargs: Any) -> Tensor:
    """With two bounds the overload is `random_.from`, which is not valid in a graph's Python."""
    if "from" in kwargs:
        bounds = (kwargs.pop("from"), *bounds)
    if "to" in kwargs:
        bounds = (*bounds, kwargs.pop("to"))
    if len(bounds) < 2:
        return self.random_(*bounds, **kwargs)
    low, high = bounds
    # The bound must fit an int64, so the largest int64 itself is never drawn.
    high = min(end_of_integers(self.dtype), 2**63 - 1) if high is None else high
    return self.copy_(torch.randint_like(self, low, high, **kwargs))


def _grouped_mm(
    input: Tensor, mat2: Tensor, offs: Tensor | None = None, bias: Any = None, out_dtype: Any = None
) -> Any:
    """Eager takes float32 and float16 too, but torch's fake kernel only bfloat16."""
    if bias is not None or out_dtype not in (None, input.dtype):
        return internals.grouped_mm(input, mat2, offs, bias, out_dtype)
    return input @ mat2 if offs is None else _grouped_product(input, mat2, offs)


@torch.library.custom_op("dispatch::grouped_mm", mutates_args=())
def _grouped_product(input: Tensor, weight: Tensor, offs: Tensor) -> Tensor:
    product: Tensor = internals.grouped_mm(input, weight, offs)
    return product.contiguous()


@_grouped_product.register_fake
def _(input: Tensor, weight: Tensor, offs: Tensor) -> Tensor:
    groups = offs.shape if input.ndim == weight.ndim else ()
    return input.new_empty(*groups, input.shape[-2], weight.shape[-1])
