"""For each function in `dispatch.overloads`, calls that the built-in ones cannot get right."""

import math

import torch
import torch.ao.quantization.fx._decomposed
from torch.nn import functional

from tests.helpers import tensor

aten = torch.ops.aten
nan, inf = math.nan, math.inf

torch.manual_seed(0)
x, y, cube = tensor(), tensor(), tensor(torch.float32, 2, 3, 5, 7)
wide, unit = x.double(), x.double() / 10
whole, mask = tensor(torch.int64), tensor(torch.bool)
z = tensor(torch.complex64)
odd = torch.tensor([[1.0, nan, 3.0, -inf], [inf, 0.0, -0.0, 2.0], [-1.5, 4.0, 0.5, -2.0]])
big = torch.tensor([[2**53 + 1, 3, -7], [100000007, -(2**40) - 1, 5]])
rows = torch.tensor([2, 0, 2])
places = torch.tensor([[0, 1, 0], [1, 1, 2]])
tall = tensor(torch.float32, 1, 1, 480, 90)
quantize = torch.ops.quantized_decomposed.quantize_per_tensor
flash_attention = aten._scaled_dot_product_flash_attention_for_cpu
ascending = torch.tensor([-3.0, 0.0, 0.0, 4.0, 8.0])


def sized(function):
    """Call a function of a tensor's dynamic first size, and make its result a tensor."""
    return lambda x: x.new_zeros(1, dtype=torch.float64) + function(x.shape[0]), x


