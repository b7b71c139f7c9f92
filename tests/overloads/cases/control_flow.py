"""Python's branches, loops and functions of numbers."""

import torch


def signed(x):
    return x * 2 if x.sum() > 0 else -x


def halved(x):
    while x.abs().max() > 0.5:
        x = x / 2
    return x


X = torch.tensor([1.5, -0.25, 3.0])
CASES = {
    "higher_order::dispatch_branch": [(signed, X), (signed, -X)],
    "higher_order::dispatch_loop": [(halved, X)],
    "torch::sym_max": [(lambda x: x / torch.sym_max(x.max().item(), 0.5), X)],
    "torch::sym_min": [(lambda x: x / torch.sym_min(x.max().item(), 0.5), X)],
}
