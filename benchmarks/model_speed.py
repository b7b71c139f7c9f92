"""Times whole models in ONNX Runtime on one thread, beside torch's export and eager.

python -m benchmarks.model_speed [bert llama vit decoding] [--width 256] [--heads 4]
"""

import argparse
import functools
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time
import warnings

import numpy as np
import onnxruntime
import torch
import transformers
from onnxscript.rewriter import ort_fusions

import dispatch
from benchmarks import generation, models

TOKENS = 512
# Each sequence of the batch is padded from this many tokens.
LENGTHS = (512, 416, 320, 224)
LAYERS = 4
GOAL, CONTRIB_GOAL = 0.95, 0.8


def build(name, width, heads):
    """Return a randomly initialised model, its inputs and their dynamic axes."""
    torch.manual_seed(0)
    sizes = {"hidden_size": width, "num_attention_heads": heads, "num_hidden_layers": LAYERS}
    if name == "vit":
        # 7 rows of 73 patches and the class token.
        image = (7 * 16, 73 * 16)
        config = transformers.ViTConfig(intermediate_size=4 * width, image_size=image, **sizes)
        model = models.FirstOutput(transformers.AutoModel.from_config(config), ["pixel_values"])
        return model.eval(), (torch.randn(len(LENGTHS), 3, *image),), ({0: "batch"},)
    sizes |= {"vocab_size": 1000, "use_cache": False}
    if name == "bert":
        config = transformers.BertConfig(intermediate_size=4 * width, **sizes)
    else:
        inner, shared = 8 * width // 3 // 16 * 16, heads // 2
        config = transformers.LlamaConfig(
            intermediate_size=inner, num_key_value_heads=shared, **sizes
        )
    model = transformers.AutoModel.from_config(config)
    mask = (torch.arange(TOKENS) < torch.tensor(LENGTHS)[:, None]).long()
    inputs = torch.randint(1000, mask.shape), mask
    wrapped = models.FirstOutput(model, ["input_ids", "attention_mask"])
    return wrapped.eval(), inputs, models.dynamic_shapes(name)


def load(path):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, settings)


def runner(path, arrays):
    session = load(path)
    feeds = {item.name: array for item, array in zip(session.get_inputs(), arrays, strict=True)}
    return lambda: session.run(None, feeds)[0]


def peak_megabytes(path):
    """Return what loading and running a model adds to the peak of a new process."""
    code = """
import sys, numpy, onnxruntime
from benchmarks.timing import peak_megabytes
arrays, settings = list(numpy.load(sys.argv[2]).values()), onnxruntime.SessionOptions()
settings.intra_op_num_threads = 1
before = peak_megabytes()
session = onnxruntime.InferenceSession(sys.argv[1], settings)
session.run(None, {item.name: array for item, array in zip(session.get_inputs(), arrays)})
print(peak_megabytes() - before)
"""
    command = [sys.executable, "-c", code, path, path.with_name("inputs.npz")]
    return float(subprocess.check_output(command))


def interleaved(functions, rounds):
    """Return each function's median processor time, and its median ratio to the first's."""
    times = []
    for _ in range(rounds):
        stamps = [time.process_time()]
        for function in functions.values():
            function()
            stamps.append(time.process_time())
        times.append(np.diff(stamps))
    ratios = np.median([row / row[0] for row in times], axis=0)
    return dict(zip(functions, zip(np.median(times, axis=0), ratios, strict=True), strict=True))


def whole_model(name, folder, arguments):
    """Print a model's figures, and return the ratios to torch's export."""
    model, inputs, shapes = build(name, arguments.width, arguments.heads)
    paths = {label: folder / f"{label}.onnx" for label in ("torch", "ours", "contrib")}
    common = {"dynamic_shapes": shapes, "opset_version": arguments.opset, "verbose": False}
    torch.onnx.export(model, inputs, paths["torch"], **common)
    for label in ("ours", "contrib"):
        contrib = label == "contrib"
        dispatch.export(
            model, inputs, paths[label], target="onnxruntime", contrib=contrib, **common
        )
    arrays = [item.numpy() for item in inputs]
    np.savez(folder / "inputs.npz", *arrays)
    runs = {label: runner(path, arrays) for label, path in paths.items()}
    runs["eager"] = torch.no_grad()(lambda: model(*inputs).numpy())
    expected = runs["eager"]()
    for label, run in runs.items():
        np.testing.assert_allclose(run(), expected, rtol=1e-4, atol=1e-4, err_msg=label)
    figures = interleaved(runs, arguments.rounds)
    for label, (seconds, ratio) in figures.items():
        memory = f"{peak_megabytes(paths[label]):.0f}" if label in paths else ""
        print(f"| {name} | {label} | {1e3 * seconds:.1f} | {ratio:.3f} | {memory} |", flush=True)
    return figures["ours"][1], figures["contrib"][1]


