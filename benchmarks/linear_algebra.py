"""Times exported linear algebra in ONNX Runtime beside eager, on one thread, and checks the goals.

python -m benchmarks.linear_algebra [--all]
"""

import argparse
import time

import onnx_ir as ir
import onnxruntime
import torch
from torch import linalg

import dispatch

# (what is timed, function, shapes of its arguments, most times eager's time)
GOALS = [
    ("4,096 inverses of 4 by 4", linalg.inv, [(4096, 4, 4)], 10),
    ("one 256 by 256 solve", linalg.solve, [(256, 256), (256,)], 50),
]
OTHERS = [
    ("Cholesky of 256 by 256", linalg.cholesky, [(256, 256)], None),
    ("QR of 256 by 256", lambda a: linalg.qr(a).Q.abs(), [(256, 256)], None),
    ("eigenvalues of 64 by 64", linalg.eigvalsh, [(64, 64)], None),
    ("1,024 pseudoinverses of 3 by 3", linalg.pinv, [(1024, 3, 3)], None),
    ("singular values of 64 by 64", linalg.svdvals, [(64, 64)], None),
    ("exponential of 64 by 64", linalg.matrix_exp, [(64, 64)], None),
]


def example(shape):
    """Return vectors, or positive definite matrices."""
    values = torch.randn(shape)
    return values if len(shape) == 1 else values @ values.mT / shape[-1] + torch.eye(shape[-1])


def least_seconds(*functions, rounds=15):
    """Take turns, and read processor time, so that other programs disturb the ratio little."""
    times = [[] for _ in functions]
    for _ in range(rounds):
        for function, taken in zip(functions, times, strict=True):
            function()  # This warms the caches that the other has cooled.
            start = time.thread_time()
            function()
            taken.append(time.thread_time() - start)
    return [min(taken) for taken in times]


def export(function, args):
    program = dispatch.export(lambda *args: function(*args), tuple(args), target="onnxruntime")
    return program, len(list(ir.traversal.RecursiveGraphIterator(program.model.graph)))


def measure(function, shapes):
    """Return eager's seconds, the model's, its nodes, and its nodes for matrices twice as large."""
    args = [example(shape) for shape in shapes]
    program, nodes = export(function, args)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    feed = {item.name: arg.numpy() for item, arg in zip(session.get_inputs(), args, strict=True)}
    found = torch.from_numpy(session.run(None, feed)[0])
    torch.testing.assert_close(found, function(*args), rtol=1e-3, atol=1e-3)
    _, more_nodes = export(function, [example([2 * size for size in shape]) for shape in shapes])
    seconds = least_seconds(lambda: function(*args), lambda: session.run(None, feed))
    return *seconds, nodes, more_nodes


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--all", action="store_true", help="also time what has no goal")
    cases = GOALS + OTHERS if parser.parse_args().all else GOALS
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print("| float32 | eager, ms | ONNX Runtime, ms | ratio | goal | nodes | at twice the size |")
    print("|---" * 7 + "|")
    missed = []
    for title, function, shapes, goal in cases:
        eager, ours, nodes, more_nodes = measure(function, shapes)
        times = f"{eager * 1e3:.2f} | {ours * 1e3:.2f} | {ours / eager:.1f}"
        print(f"| {title} | {times} | {goal or ''} | {nodes} | {more_nodes} |", flush=True)
        if more_nodes > nodes or (goal and ours > goal * eager):
            missed.append(title)
    assert not missed, missed


if __name__ == "__main__":
    main()
