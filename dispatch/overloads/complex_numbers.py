"""Complex operators, from the real ones: two adapters, and a few formulas."""

from typing import Any

import torch

from dispatch import dtypes
from dispatch.overloads.indexing import is_whole_storage
from dispatch.overloads.registering import adapts, composes
from dispatch.overloads.vocabulary import Tensor, aten
from dispatch.torch_internals import pytree, schema_of_operator

_ELEMENT_NAMES = frozenset({"self", "other", "src", "value", "values", "fill_value", "s"})


def _part(value: Any, index: int, is_element: bool = True) -> Any:
    if isinstance(value, list):
        return [_part(item, index, False) for item in value]
    if isinstance(value, torch.dtype):
        return dtypes.REAL_PART.get(value, value)
    if isinstance(value, Tensor) and value.is_complex():
        return torch.view_as_real(value)[..., index].contiguous()
    if not is_element or value is None:
        return value
    if isinstance(value, Tensor):
        return torch.zeros_like(value) if index else value
    return (value.real, value.imag)[index] if isinstance(value, complex) else (value, 0)[index]


@adapts("as_strided", complex=True, when=is_whole_storage)
@adapts(
    """alias broadcast_to chunk constant_pad_nd contiguous copy cumsum detach diagonal
    diagonal_copy empty.memory_format empty_like expand expand_as fill.Scalar fill.Tensor
    flatten.using_ints full full_like gather index.Tensor _unsafe_index.Tensor index_put
    index_select lift_fresh_copy masked_fill.Scalar masked_fill.Tensor narrow
    new_empty new_full new_zeros pad reflection_pad1d reflection_pad2d reflection_pad3d repeat
    repeat_interleave.self_int replication_pad1d replication_pad2d replication_pad3d reshape
    resolve_conj resolve_neg scalar_tensor scatter.src scatter_add select.int select_scatter
    slice_scatter split.Tensor split_with_sizes squeeze squeeze.dim take tile tril triu unbind.int
    unflatten.int unfold unsqueeze view_as view_copy where.self where.ScalarOther where.ScalarSelf
    zeros zeros_like _neg_view prims::broadcast_in_dim prims::squeeze prims::view_of
    prims::reshape prims::transpose""",
    complex=True,
    fallback=True,
)
def part_by_part(overload: Any, *args: Any, **kwargs: Any) -> Any:
    """An operator that only moves or adds elements treats the two parts alike."""
    names = [argument.name for argument in schema_of_operator(overload).arguments]
    real, imaginary = (
        overload(
            *(
                _part(item, index, name in _ELEMENT_NAMES)
                for name, item in zip(names, args, strict=False)
            ),
            **{name: _part(item, index, False) for name, item in kwargs.items()},
        )
        for index in (0, 1)
    )
    if kwargs.get("dtype") and not kwargs["dtype"].is_complex:
        return real
    return pytree.tree_map(_joined, real, imaginary)


def _joined(real: Tensor, imaginary: Tensor) -> Tensor:
    return torch.view_as_complex(torch.stack([real, imaginary], -1))


@adapts("ones ones_like new_ones", complex=True)
def ones(overload: Any, *args: Any, dtype: torch.dtype, **_: Any) -> Any:
    return overload(*_part(list(args), 0), dtype=dtype.to_real()).to(dtype)


@adapts("mm bmm mv dot", complex=True)
def bilinear(overload: Any, first: Tensor, second: Tensor) -> Tensor:
    a, b, c, d = (_part(item, index) for item in (first, second) for index in (0, 1))
    return _joined(overload(a, c) - overload(b, d), overload(a, d) + overload(b, c))


@composes("einsum", complex=True, when=lambda tensors: len(tensors) == 2)
def einsum(equation: str, tensors: list[Tensor], *, path: Any = None) -> Tensor:
    return bilinear(lambda *pair: torch.einsum(equation, pair), *tensors)


@composes("_to_copy prims::convert_element_type", complex=True)
def convert(self: Tensor, dtype: torch.dtype, **_: Any) -> Any:
    if dtype is torch.bool:
        return (_part(self, 0) != 0) | (_part(self, 1) != 0)
    real = _part(self, 0).to(_part(dtype, 0))
    return _joined(real, _part(self, 1).to(real.dtype)) if dtype.is_complex else real


@composes("_conj_physical prims::conj prims::conj_physical", complex=True)
def conjugate(self: Tensor) -> Tensor:
    return _joined(self.real, -self.imag)


@adapts("isnan isinf", complex=True)
def in_either_part(overload: Any, self: Tensor) -> Any:
    return overload(self.real) | overload(self.imag)


@composes("eq.Tensor eq.Scalar", complex=True)
def equal(self: Tensor, other: Any) -> Any:
    return (self.real == _part(other, 0)) & (self.imag == _part(other, 1))


@composes("ne.Tensor ne.Scalar", complex=True)
def not_equal(self: Tensor, other: Any) -> Any:
    return ~equal(self, other)


@composes("angle", complex=True)
def angle_of_complex(self: Tensor) -> Tensor:
    return torch.atan2(self.imag, self.real)


@composes("exp", complex=True)
def exp(self: Tensor) -> Tensor:
    return torch.polar(self.real.exp(), self.imag)


@composes("log", complex=True)
def log(self: Tensor) -> Tensor:
    return _joined(self.abs().log(), self.angle())


@composes(
    "pow.Tensor_Scalar", complex=True, when=lambda exponent: not isinstance(exponent, complex)
)
@composes("sqrt", complex=True)
def power_of_complex(self: Tensor, exponent: float = 0.5) -> Tensor:
    return torch.polar(self.abs() ** exponent, self.angle() * exponent)


@composes("abs", complex=True)
def magnitude(self: Tensor) -> Tensor:
    return torch.hypot(self.real, self.imag)


@composes("mul.Scalar", complex=True)
def scale(self: Tensor, other: complex) -> Any:
    return aten.mul.Tensor(self, other)


@composes("div.Tensor div.Scalar true_divide.Tensor true_divide.Scalar", complex=True)
def complex_quotient(self: Any, other: Any) -> Tensor:
    """Scale the divisor first: its squared length overflows or vanishes long before it does."""
    a, b = _part(self, 0), _part(self, 1)
    if not (other.is_complex() if isinstance(other, Tensor) else isinstance(other, complex)):
        return _joined(a / other, b / other)
    other = torch.as_tensor(other, dtype=torch.result_type(self, other))
    c, d = _part(other, 0), _part(other, 1)
    largest = torch.maximum(c.abs(), d.abs())
    c, d = (torch.where(item.abs() == largest, item.sign(), item / largest) for item in (c, d))
    c = c.masked_fill(largest == 0, 1)
    square = c * c + d * d
    return _joined((a * c + b * d) / square / largest, (b * c - a * d) / square / largest)


@composes("reciprocal", complex=True)
def complex_reciprocal(self: Tensor) -> Tensor:
    return complex_quotient(1, self)
