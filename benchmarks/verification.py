"""What the safe defaults cost: verification's time and memory, and the guards' share of a run.

    python -m benchmarks.verification

Each export runs in a new process, after a small one that pays for the imports. Ours is verified and
torch's is not. Both write a file. The models have their real sizes and random weights.
"""

import os
import statistics
import tempfile
import threading

import onnxruntime
import psutil
import torch
import transformers

import dispatch
from benchmarks import models, timing

ROUNDS = 3
BOTH = {0: "batch", 1: "length"}


def build(name):
    """Return the model, its example and its dynamic sizes."""
    torch.manual_seed(0)
    if name == "ResNet-50":
        model = transformers.ResNetModel(transformers.ResNetConfig())
        wrapped = models.FirstOutput(model, ["pixel_values"])
        return wrapped.eval(), (torch.randn(2, 3, 224, 224),), ({0: "batch"},)
    if name == "BERT-base":
        model = transformers.BertModel(transformers.BertConfig())
    else:
        sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9}
        config = transformers.LlamaConfig(num_hidden_layers=4, use_cache=False, **sizes)
        model = transformers.LlamaForCausalLM(config)
    example = torch.randint(1000, (2, 32)), torch.ones(2, 32, dtype=torch.int64)
    return models.FirstOutput(model, ["input_ids", "attention_mask"]).eval(), example, (BOTH, BOTH)


def megabytes():
    """Return the memory of this process and its children."""
    total, own = 0, psutil.Process()
    for process in [own, *own.children(recursive=True)]:
        try:
            total += process.memory_info().rss
        except psutil.NoSuchProcess:
            continue
    return total / 2**20


def export(name, whose, is_watched=False):
    """Return an export's seconds, and how far memory grew as a multiple of the weights."""
    exporter = dispatch.export if whose == "ours" else torch.onnx.export
    model, example, shapes = build(name)
    options = {"verbose": False} | ({"verify": False} if whose == "ours" else {})
    exporter(torch.nn.Linear(2, 2).eval(), (torch.ones(2),), **options)
    samples, done = [megabytes()], threading.Event()

    def watch():
        while not done.wait(0.02):
            samples.append(megabytes())

    # Watching takes time of its own.
    if is_watched:
        threading.Thread(target=watch, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model.onnx")
        seconds = timing.seconds(
            lambda: exporter(model, example, path, dynamic_shapes=shapes, verbose=False)
        )
    done.set()
    weights = sum(tensor.nbytes for tensor in model.state_dict().values()) / 2**20
    return seconds, (max(samples) - samples[0]) / weights


def share_of_guards(name):
    """Return the time with guards over the time without, on one thread."""
    model, example, shapes = build(name)
    settings, runs = onnxruntime.SessionOptions(), []
    settings.intra_op_num_threads = 1
    for guard_sizes in (True, False):
        options = {"dynamic_shapes": shapes, "guard_sizes": guard_sizes, "verify": False}
        proto = dispatch.export(model, example, **options).model_proto
        session = onnxruntime.InferenceSession(proto.SerializeToString(), settings)
        feeds = {item.name: x.numpy() for item, x in zip(proto.graph.input, example, strict=True)}
        runs.append(lambda session=session, feeds=feeds: session.run(None, feeds))
    guarded, plain = timing.medians(runs, 101)
    return guarded / plain


def main():
    missed = False
    for name in ("BERT-base", "ResNet-50"):
        rounds = [
            [
                timing.in_new_process(__spec__.name, "export", name, whose)
                for whose in ("ours", "torch")
            ]
            for _ in range(ROUNDS)
        ]
        ours, theirs = (statistics.median(item[side][0] for item in rounds) for side in (0, 1))
        memory = timing.in_new_process(__spec__.name, "export", name, "ours", True)[1]
        print(f"{name}: {ours:.1f} s, torch {theirs:.1f} s, ratio {ours / theirs:.2f}", end="; ")
        print(f"memory grew by {memory:.2f} times the weights", flush=True)
        missed |= ours > theirs or (name == "BERT-base" and memory > 2.5)
    for name in ("BERT-base", "Llama"):
        ratio = share_of_guards(name)
        print(f"{name} with guards takes {ratio:.3f} times as long as without", flush=True)
        missed |= ratio >= 1.01
    raise SystemExit(missed)


if __name__ == "__main__":
    main()
