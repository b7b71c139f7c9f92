"""Integer nodes that ONNX Runtime rounds or saturates."""

import numpy as np

from tests.legalising.cases import Case, edges

LARGE = np.arange(15).reshape(3, 5) + 2**58
MANY = np.arange(2**14).reshape(-1, 8)

CASES = {
    "sum_by_product": [Case("ReduceSum", LARGE, [1], keepdims=0, truth=lambda x, _: x.sum(1))],
    "product_in_float64_if_small": [
        Case("ReduceProd", factors, [1], truth=lambda x, _: x.prod(1, keepdims=True))
        for factors in (MANY % 3 + 1, MANY)
    ],
    "product_by_halving": [
        Case("ReduceProd", LARGE + 1, [1], keepdims=0, truth=lambda x, _: x.prod(1))
    ],
    "extreme_by_halves": [
        Case(op_type, numbers, [axis], keepdims=axis)
        for op_type in ("ReduceMax", "ReduceMin")
        for numbers in (LARGE, -LARGE, np.stack([edges(np.int64), edges(np.int64)[::-1]]))
        for axis in (0, 1)
    ],
    "cast_to_half_through_float32": [Case("Cast", MANY * 3, to=10)],
    "product_of_unsigned": [
        Case("MatMulInteger", edges(np.int8)[None], edges(np.int8)[:, None], truth="reference")
    ],
}
