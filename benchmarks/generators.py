"""Our generators beside those of onnxruntime-genai's builder: time, size and accuracy.

python -m benchmarks.generators [--model NAME] [--folder KEEP] [--precisions float32 int4]

Both run on one thread, in turns, and times are the processor's. Folders that exist are reused.
"""

import argparse
import json
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
import onnx
import torch
import transformers

import dispatch

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BUILDERS_NAMES = {"float32": "fp32", "int4": "int4"}


def build(name, precision, folder, model):
    """Return the builder's folder and ours."""
    theirs, ours = folder / f"builder-{precision}", folder / f"dispatch-{precision}"
    if not theirs.exists():
        command = [
            sys.executable,
            "-m",
            "onnxruntime_genai.models.builder",
            "-m",
            name,
            "-e",
            "cpu",
        ]
        command += ["-p", BUILDERS_NAMES[precision], "-o", theirs, "-c", folder / "downloads"]
        subprocess.run([*command, "--extra_options", "hf_token=false"], check=True)
    if not ours.exists():
        narrow = None if precision == "float32" else precision
        print(dispatch.export_generator(model, ours, precision=narrow), file=sys.stderr)
    return theirs, ours


def load(folder):
    import onnxruntime_genai as genai

    config = genai.Config(str(folder))
    options = {"session_options": {"intra_op_num_threads": 1}}
    config.overlay(json.dumps({"model": {"decoder": options}}))
    model = genai.Model(config)

    def start(length):
        settings = genai.GeneratorParams(model)
        settings.set_search_options(min_length=length, max_length=length, do_sample=False)
        return genai.Generator(model, settings)

    return start


def seconds(function, *arguments):
    started = time.process_time()
    function(*arguments)
    return time.process_time() - started


def race(models, prompt, tokens, rounds):
    """Return each model's median seconds for the prompt, and for a token after it."""
    times = [([], []) for _ in models]
    for number in range(rounds):
        turns = [
            (start(len(prompt) + tokens + 2), own) for start, own in zip(models, times, strict=True)
        ]
        turns = turns[:: -1 if number % 2 else 1]
        for generator, (prompts, _) in turns:
            prompts.append(seconds(generator.append_tokens, prompt))
            generator.generate_next_token()
        # A few tokens at a time, so that each has the processor's caches to itself for a while.
        for _ in range(tokens // 8):
            for generator, (_, steps) in turns:
                steps += [seconds(generator.generate_next_token) for _ in range(8)]
    return [tuple(map(statistics.median, own)) for own in times]


def logits_on(start, tokens):
    """Feed a text one token at a time, and return the logits after each."""
    generator, found = start(len(tokens) + 1), []
    for token in tokens:
        generator.append_tokens([token])
        found.append(torch.tensor(generator.get_logits()).flatten())
    return torch.stack(found)


def accuracy(actual, expected):
    """Return the relative error of the centred logits, the KL divergence, and equal choices."""
    ours, eager = (item - item.mean(1, keepdim=True) for item in (actual, expected))
    logs = [item.double().log_softmax(1) for item in (actual, expected)]
    divergence = torch.nn.functional.kl_div(*logs, log_target=True, reduction="batchmean")
    agreement = (actual.argmax(1) == expected.argmax(1)).float().mean()
    return float((ours - eager).norm() / eager.norm()), float(divergence), float(agreement)


def bytes_per_token(folder, length):
    """Count what a token must read: each product's weights and scales, and the whole cache."""
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    shapes = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    shapes |= {
        n.output[0]: shapes[n.input[0]]
        for n in model.graph.node
        if n.input[:1] and n.input[0] in shapes
    }
    count = 0
    for node in model.graph.node:
        if node.op_type == "MatMulNBits":
            count += np.prod(shapes[node.input[1]]) + 4 * np.prod(shapes[node.input[2]])
        elif node.op_type in ("MatMul", "Conv") and node.input[1] in shapes:
            count += 4 * np.prod(shapes[node.input[1]])
    cache = json.loads((folder / "genai_config.json").read_bytes())["model"]["decoder"]
    heads = 2 * cache["num_hidden_layers"] * cache["num_key_value_heads"]
    return count + 4 * heads * cache["head_size"] * length


def bandwidth():
    """Return the bytes a second that one thread reads from memory, at best."""
    data = torch.ones(2**27)
    readers = (data.sum, data.max, lambda: data.view(2**17, -1) @ data[:1024])
    return data.nbytes / min(seconds(read) for read in readers for _ in range(3))


def unseen_text():
    """Return English that no export has seen: the start of Python's own reference manual."""
    from pydoc_data.topics import topics

    return " ".join(" ".join(topics[name] for name in ("objects", "exceptions", "naming")).split())


def main():
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("--model", default=MODEL)
    add("--folder", type=pathlib.Path, help="keep the generators here, or reuse them")
    add("--precisions", nargs="+", default=list(BUILDERS_NAMES), choices=BUILDERS_NAMES)
    add("--prompt", type=int, default=1024, help="its length in tokens")
    add("--tokens", type=int, default=64, help="how many to generate in each round")
    add("--rounds", type=int, default=5)
    add("--compared", type=int, default=256, help="how many tokens' logits to compare")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    text = transformers.AutoTokenizer.from_pretrained(arguments.model)(unseen_text()).input_ids
    prompt, compared = (
        np.resize(text, arguments.prompt).astype(np.int32),
        text[: arguments.compared],
    )
    with torch.no_grad():
        expected = model(torch.tensor([compared])).logits[0]
    speed = bandwidth()
    print(f"One thread reads {speed / 1e9:.1f} GB/s.\n")
    print(
        "| Model | Prompt, s | Token, ms | Of the memory's speed | MB | Error | KL | Same token |"
    )
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        (parent := arguments.folder or pathlib.Path(scratch)).mkdir(exist_ok=True)
        for precision in arguments.precisions:
            folders = build(arguments.model, precision, parent, model)
            models = [load(folder) for folder in folders]
            times = race(models, prompt, arguments.tokens, arguments.rounds)
            sizes = [sum(x.stat().st_size for x in item.glob("model.onnx*")) for item in folders]
            for folder, start, (first, each), size in zip(
                folders, models, times, sizes, strict=True
            ):
                share = bytes_per_token(folder, len(prompt) + arguments.tokens // 2) / speed / each
                error, divergence, agreement = accuracy(logits_on(start, compared), expected)
                print(
                    f"| {folder.name} | {first:.2f} | {each * 1e3:.2f} | {share:.0%} | "
                    f"{size / 1e6:.0f} | {error:.2g} | {divergence:.2g} | {agreement:.0%} |"
                )
            first, each = (ours / theirs for theirs, ours in zip(*times, strict=True))
            print(f"| ratio | {first:.3f} | {each:.3f} | | {sizes[1] / sizes[0]:.3f} | | | |")


if __name__ == "__main__":
    main()