CASES = {
    "acos": [(torch.acos, unit)],
    "acosh": [(torch.acosh, wide.abs() + 1)],
    "adaptive_average": [
        (lambda x: functional.adaptive_avg_pool3d(x, (2, 3, 4)), cube),
    ],
    "adaptive_maximum": [
        (lambda x: functional.adaptive_max_pool2d(x, (3, 4), True), cube.round()),
        (lambda x: functional.adaptive_max_pool3d(x, (2, 3, 4), True), cube),
    ],
    "addbmm": [(lambda a, b: torch.addbmm(a[:, :3], b[None], b.T[None], beta=0), odd, y)],
    "already_whole": [(torch.floor, big), (torch.trunc, big.int())],
    "angle": [(torch.angle, odd)],
    "angle_of_complex": [(torch.angle, torch.tensor([-1 + 0j, 0j, 1j]))],
    "any_of_selection": [(lambda x: x[x > 99].any(), x)],
    "as_one_dimensional": [(lambda x: x.topk(1), x[0, 0]), (lambda x: x.prod(0), x[0, 0])],
    "as_strided_scatter": [(lambda x, y: x.as_strided_scatter(y[:2, :2], (2, 2), (1, 5)), x, y)],
    "asin": [(torch.asin, unit)],
    "asinh": [(torch.asinh, wide)],
    "atan": [(torch.atan, wide)],
    "atan2": [(torch.atan2, whole * 0, whole), (torch.atan2, wide, y.double())],
    "atanh": [(torch.atanh, unit)],
    "attention": [
        (
            lambda x, m: functional.scaled_dot_product_attention(*[x[None, None]] * 3, m),
            x,
            mask[:, :3] & mask[:, :1] & False,
        ),
    ],
    "attention_with_log_sums": [
        (lambda x: flash_attention(x, x[:, :1], x[:, :1], is_causal=True), cube / 9),
        (lambda x: flash_attention(x, x, x, attn_mask=x @ x.mT), cube / 9),
    ],
    "average": [
        (lambda x: functional.avg_pool2d(x, [2], [1]), cube),
        (lambda x: functional.avg_pool2d(x, 2, divisor_override=3), cube),
        (lambda x: functional.avg_pool2d(x, 3, 2, 1, ceil_mode=True), cube.double()),
        (lambda x: functional.avg_pool2d(x, 2), cube.long()),
    ],
    "bilinear": [(lambda z: torch.mm(z, z.T), z)],
    "broadcasting_copy": [(lambda x, y: x.clone().copy_(y[0]), x, whole)],
    "bucketize": [(lambda x, s: torch.bucketize(x, s, right=True), x[0, 0], ascending)],
    "cat_without_empty": [(lambda x: torch.cat([x, x.new_zeros(0), x], 1), x)],
    "complex_quotient": [
        (torch.div, z * 1e30, z.flip(0) * 1e30),
        (torch.div, z.cdouble() * 1e-30, z.flip(0) * 1e-30),
        (lambda z: z / z.abs(), z * 1e-30),
        (lambda z: z / (1e30 + 2e30j), z * 1e30),
    ],
    "complex_reciprocal": [(torch.reciprocal, z * 1e-30)],
    "conjugate": [(lambda z: z.conj_physical(), z)],
    "constant_window": [
        (lambda x: x * torch.hamming_window(4), x),
        (lambda x: x * torch.hann_window(1), x),
        (lambda x: x * torch.blackman_window(1), x),
        (lambda x: x * torch.kaiser_window(4, False, 5.0, dtype=x.dtype), wide),
    ],
    "convert": [(lambda z: z.to(torch.complex128), z), (lambda x: x.cfloat(), whole)],
    "copysign": [(torch.copysign, x, odd.nan_to_num())],
    "cosh": [(torch.cosh, wide)],
    "cummax": [(lambda x: x.cummax(1), odd), (lambda x: x.cummax(0), mask)],
    "cummin": [(lambda x: x.cummin(-1), whole)],
    "cumprod": [(lambda x: x.cumprod(1), x), (lambda x: x.cumprod(0), big)],
    "decomposed": [
        (lambda x, t: functional.cross_entropy(x, t, label_smoothing=0.3), x, rows),
        (lambda x: functional.batch_norm(x, x[0] * 0, x[0] * 0 + 1, training=True), x),
        (lambda a, b: torch.baddbmm(a[None, :, :3], b[None], b.T[None], beta=0), odd, y),
        (lambda x: aten.hardtanh_backward(x, x.sign(), -1, 1), x),
        (lambda x: functional.interpolate(x, scale_factor=0.7, mode="bilinear"), tall / 9),
        (lambda x: aten.upsample_linear1d(x, [12], False, 1.75), cube[0]),
    ],
    "diagonal": [
        (lambda x: x.diagonal(1), odd),
        (lambda x: x.diagonal(-1), big.T.contiguous() * 3 + 2**60),
    ],
    "diagonal_scatter": [(lambda x, y: x.diagonal_scatter(y[:, 0], 1), x, y)],
    "digamma": [(torch.digamma, x), (torch.digamma, wide)],
    "distances": [(lambda x, y: torch.cdist(x, y, 3.0), x, y)],
    "divide_rounded": [
        (lambda a: a.div(3, rounding_mode="floor"), big),
        (
            lambda a, b: a.div(b, rounding_mode="trunc"),
            torch.tensor([3.0, 6]).half(),
            torch.tensor([0.3, 0.6]).half(),
        ),
    ],
    "einsum": [(lambda z: torch.einsum("ij,kj->ik", z, z), z)],
    "embedding_bag": [
        (
            lambda w, i, o: aten._embedding_bag(w, i, o, False, 2)[0],
            wide,
            rows,
            torch.tensor([0, 0, 2]),
        )
    ],
    "embedding_bag_with_padding": [
        (
            lambda i, w, o: functional.embedding_bag(i, w, o, mode="mean", padding_idx=-1),
            rows,
            wide,
            torch.tensor([0, 0, 2]),
        )
    ],
    "embedding_renorm": [
        (lambda i, w: functional.embedding(i, w * 1, max_norm=5.0, norm_type=inf), places, x)
    ],
    "equal": [(lambda z: z == z.flip(0), z)],
    "erf": [(torch.erf, unit * 3)],
    "erfc": [(lambda x: torch.erfc(x).log(), x)],
    "erfcx": [(torch.special.erfcx, x.abs() * 3)],
    "erfinv": [(torch.erfinv, unit), (torch.erfinv, x / 9)],
    "exact_product": [(lambda x: x.prod(1), big)],
    "exact_sum": [
        (lambda x: x.sum(), big),
        (lambda x: x.sum(1, dtype=torch.int32), big * 0 + 2**30),
    ],
    "exp": [(torch.exp, z)],
    "expm1": [(lambda x: torch.expm1(x * 1e-9) * 1e9, x)],
    "extreme": [(torch.amax, odd), (lambda x: x.aminmax(dim=0), whole[0, 0]), (torch.max, odd)],
    "extreme_and_position": [(lambda x: x.min(1), odd)],
    "floor_divide": [
        (lambda x: x // 0.1, torch.tensor([1.0, -2.0]).double()),
        sized(lambda n: -n // 2),
    ],
    "fmax": [(torch.fmax, odd, y)],
    "fmin": [(torch.fmin, y, odd)],
    "fractional_range": [(lambda x: x[0, 0] + torch.arange(0.1, 1.1), x)],
    "frexp": [(torch.frexp, odd)],
    "gcd": [(torch.gcd, whole, whole.flip(1)), (torch.lcm, whole.int(), whole[0].int())],
    "aten_grid_sampler": [
        (lambda x: aten.grid_sampler_3d(x[None], x[None, ..., :3] / 9, 0, 0, False), cube)
    ],
    "histc": [(lambda x: x.histc(5), x)],
    "hypot": [(torch.hypot, odd * 1e30, y * 1e30)],
    "in_either_part": [(torch.isnan, torch.complex(x, odd))],
    "in_float64": [(torch.fft.rfft, torch.randn(2, 3000))],
    "index_put_unchecked": [(lambda x, i: aten._index_put_impl(x, [i], x, True), x, rows)],
    "index_put_with_masks": [
        (
            lambda x, i, m: x.index_put((i, m), x[0, :2]),
            x,
            rows[:2],
            torch.tensor([True, False, False, True]),
        )
    ],
    "index_reduce": [
        (lambda x, i, y: x.index_reduce(0, i, y, "amax", include_self=False), x, rows, y)
    ],
    "index_with_masks": [
        (lambda x, i, m: x[i, m], x, rows[:2], torch.tensor([True, False, False, True]))
    ],
    "integer_steps": [
        (
            lambda a, b: torch.linspace(a, b, 50, dtype=torch.int16),
            torch.tensor(4.3),
            torch.tensor(-3.0),
        )
    ],
    "inverse_real_transform": [
        (lambda x: torch.fft.hfft2(x, dim=(0, -1)), cube[0]),
        (torch.fft.hfft, x[0]),
    ],
    "isclose": [(lambda a: torch.isclose(a, a + 1, rtol=0.3), whole)],
    "item": [(lambda x: x * x[0, 0].item(), wide + 1e-9)],
    "kthvalue": [(lambda x: x.kthvalue(2), x)],
    "lgamma": [(torch.lgamma, x), (torch.lgamma, wide)],
    "log": [(torch.log, z)],
    "log1p": [(lambda x: torch.log1p(x * 1e-9) * 1e9, x)],
    "log_sigmoid": [(functional.logsigmoid, x * 100)],
    "logaddexp": [(torch.logaddexp, x * 100, odd)],
    "logaddexp2": [(torch.logaddexp2, x * 100, odd)],
    "logcumsumexp": [(lambda x: x.logcumsumexp(1), x * 100)],
    "logit": [(lambda x: x.logit(0.1), odd)],
    "magnitude": [(torch.abs, z * 1e30)],
    "masked_select": [(torch.masked_select, x, mask[0])],
    "mean_of_selection": [(lambda x: x[x > 99].mean(), x)],
    "median": [(lambda x: x.median(1), odd)],
    "median_of_all": [(torch.median, whole)],
    "mode": [(torch.mode, places)],
    "nanmedian": [(lambda x: x.nanmedian(0), odd)],
    "nanmedian_of_all": [(torch.nanmedian, odd)],
    "nearest_by_index": [
        (lambda x: functional.interpolate(x, (224, 224)), tall),
        (lambda x: functional.interpolate(x, scale_factor=0.6), tall),
        (lambda x: functional.interpolate(x.reshape(1, 1, 3, 4), scale_factor=(1.3, 2.2)), x),
        (lambda x: functional.interpolate(x.reshape(1, 3, 4), scale_factor=1.2), x),
    ],
    "negated": [(lambda z: z.conj().imag, z)],
    "nextafter": [(lambda a, b: (torch.nextafter(a, b) - a) * 1e9, x, y)],
    "nonzero": [(torch.nonzero, wide * 1e-300)],
    "nonzero_static": [(lambda m: torch.nonzero_static(m, size=9), mask)],
    "not_equal": [(lambda z: z != 1j, z)],
    "of_number": [sized(lambda n: torch.sym_sqrt(n)), sized(lambda n: math.ceil(n * 16777217.0))],
    "ones": [(torch.ones_like, z)],
    "pad_and_crop": [(lambda x: aten.replication_pad1d(x, [-4, 6]), x)],
    "pad_by_index": [(lambda x: functional.pad(x, (-7, 9, 1, 1), "replicate"), cube)],
    "pair_distances": [(functional.pdist, x)],
    "part_by_part": [
        (lambda z: functional.pad(z.unsqueeze(0), (1, 2), value=3.0), z),
        (lambda z, i: z[i].expand(2, 3, 4).reshape(4, -1).cumsum(0), z, rows),
        (lambda z, m: torch.where(m, z, 2j), z, mask),
    ],
    "polygamma": [(lambda x: x.polygamma(2), wide), (lambda x: x.polygamma(1), x.abs())],
    "position": [(torch.argmax, odd), (lambda x: x.argmin(keepdim=True), whole)],
    "power": [(lambda x: x**5, big), (torch.pow, big, places + 2)],
    "power_of_complex": [(torch.sqrt, z), (lambda z: z**3, z)],
    "put": [(lambda x, i, y: x.put(i, y[0, :3], True), x, rows, y)],
    "quantize_within_range": [
        (lambda x: quantize(x, 0.03, 3, -127, 127, torch.int8), x),
        (lambda x: quantize(x, 0.03, 3, 0, 127, torch.uint8), x),
    ],
    "reinterpret": [
        (lambda x: x.view(torch.int32), odd),
        (lambda x: x.view(torch.uint8), wide),
        (lambda x: x.view(torch.float16), whole.to(torch.int8).abs()),
    ],
    "remainder": [(lambda x: x % 0.1, torch.tensor([1.0, 1e18]).double())],
    "repeat_positions": [(lambda x, n: x.repeat_interleave(n, 0, output_size=4), x, rows)],
    "resample_bytes": [
        (lambda x: functional.interpolate(x, (9, 4), mode="bilinear"), (cube * 14 + 127).byte()),
        (
            lambda x: functional.interpolate(x, None, 0.7, "bicubic", antialias=True),
            (cube * 14 + 127).byte(),
        ),
    ],
    "resize_by_scales": [
        (lambda x: functional.interpolate(x, None, 0.7, "bilinear", antialias=True), cube),
        (lambda x: functional.interpolate(x, None, 1.7, "bicubic", antialias=True), cube),
    ],
    "round_to_integer": [sized(lambda n: round(n * 1.5))],
    "scale": [(lambda z: aten.mul.Scalar(z, 2j), z)],
    "scatter": [
        (lambda x, i, y: x.scatter(0, i, y), x, places, y),
        (lambda x, i, y: x.scatter(0, i, y, reduce="multiply"), x, places, y),
    ],
    "scatter_add": [(lambda x, i, y: x.scatter_add(0, i, y), x, places, y)],
    "scatter_reduce": [(lambda x, i: x.scatter_reduce(0, i, x[:2, :3], "mean"), whole, places)],
    "scatter_value": [(lambda x, i: x.scatter(0, i, 2.0, reduce="add"), x, places)],
    "searchsorted": [
        (torch.searchsorted, ascending, x.round()),
        (lambda x, y: torch.searchsorted(x.sort().values, y), x, y),
    ],
    "shift_left": [(lambda x: x << 3, tensor(torch.uint8) * 20)],
    "shift_right": [(lambda x: x >> 4, tensor(torch.uint8) * 28)],
    "sign": [(torch.sign, odd)],
    "signbit": [(torch.signbit, odd.nan_to_num())],
    "sinh": [(torch.sinh, wide)],
    "size_of_complex": [(lambda z: z.real * z.shape[1], z)],
    "skip_error_check": [
        (
            lambda x, i: (aten._linalg_check_errors(i, "inv", is_matrix=True), x + 1),
            x,
            rows[1].int(),
        )
    ],
    "sort": [(lambda x: x.sort(stable=True, descending=True), odd)],
    "split_with_sizes": [(lambda x: x.split([1, 3], 1), whole.to(torch.uint16))],
    "squeeze_nothing": [(lambda x: x.squeeze(1), x)],
    "take": [(torch.take, x, rows[0])],
    "tan": [(torch.tan, wide)],
    "to_float": [sized(lambda n: n * 0.1)],
    "transposed_with_padding": [
        (
            lambda x, w: functional.conv_transpose1d(x, w, x[0, :, 0], 1, 1, 1, 1, 2),
            cube[0],
            cube[0, :, :, :2].transpose(0, 1)[:, [0, 1, 2, 0, 1]],
        ),
    ],
    "true_divide": [sized(lambda n: n / 7)],
    "unchanged": [(lambda x: x.squeeze((0, 1)), x)],
    "unique_consecutive": [(lambda x: x.unique_consecutive(True, True), mask)],
    "variance": [(lambda x: x.var(0, correction=4), x)],
    "weighted_bincount": [(lambda i, w: i.bincount(w[:, 0]), rows, x)],
    "without_idle_scales": [
        (lambda x: functional.interpolate(x.reshape(1, 1, 3, 4), None, 1.3, "bilinear"), x)
    ],
}

# Built-in functions that are registered again. tests/test_fourier.py has their cases.
WITHOUT_FLOAT64 = {"aten__fft_r2c", "aten__fft_c2c", "aten__fft_c2r", "aten_stft"}

STATIC_ONLY = {"as_strided_scatter", "pair_distances", "resample_bytes"}

REFUSALS = {
    "antialias_with_corners": (
        lambda x: functional.interpolate(x, (3, 3), None, "bilinear", True, antialias=True),
        cube,
    ),
    "as_strided_of_view": (lambda x: x.T.as_strided((2, 2), (1, 3)), x),
}
