"""Time the export of 4 and of 40 independent branches, and count how often a weight is stored."""

import time

import torch

import dispatch


class Gated(torch.nn.Module):
    """Both arms of each branch use the same layer."""

    def __init__(self, count):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(16, 16) for _ in range(count))

    def forward(self, x):
        for layer in self.layers:
            x = x + layer(x).tanh() if x[0, 0] > 0 else x - layer(x).sigmoid()
        return x


def measure(count):
    """Return the seconds of a verified export, its Ifs and its stored weight matrices."""
    torch.manual_seed(0)
    model, started = Gated(count).eval(), time.process_time()
    graph = dispatch.export(model, (torch.randn(2, 16),), dynamic_shapes=({0: "n"},)).model.graph
    seconds = time.process_time() - started
    stored = [
        value for inner in (graph, *graph.subgraphs()) for value in inner.initializers.values()
    ]
    branches = sum(node.op_type == "If" for node in graph.all_nodes())
    return seconds, branches, sum(value.shape == [16, 16] for value in stored)


def main():
    measure(1)
    results = {count: measure(count) for count in (4, 40)}
    for count, (seconds, branches, weights) in results.items():
        assert branches == weights == count
        print(f"{count} branches: {seconds:.2f} s of processor time, {weights} weight matrices")
    print(f"ratio: {results[40][0] / results[4][0]:.1f}")


if __name__ == "__main__":
    main()
