"""Translations hold at other sizes than the example's, and examples of size 0 or 1 fix nothing."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import dispatch
from tests.helpers import codes, difference, export_right, load, op_types

AUTO = torch.export.Dim.AUTO


def dynamic(function, shape, axes=None, **options):
    shapes = [dict.fromkeys(axes or range(len(shape)), AUTO)]
    return export_right(function, torch.randn(shape), dynamic_shapes=shapes, **options)


def there_and_back(x):
    return torch.fft.irfft2(torch.fft.rfft2(x) * 2, s=x.shape[-2:])


def shrunk(x, mode, align_corners=False):
    return functional.interpolate(x, scale_factor=0.7, mode=mode, align_corners=align_corners)


# Each function has the example's shape, and then others.
RESIZED = {
    "irfft2": (there_and_back, (2, 8, 8), (2, 7, 9), (1, 4, 5)),
    "cut or padded": (lambda x: torch.fft.rfft(x, 6).abs(), (2, 8), (2, 3), (1, 6)),
    "mirrored": (lambda x: torch.fft.hfft2(x, (3, 8)), (2, 4, 7), (2, 2, 1), (1, 5, 9)),
    "sections": (lambda x: x.tensor_split(3, 1), (2, 5), (2, 7), (1, 6), (2, 2)),
    "patches": (lambda x: functional.unfold(x, (2, 3), 2, 1), (2, 3, 5, 5), (0, 3, 4, 7)),
    "scaled": (lambda x: shrunk(x, "bilinear"), (1, 2, 8, 8), (1, 2, 90, 180), (2, 1, 10, 33)),
    "cornered": (lambda x: shrunk(x, "bicubic", True), (1, 2, 8, 8), (1, 2, 90, 10)),
    "groups": (lambda x: functional.group_norm(x, 1), (2, 3, 4), (2, 3, 0), (0, 3, 5), (1, 2, 9)),
    "instances": (functional.instance_norm, (2, 3, 4), (2, 3, 0), (1, 2, 9)),
    "size of a cut": (lambda x: x.sum() + x[1:].shape[0] + x[:1].shape[0], (3, 2), (0, 2), (1, 2)),
    "first piece": (lambda x: x.split(1)[0], (3, 2), (0, 2), (5, 2)),
    "reversed": (lambda x: x.reshape(x.shape[::-1]) if x.sum() > 0 else x.T, (3, 2), (0, 2)),
    "no channel": (lambda x: functional.adaptive_avg_pool1d(x, 1), (2, 3, 4), (2, 0, 4)),
    "one term": (lambda x: (x.float() * 1e25).norm(dim=0).clamp(max=1e30), (3, 2), (1, 2)),
    "no freedom": (lambda x: x.var(correction=-1), (3, 2), (0, 2)),
    "float step": (lambda x: torch.arange(x.shape[0], -2, -1.0, dtype=torch.int64), (3,), (8,)),
    "dot": (lambda x: torch.einsum("i,ji->j", x[0], x), (2, 3), (2, 0), (4, 5)),
    "variance": (lambda x: x.var(0, keepdim=True), (2, 4, 3), (2, 4, 0)),
    "dilated": (lambda x: functional.max_pool1d(x, 2, 1, 1, 2), (2, 2, 5), (1, 1, 1), (2, 3, 9)),
    "pooled line": (nn.MaxPool1d(3, 2, 1), (2, 2, 6), (1, 3, 1), (2, 3, 9)),
    "taken": (lambda x: x.take_along_dim(x[:1].argsort() - 1, -1), (3, 4), (1, 1), (5, 9)),
    "cumprod": (lambda x: x.cumprod(1), (3, 4), (0, 4), (3, 0), (1, 9)),
    "scans": (lambda x: (*x.cummax(1), x.logcumsumexp(1)), (3, 4), (0, 4), (3, 0), (2, 1), (1, 9)),
    "roll": (lambda x: (x.roll(7, 0), x.roll(-2)), (3, 4), (0, 4), (5, 1)),
    "repeat": (
        lambda x: (x.repeat_interleave(2, 0), x.repeat_interleave(3)),
        (3, 4),
        (3, 0),
        (0, 2),
    ),
    "none": (lambda x: (x[:, 1:1].any(1), x[:, 1:1].mean(1)), (3, 4), (2, 5)),
    "circular": (lambda x: functional.pad(x, (2, 1), "circular"), (2, 3, 4), (0, 3, 2)),
    "unshuffle": (lambda x: functional.pixel_unshuffle(x, 2), (2, 3, 4, 4), (1, 3, 6, 2)),
    "distances": (lambda x: (torch.cdist(x, x, 1), torch.pdist(x)), (3, 4), (1, 2), (150, 9)),
    "einsum": (lambda x: torch.einsum("...i->i", x), (2, 3, 4), (1, 5, 2)),
    "histogram": (lambda x: tuple(torch.histogram(x, 3)), (3, 4), (5, 7)),
    "medians": (lambda x: (x.median(), x.log().nanmedian(), x.log().median()), (3, 4), (0, 2)),
    "members": (lambda x: torch.isin(x.round(), x[2:].round().log().exp()), (6, 4), (2, 3), (9, 9)),
    "trapezoid": (lambda x: torch.trapezoid(x, dx=2), (3, 4), (2, 0), (2, 1), (1, 9)),
    "empty example": (lambda x: x.flip(1).cos(), (2, 0, 3), (4, 5, 6)),
}


@pytest.mark.parametrize("name", RESIZED)
def test_one_model_serves_other_sizes(name):
    function, example, *others = RESIZED[name]
    program = dynamic(function, example)
    for shape in others:
        assert difference(program, function, [torch.randn(shape)]) is None, shape


def test_an_encoder_captured_with_a_batch_of_one_serves_any_batch():
    layer = nn.TransformerEncoderLayer(8, 2, 16)
    encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).eval()
    program = dynamic(encoder, (5, 1, 8), (0, 1))
    assert difference(program, encoder, [torch.randn(6, 3, 8)]) is None
    assert not codes(program)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1 if x.shape[0] == 1 else x - 1,
        lambda x: x * (2 if x.shape[0] == 1 else 3),
        lambda x: x.squeeze(0) * 2,
        lambda x: x.squeeze(),
        lambda x: x.squeeze((0, 1)),
    ],
)
def test_what_the_model_does_only_at_size_one_is_kept(function):
    program = dispatch.export(function, (torch.ones(1, 3),), dynamic_shapes=[{0: AUTO}])
    assert difference(program, function, [torch.randn(1, 3)]) is None


def test_pieces_need_no_sequence():
    def pieces(x):
        return *x.split(2, 1), *x.chunk(2, 1), *x.unbind(1), *x.tensor_split(2), *x.split([1, 4], 1)

    program = dynamic(pieces, (4, 5), [0])
    assert not [name for name in op_types(program) if "Sequence" in name]


COMPOSITES = {
    "equal": lambda x: (x.equal(x * 1), torch.equal(x, -x), x.equal(x[0]), x.allclose(x + 1e-9)),
    "cov": lambda x: (x.cov(), x[0].cov(), x.cov(correction=0, aweights=x[0].abs())),
    "unique_consecutive": lambda x: (x > 0).unique_consecutive(return_counts=True, dim=-1),
    "narrow": lambda x: x.narrow(1, x[0, :2].argmax() - 3, 2),
    "tensor_split": lambda x: x.tensor_split(x[0, :2].argsort() * 4 - 2, 1),
    "corrcoef": torch.corrcoef,
    "combinations": lambda x: (torch.combinations(x[0], 3), torch.combinations(x[0], 2, True)),
    "gaussian": lambda x: functional.gaussian_nll_loss(x, x * 2, x[:, 0].abs(), full=True),
    "histogramdd": lambda x: torch.histogramdd(x.T, 2, density=True),
}


@pytest.mark.parametrize("function", COMPOSITES.values(), ids=COMPOSITES)
def test_a_function_that_reads_values_is_captured(function):
    export_right(lambda x: function(x), torch.randn(3, 4))


def test_an_empty_batch_of_pixels_stops_the_run():
    """Eager hands an empty tensor back as it is, although its own fake kernel does not."""
    program = dynamic(lambda x: functional.pixel_unshuffle(x, 2), (2, 3, 4, 4), verify=True)
    with pytest.raises(Exception, match="requires"):
        load(program)(torch.ones(0, 3, 6, 2))


def test_a_scan_over_a_dynamic_axis_needs_no_recent_opset():
    def scans(x):
        return x.cummax(-1).values, x.logcumsumexp(0)

    shapes = [dict.fromkeys(range(2), AUTO)]
    program = export_right(scans, torch.randn(3, 4), dynamic_shapes=shapes, opset_version=12)
    assert difference(program, scans, [torch.randn(5, 9)]) is None


def test_fused_attention_says_that_it_takes_no_empty_batch():
    def attend(x):
        return functional.scaled_dot_product_attention(x, x, x)

    shapes, x = [{0: AUTO}], torch.randn(2, 2, 3, 8)
    assert not codes(export_right(attend, x, dynamic_shapes=shapes))
    assert codes(export_right(attend, x, dynamic_shapes=shapes, opset_version=23)) == ["AD206"]


def test_an_input_of_one_element_may_have_any_stride():
    export_right(lambda x: x + 1, torch.arange(4)[::2][:1])
