"""Models for the tests of reports and of the command line."""

import torch
from onnxscript import opset18 as op

import dispatch


@torch.library.custom_op("testing::mystery", mutates_args=())
def mystery(x: torch.Tensor, power: int) -> torch.Tensor:
    return x**power


mystery.register_fake(lambda x, power: torch.empty_like(x))


def helper(x):
    return mystery(x, 3)


class Troubled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.filter = torch.nn.Conv1d(3, 3, 1, dtype=torch.float64)

    def forward(self, x):
        first = mystery(x, 1)
        second = torch.linalg.eigvals(first).real.diag()
        third = helper(second)
        return self.filter(third.double())


LINES = ["mystery(x, 1)", "torch.linalg.eigvals(", "mystery(x, 3)", "self.filter(third"]


def troubled():
    return Troubled(), (torch.eye(3),)


def healthy():
    print("a user's own output")
    return torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.ReLU()), (torch.randn(2, 3),)


def raising():
    raise KeyError("no such checkpoint")


def wrong_relu():
    registry = dispatch.Registry.from_torchlib()
    registry.register("aten::relu", lambda self: op.Neg(self))
    return registry
