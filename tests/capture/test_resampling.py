"""Functions whose own forms fix a size, against eager at many sizes."""

import functools

import pytest
import torch
import torch.nn.functional as F

import dispatch
from tests import helpers


def rescaled(mode, x):
    scales = (x.shape[2] + 1.3) / 4, 7 / x.shape[3]
    return F.interpolate(x, scale_factor=scales, mode=mode)


def warped(align_corners, x):
    theta = x[:, :, 0, :1].expand(-1, 2, 3) * torch.tensor([1.0, -2.0, 3.0])
    return F.affine_grid(theta, x.shape, align_corners=align_corners)


def inverted(center, x):
    spectra = torch.complex(x[0, 0, :1], x[0, 1, :1]).expand(5, -1) * torch.arange(5)[:, None]
    return torch.istft(
        spectra, 8, 3, window=torch.hamming_window(8), center=center, normalized=center
    )


def pooled(pool, x):
    ramp = torch.linspace(-1, x.shape[2], x.shape[3])
    return pool(x + ramp, x.shape[2:]), pool(x, kernel_size=(x.shape[2] // 2, 2), stride=(1, 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "option"),
    [
        *((pooled, pool) for pool in (F.avg_pool2d, F.max_pool2d)),
        *((rescaled, mode) for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")),
        *((function, flag) for function in (warped, inverted) for flag in (False, True)),
    ],
)
def test_sizes_stay_dynamic(function, option):
    torch.manual_seed(0)
    model, shapes = functools.partial(function, option), ({2: "h", 3: "w"},)
    program = dispatch.export(
        model, (torch.randn(1, 2, 5, 6),), dynamic_shapes=shapes, verify=False
    )
    for sides in [(5, 6), (3, 7), (9, 4), (2, 3)]:
        assert helpers.difference(program, model, (torch.randn(1, 2, *sides),), 1e-4) is None
