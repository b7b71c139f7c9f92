"""Integer nodes that ONNX Runtime rounds or saturates."""

import numpy as np

from tests.pattern_cases import Case, edges

LARGE = np.arange(15).reshape(3, 5) + 2**58

CASES = {
    "sum_by_product": [Case("ReduceSum", LARGE, [1], keepdims=0, truth=lambda x, _: x.sum(1))],
    "product_by_halving": [
        Case("ReduceProd", LARGE + 1, [1], keepdims=0, truth=lambda x, _: x.prod(1))
    ],
    "product_of_unsigned": [
        Case("MatMulInteger", edges(np.int8)[None], edges(np.int8)[:, None], truth="reference")
    ],
}
