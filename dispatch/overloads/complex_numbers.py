"""Complex operators, from the real ones: part by part, or by a formula."""

from typing import Any

import torch

from dispatch import dtypes
from dispatch._torch.internals import pytree, schema_of_operator
from dispatch.matching.overload import Decomposition
from dispatch.overloads.registering import register
from dispatch.overloads.strides import is_whole_storage
from dispatch.overloads.types import (
    FloatTensor,
    RealTensor,
)
from dispatch.overloads.vocabulary import Tensor, aten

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


@register("aten::as_strided", complex=True, when=is_whole_storage)
@register(
    [
        "aten::alias",
        "aten::constant_pad_nd",
        "aten::copy",
        "aten::cumsum",
        "aten::detach",
        "aten::diagonal",
        "aten::diagonal_copy",
        "aten::empty.memory_format",
        "aten::empty_like",
        "aten::expand",
        "aten::fill.Scalar",
        "aten::fill.Tensor",
        "aten::full",
        "aten::full_like",
        "aten::gather",
        "aten::index.Tensor",
        "aten::_unsafe_index.Tensor",
        "aten::index_put",
        "aten::index_select",
        "aten::lift_fresh_copy",
        "aten::masked_fill.Scalar",
        "aten::masked_fill.Tensor",
        "aten::new_empty",
        "aten::new_full",
        "aten::new_zeros",
        "aten::pad",
        "aten::reflection_pad1d",
        "aten::reflection_pad2d",
        "aten::reflection_pad3d",
        "aten::repeat",
        "aten::repeat_interleave.self_int",
        "aten::replication_pad1d",
        "aten::replication_pad2d",
        "aten::replication_pad3d",
        "aten::scalar_tensor",
        "aten::scatter.src",
        "aten::scatter_add",
        "aten::select.int",
        "aten::select_scatter",
        "aten::slice_scatter",
        "aten::split.Tensor",
        "aten::split_with_sizes",
        "aten::squeeze",
        "aten::squeeze.dim",
        "aten::take",
        "aten::tile",
        "aten::tril",
        "aten::triu",
        "aten::unbind.int",
        "aten::unfold",
        "aten::unsqueeze",
        "aten::view_copy",
        "aten::where.self",
        "aten::where.ScalarOther",
        "aten::where.ScalarSelf",
        "aten::zeros",
        "aten::zeros_like",
        "aten::_neg_view",
        "prims::broadcast_in_dim",
        "prims::squeeze",
        "prims::view_of",
        "prims::reshape",
        "prims::transpose",
    ],
    complex=True,
    fallback=True,
)
@Decomposition
def part_by_part(*args: Any, aten_operator: Any, **kwargs: Any) -> Any:
    """torchlib has few complex functions. What only moves or adds treats the two parts alike."""
    names = [argument.name for argument in schema_of_operator(aten_operator).arguments]
    real, imaginary = (
        aten_operator(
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


@register(["aten::ones", "aten::ones_like", "aten::new_ones"], complex=True)
@Decomposition
def ones(*args: Any, aten_operator: Any, dtype: torch.dtype, **_: Any) -> Any:
    """torchlib makes no complex ones. Their imaginary part is 0, so the parts differ."""
    return aten_operator(*_part(list(args), 0), dtype=dtype.to_real()).to(dtype)


def _from_real_products(product: Any, first: Tensor, second: Tensor) -> Tensor:
    a, b, c, d = (_part(item, index) for item in (first, second) for index in (0, 1))
    return _joined(product(a, c) - product(b, d), product(a, d) + product(b, c))


@register(["aten::mm", "aten::bmm", "aten::mv", "aten::dot"], complex=True)
@Decomposition
def bilinear(first: FloatTensor, second: FloatTensor, *, aten_operator: Any) -> Tensor:
    """torchlib has no complex matrix products. Each is four real ones."""
    return _from_real_products(aten_operator, first, second)


@register("aten::einsum", complex=True, when=lambda tensors: len(tensors) == 2)
@Decomposition
def einsum(equation: str, tensors: list[FloatTensor], *, path: Any = None) -> Tensor:
    """Einsum takes no complex operands. With two of them it is four real products."""
    return _from_real_products(lambda *pair: torch.einsum(equation, pair), *tensors)


@register(["aten::_to_copy", "prims::convert_element_type"], complex=True)
@Decomposition
def convert(self: RealTensor, dtype: torch.dtype, **_: Any) -> Any:
    """torchlib's Cast neither adds nor drops the axis that holds the two parts."""
    if dtype is torch.bool:
        return (_part(self, 0) != 0) | (_part(self, 1) != 0)
    real = _part(self, 0).to(_part(dtype, 0))
    return _joined(real, _part(self, 1).to(real.dtype)) if dtype.is_complex else real


@register(["aten::_conj_physical", "prims::conj", "prims::conj_physical"], complex=True)
@Decomposition
def conjugate(self: FloatTensor) -> Tensor:
    """torchlib has only the lazy conjugate."""
    return _joined(self.real, -self.imag)


@register(["aten::isnan", "aten::isinf"], complex=True)
@Decomposition
def in_either_part(self: FloatTensor, *, aten_operator: Any) -> Any:
    """torchlib tests only real numbers."""
    return aten_operator(self.real) | aten_operator(self.imag)


@register(["aten::eq.Tensor", "aten::eq.Scalar"], complex=True)
@Decomposition
def equal(self: FloatTensor, other: Any) -> Any:
    """torchlib compares only real numbers."""
    return (self.real == _part(other, 0)) & (self.imag == _part(other, 1))


@register(["aten::ne.Tensor", "aten::ne.Scalar"], complex=True)
@Decomposition
def not_equal(self: FloatTensor, other: Any) -> Any:
    """torchlib compares only real numbers."""
    return ~equal(self, other)


@register("aten::angle", complex=True)
@Decomposition
def angle_of_complex(self: FloatTensor) -> Tensor:
    """torchlib's angle is wrong on the negative real axis and at 0."""
    return torch.atan2(self.imag, self.real)


@register("aten::exp", complex=True)
@Decomposition
def exp(self: FloatTensor) -> Tensor:
    """torchlib has no complex exponential."""
    return torch.polar(self.real.exp(), self.imag)


@register("aten::log", complex=True)
@Decomposition
def log(self: FloatTensor) -> Tensor:
    """torchlib has no complex logarithm."""
    return _joined(self.abs().log(), self.angle())


@register(
    "aten::pow.Tensor_Scalar", complex=True, when=lambda exponent: not isinstance(exponent, complex)
)
@register("aten::sqrt", complex=True)
@Decomposition
def power_of_complex(self: FloatTensor, exponent: float = 0.5) -> Tensor:
    """torchlib has no complex powers. A real exponent scales the angle."""
    return torch.polar(self.abs() ** exponent, self.angle() * exponent)


@register("aten::abs", complex=True)
@Decomposition
def magnitude(self: FloatTensor) -> Tensor:
    """torchlib squares the parts, which overflows."""
    return torch.hypot(self.real, self.imag)


@register("aten::mul.Scalar", complex=True)
@Decomposition
def scale(self: FloatTensor, other: complex) -> Any:
    """torchlib has the complex product only for `mul.Tensor`."""
    return aten.mul.Tensor(self, other)


@register(
    [
        "aten::div.Tensor",
        "aten::div.Scalar",
        "aten::true_divide.Tensor",
        "aten::true_divide.Scalar",
    ],
    complex=True,
)
@Decomposition
def complex_quotient(self: RealTensor, other: Any) -> Tensor:
    """torchlib divides by the squared length, which overflows or vanishes. This scales first."""
    a, b = _part(self, 0), _part(self, 1)
    if not (other.is_complex() if isinstance(other, Tensor) else isinstance(other, complex)):
        return _joined(a / other, b / other)
    other = torch.as_tensor(other, dtype=torch.result_type(self, other))
    c, d = _part(other, 0), _part(other, 1)
    largest = torch.maximum(c.abs(), d.abs())
    # The bounds make an infinite part 1 beside a finite one, and a divisor of 0 points along 1.
    limit, is_zero = torch.finfo(c.dtype).max, (largest == 0).to(c.dtype)
    scale = largest.clamp_max(limit) + is_zero
    c, d = (c.clamp(-limit, limit) + is_zero) / scale, d.clamp(-limit, limit) / scale
    square = c * c + d * d
    return _joined((a * c + b * d) / square / largest, (b * c - a * d) / square / largest)


@register("aten::reciprocal", complex=True)
@Decomposition
def complex_reciprocal(self: FloatTensor) -> Any:
    """torchlib has no complex reciprocal."""
    return complex_quotient(1, self)
