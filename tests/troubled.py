"""Models for the tests of reports and of the command line."""

import torch
from onnxscript import opset18 as op

import dispatch


def helper(x):
    return torch.linalg.matrix_exp(x)


class Troubled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.filter = torch.nn.Conv1d(3, 3, 1, dtype=torch.float64)

    def forward(self, x):
        first = torch.linalg.inv(x)
        second = torch.igamma(x, first)
        third = helper(second)
        return self.filter(third.double())


LINES = ["torch.linalg.inv(x)", "torch.igamma(", "torch.linalg.matrix_exp(x)", "self.filter(third"]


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
