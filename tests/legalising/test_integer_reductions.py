"""int64 sums and products are exact on ONNX Runtime, and plain under the specification."""

import pytest
import torch

import dispatch
from tests.helpers import difference, export_right, op_types

REDUCTIONS = {
    "sum": lambda x: (x.sum(), x.sum(0), x.sum(1, keepdim=True), x.sum(2), x.sum((0, 2))),
    "prod": lambda x: (x.prod(), x.prod(0), x.prod(1, keepdim=True), x.prod(-1)),
}


def huge(*shape):
    return torch.randint(-(2**61), 2**61, shape) * 2 + 1


@pytest.mark.parametrize("target", ["onnx", "onnxruntime"])
@pytest.mark.parametrize("reduce", REDUCTIONS.values(), ids=REDUCTIONS)
def test_every_digit_is_kept_and_overflow_wraps(reduce, target):
    export_right(reduce, huge(5, 1, 6), target=target, repair="off")


@pytest.mark.parametrize("reduce", REDUCTIONS.values(), ids=REDUCTIONS)
def test_at_every_size(reduce):
    shapes = [dict.fromkeys(range(3), torch.export.Dim.DYNAMIC)]
    program = export_right(reduce, huge(2, 3, 4), dynamic_shapes=shapes)
    for shape in [(1, 7, 2), (0, 3, 5), (4, 0, 1), (3, 2, 0)]:
        assert difference(program, reduce, [huge(*shape)]) is None, shape


@pytest.mark.parametrize(("reduce", "node"), [(torch.sum, "ReduceSum"), (torch.prod, "ReduceProd")])
def test_the_specification_gets_one_node(reduce, node):
    assert op_types(
        dispatch.export(lambda x: reduce(x, 1), (huge(2, 3),), target="spec", verify=False)
    ) == [node]


def test_a_large_product_is_exact_whether_it_is_small_or_not():
    def product(x):
        return x.prod(1)

    small = torch.randint(1, 3, (1024, 16)) * (torch.randint(2, (1024, 16)) * 2 - 1)
    assert difference(export_right(product, small), product, [huge(1024, 16)]) is None