class FlatCache(torch.nn.Module):
    """torch's exporter takes a cache only as plain tensors."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens, mask, past):
        cache = transformers.DynamicCache()
        for layer, pair in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(*pair, layer)
        logits = self.model(tokens, attention_mask=mask, past_key_values=cache).logits
        return logits, [item for layer in cache.layers for item in (layer.keys, layer.values)]


def export_with_ort_fusions(model, path):
    config, free = model.config, torch.export.Dim.DYNAMIC
    # One symbol for all layers keeps torch's capture short.
    batch, seen = torch.export.dims("batch", "seen")
    layers = range(config.num_hidden_layers)
    names = [f"past_key_values.{layer}.{part}" for layer in layers for part in ("key", "value")]
    past = [torch.zeros(2, config.num_key_value_heads, 4, config.head_dim) for _ in names]
    program = torch.onnx.export(
        FlatCache(model).eval(),
        (torch.ones(2, 3, dtype=torch.long), torch.ones(2, 7, dtype=torch.long), past),
        input_names=["input_ids", "attention_mask", *names],
        dynamic_shapes=(
            {0: batch, 1: free},
            {0: batch, 1: free},
            [{0: batch, 2: seen}] * len(past),
        ),
        verbose=False,
    )
    program.model, counts = ort_fusions.optimize_for_ort(program.model)
    print("ort_fusions made", {name: count for name, count in counts.items() if count})
    program.save(path, external_data=True)


def decoding(folder, arguments):
    """Print the time per token after a prompt, and return whether ours is the shortest."""
    model = transformers.AutoModelForCausalLM.from_pretrained(
        generation.MODEL, dtype=torch.float32, num_hidden_layers=arguments.layers
    )
    exports = {
        "torch with ort_fusions": lambda path: export_with_ort_fusions(model, path),
        "contrib": lambda path: generation.export(model, path, contrib=True),
    }
    steps = {}
    for label, export in exports.items():
        path = folder / f"{arguments.layers} layers, {label}.onnx"
        if not path.exists():
            export(path)
        steps[label] = generation.onnx_decoder(load(path))
    steps["eager"] = generation.eager_decoder(model)
    torch.manual_seed(0)
    prompt = torch.randint(model.config.vocab_size, (1, arguments.prompt))
    logits = {label: [step(prompt)[0, -1]] for label, step in steps.items()}

    def next_token(label):
        logits[label].append(steps[label](logits[label][-1].argmax().view(1, 1))[0, -1])

    figures = interleaved({label: functools.partial(next_token, label) for label in steps}, 32)
    for label, (seconds, ratio) in figures.items():
        torch.testing.assert_close(logits[label], logits["eager"], rtol=1e-3, atol=1e-3)
        print(f"| decoding | {label} | {1e3 * seconds:.1f} | {ratio:.3f} | |", flush=True)
    return min(figures, key=lambda label: figures[label][1]) == "contrib"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["bert", "llama", "vit", "decoding"])
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--heads", type=int, default=4)
    parser.add_argument("--opset", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--prompt", type=int, default=128, help="tokens before decoding")
    parser.add_argument("--layers", type=int, default=LAYERS, help="how many of SmolLM2's 30")
    parser.add_argument("--keep", type=pathlib.Path, help="keep the decoders here, or reuse them")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    print("| Model | Export | ms | Over torch's | Peak MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = pathlib.Path(scratch)
        names = [name for name in arguments.names if name != "decoding"]
        ratios = [whole_model(name, folder, arguments) for name in names]
        is_ahead = names == arguments.names or decoding(arguments.keep or folder, arguments)
    missed = [] if is_ahead else ["decoding"]
    if ratios:
        worst, mean = max(row[0] for row in ratios), statistics.mean(row[1] for row in ratios)
        print(
            f"worst {worst:.3f} (goal {GOAL}); mean with contrib {mean:.3f} (goal {CONTRIB_GOAL})"
        )
        missed += ["worst"] * int(worst > GOAL) + ["mean"] * int(mean > CONTRIB_GOAL)
    assert not missed, missed


if __name__ == "__main__":
    main()
