"""Sparse matrices during capture. ONNX computes on none, so each travels as its list of entries."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram

from dispatch._torch import internals, patching


@dataclasses.dataclass(frozen=True, eq=False)
class Entries:
    """Stands for a sparse matrix, in products with dense ones. Repeated entries add up."""

    rows: Tensor
    columns: Tensor
    numbers: Tensor
    shape: tuple[Any, Any]

    is_sparse = True
    ndim = 2

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in PRODUCTS:
            raise NotImplementedError(f"{func.__name__} of a sparse tensor cannot be exported")
        return PRODUCTS[func](*args, **kwargs or {})

    def __getattr__(self, name: str) -> Any:
        if name in ("dtype", "device"):
            return getattr(self.numbers, name)
        raise AttributeError(f"`{name}` of a sparse tensor cannot be exported")

    def __matmul__(self, dense: Tensor) -> Tensor:
        if not isinstance(dense, Tensor) or dense.ndim > 2:
            raise NotImplementedError("a sparse matrix can multiply a dense matrix or vector only")
        numbers = self.numbers if dense.ndim == 1 else self.numbers.unsqueeze(1)
        terms = numbers * dense.index_select(0, self.columns)
        return terms.new_zeros(self.shape[0], *dense.shape[1:]).index_add(0, self.rows, terms)

    def __rmatmul__(self, dense: Tensor) -> Tensor:
        rows = dense.reshape(-1, dense.shape[-1])
        return (self.t() @ rows.t()).t().reshape(*dense.shape[:-1], self.shape[1])

    mm = mv = matmul = __matmul__

    def size(self, dim: int | None = None) -> Any:
        """As `Tensor.size`."""
        return self.shape if dim is None else self.shape[dim]

    def t(self) -> "Entries":
        """As `Tensor.t`."""
        return Entries(self.columns, self.rows, self.numbers, self.shape[::-1])

    T = mT = property(t)

    def transpose(self, first: int, second: int) -> "Entries":
        """As `Tensor.transpose`."""
        return self if first % 2 == second % 2 else self.t()

    def to(self, *args: Any, **kwargs: Any) -> "Entries":
        """As `Tensor.to`."""
        return dataclasses.replace(self, numbers=self.numbers.to(*args, **kwargs))

    def coalesce(self) -> "Entries":
        """The layout and the order of the entries make no difference to a product."""
        return self

    to_sparse = to_sparse_coo = to_sparse_csr = to_sparse_csc = coalesce

    def to_dense(self) -> Tensor:
        """As `Tensor.to_dense`."""
        dense = self.numbers.new_zeros(self.shape)
        return dense.index_put((self.rows, self.columns), self.numbers, accumulate=True)


def _listed(rows: Tensor, columns: Tensor, values: Any, size: Any, dtype: Any) -> Entries:
    numbers = torch.as_tensor(values, dtype=dtype)
    if len(size) != 2 or numbers.ndim != 1:
        raise NotImplementedError("a sparse tensor must be a matrix of numbers")
    return Entries(rows.long(), columns.long(), numbers, (size[0], size[1]))


def _extent(indices: Tensor) -> Any:
    """Without a given size, a matrix is just large enough for its entries."""
    extent = indices.max().item() + 1
    internals.assume(extent >= 1)
    return extent


def _from_coordinates(
    indices: Any, values: Any, size: Sequence[Any] | None = None, *, dtype: Any = None, **_: Any
) -> Entries:
    indices = torch.as_tensor(indices)
    size = size or [_extent(row) for row in indices]
    return _listed(indices[0], indices[-1], values, size, dtype)


def _from_compressed_rows(
    crow_indices: Any,
    col_indices: Any,
    values: Any,
    size: Sequence[Any] | None = None,
    *,
    dtype: Any = None,
    **_: Any,
) -> Entries:
    ends, columns = torch.as_tensor(crow_indices)[1:].long(), torch.as_tensor(col_indices)
    size = size or (ends.shape[0], _extent(columns))
    # An entry's row is the number of rows that end at or before it.
    endings = ends.new_zeros(columns.shape[0] + 1).index_add(0, ends, torch.ones_like(ends))
    return _listed(endings.cumsum(0)[:-1], columns, values, size, dtype)


def _from_dense(dense: Tensor, *options: Any, **keywords: Any) -> Entries:
    if dense.ndim != 2 or options or keywords:
        raise NotImplementedError("a sparse tensor must be a plain matrix of numbers")
    indices = dense.nonzero(as_tuple=True)
    return _listed(indices[0], indices[-1], dense[indices], dense.shape, None)


def _product(left: Any, right: Any) -> Any:
    return right.__rmatmul__(left) if isinstance(left, Tensor) else left @ right


def _added_product(start: Tensor, left: Any, right: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
    product = _product(left, right) * alpha
    return product if beta == 0 else product + start * beta


def _linear(input: Any, weight: Any, bias: Tensor | None = None) -> Any:
    product = _product(input, weight.t())
    return product if bias is None else product + bias


CONSTRUCTORS: dict[Any, Callable[..., Entries]] = {
    torch.sparse_coo_tensor: _from_coordinates,
    torch.sparse_csr_tensor: _from_compressed_rows,
    **dict.fromkeys([Tensor.to_sparse, Tensor.to_sparse_csr, Tensor.to_sparse_csc], _from_dense),
}
PRODUCTS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys([torch.mm, torch.mv, torch.matmul, torch.spmm, torch.sparse.mm], _product),
    **dict.fromkeys([Tensor.mm, Tensor.mv, Tensor.matmul, Tensor.__matmul__], _product),
    **dict.fromkeys([torch.addmm, torch.sparse.addmm, Tensor.addmm], _added_product),
    **dict.fromkeys([torch.nn.functional.linear], _linear),
}


def method_for(function: Any) -> Callable[..., Any] | None:
    """Return what stands for one of torch's functions, where an argument is `Entries`."""
    method = vars(Entries).get(getattr(function, "__name__", ""))
    return PRODUCTS.get(function) or (method if callable(method) else None)


def is_sparse(value: Any) -> bool:
    """Say whether something is a tensor in any sparse layout."""
    return isinstance(value, Tensor) and value.layout is not torch.strided


def occurs_in(program: ExportedProgram) -> bool:
    """Say whether torch captured a sparse tensor as it is."""
    return any(is_sparse(node.meta.get("val")) for node in program.graph.nodes)


def as_entries(value: Any) -> Any:
    """Return a sparse tensor whose contents are known as its entries, and all else as it is."""
    if not is_sparse(value):
        return value
    if isinstance(value, internals.FakeTensor):
        raise NotImplementedError("a sparse tensor cannot be an input of an ONNX model")
    with internals.real_tensors():
        listed = value.detach().to_sparse_coo().coalesce()
        rows, columns = listed.indices()[0].clone(), listed.indices()[-1].clone()
        return _listed(rows, columns, listed.values().clone(), listed.shape, None)


@contextlib.contextmanager
def weights_as_entries(module: torch.nn.Module) -> Iterator[None]:
    """While this is active, each sparse parameter, buffer and attribute is its entries."""
    with contextlib.ExitStack() as stack:
        for owner in module.modules():
            for table in (vars(owner), *internals.tensor_tables(owner)):
                for name in [name for name, value in table.items() if is_sparse(value)]:
                    stack.enter_context(patching.items(table, {}))
                    entries = as_entries(table.pop(name))
                    stack.enter_context(patching.items(vars(owner), {name: entries}))
        yield
