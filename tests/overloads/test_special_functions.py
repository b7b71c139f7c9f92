"""The special functions equal mpmath over their domains, and eager at their edges."""

import math

import pytest
import torch
from torch import special

import dispatch
from conformance import special_functions
from tests.helpers import export_right, load

LARGEST_ERROR = {torch.float32: 3e-5, torch.float64: 1e-12}
EDGES = [0.0, -0.0, 1e-30, 0.5, 1.0, 2.0, -0.5, -1.0, -2.0, 100.0, math.inf, -math.inf, math.nan]

each_dtype = pytest.mark.parametrize("dtype", LARGEST_ERROR, ids=str)


@each_dtype
@pytest.mark.parametrize("name", special_functions.FUNCTIONS)
def test_a_function_equals_mpmath(name, dtype):
    error, _ = special_functions.errors(name, dtype, count=32)
    assert error < LARGEST_ERROR[dtype]


@each_dtype
def test_poles_and_limits_are_eagers(dtype):
    names = """erfc erfcx erfinv ndtri log_ndtr gammaln digamma sinc entr logit i0 i1 i0e i1e
    bessel_j0 bessel_j1 bessel_y0 bessel_y1 modified_bessel_k0 scaled_modified_bessel_k1
    spherical_bessel_j0 airy_ai""".split()
    # Eager's own Bessel and Airy functions are good to only five digits.
    export_right(
        lambda x: [getattr(special, name)(x) for name in names],
        torch.tensor(EDGES, dtype=dtype),
        tolerance=1e-5,
    )


@pytest.mark.parametrize("function", [special.gammainc, special.gammaincc, special.xlogy])
def test_pairs_of_edges_are_eagers(function):
    edges = torch.tensor(EDGES)
    export_right(lambda x, y: function(x, y), edges[:-1, None], edges[:-1])


def test_a_float64_sigmoid_keeps_its_tail():
    export_right(lambda x: special.expit(x).log(), torch.tensor([-700.0, -40.0, 3.0]).double())


@pytest.mark.parametrize("values", [[], [-3.0, 1.4], [math.nan, 0.0, 9.0], [2.0, 5.0, math.nan]])
def test_erfc_is_right_whether_or_not_an_element_is_in_the_tail(values):
    shapes = [{0: torch.export.Dim.DYNAMIC}]
    program = dispatch.export(lambda x: x.erfc(), (torch.zeros(5),), dynamic_shapes=shapes)
    x = torch.tensor(values)
    torch.testing.assert_close(load(program)(x)[0], x.erfc(), rtol=1e-5, atol=0, equal_nan=True)
