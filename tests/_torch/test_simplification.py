"""A maximum is dropped only where it is idle at every size."""

import math

import hypothesis
import hypothesis.strategies as st
import sympy
import torch
from torch.utils._sympy.functions import CeilToInt, FloorDiv, IntTrueDiv

from dispatch._torch.simplification import lower_bound
from tests.helpers import difference, export_right

small = st.integers(-4, 4)


@hypothesis.given(st.integers(1, 5), small, small, small, st.booleans())
def test_the_bound_holds(stride, factor, other, offset, is_ceiling):
    n = sympy.Symbol("n", integer=True, nonnegative=True)
    dividend, divisor = n + abs(offset), sympy.Integer(stride)
    rounded = (
        CeilToInt(IntTrueDiv(dividend, divisor)) if is_ceiling else FloorDiv(dividend, divisor)
    )
    expression = factor * rounded + other * n + offset
    for size in range(12):
        assert lower_bound(expression).subs(n, size) <= expression.subs(n, size)


def test_same_padding_leaves_no_maximum_unless_the_kernel_is_short():
    def pooled(x, kernel):
        padding = max((math.ceil(x.shape[1] / 2) - 1) * 2 + kernel - x.shape[1], 0)
        return torch.nn.functional.avg_pool1d(torch.nn.functional.pad(x, (0, padding)), kernel, 2)

    for kernel in (1, 3):

        def model(x, kernel=kernel):
            return pooled(pooled(x, kernel), kernel)

        program = export_right(model, torch.rand(1, 16), dynamic_shapes=({1: "n"},))
        assert ("sym_max" in str(program.exported_program.graph)) == (kernel == 1)
        assert all(difference(program, model, (torch.rand(1, n),)) is None for n in (7, 10))
