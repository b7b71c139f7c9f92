"""Sweep transformers' decoders: export each as a generator, and run it in onnxruntime-genai.

Verdicts are kept in a file as they come, so a run that was stopped resumes.
"""

import argparse
import collections
import json
import os
import pathlib
import re
import signal
import sys
import tempfile

import numpy as np
import torch

import dispatch
from conformance import shrinking, sweep
from conformance.architectures import NOT_BUILT, RESULTS, SECONDS_PER_TYPE
from conformance.judging import FAILS_LATE, REFUSED, RIGHT, VERDICTS, WRONG

FAMILIES = ("causal", "experts")
LEAST_RIGHT = 35 / 42
# The lengths of the prompts that are given together. Export verifies with other ones.
BATCHES = [(7,), (19,), (3, 11, 5)]
NEW_TOKENS = 12


def generate(folder, prompts, count=NEW_TOKENS):
    """Return each prompt's greedy continuation, which ends early with an end token."""
    import onnxruntime_genai as genai

    settings = json.loads(pathlib.Path(folder, "genai_config.json").read_bytes())["model"]
    padded = torch.nn.utils.rnn.pad_sequence(prompts, True, settings["pad_token_id"]).numpy()
    model = genai.Model(str(folder))
    options = genai.GeneratorParams(model)
    length = padded.shape[1] + count
    options.set_search_options(batch_size=len(prompts), max_length=length, do_sample=False)
    generator, steps = genai.Generator(model, options), []
    generator.append_tokens(padded.astype(np.int32))
    while not generator.is_done():
        generator.generate_next_token()
        steps.append(generator.get_next_tokens().tolist())
    return [_until(row, np.ravel(settings["eos_token_id"])) for row in zip(*steps, strict=True)]


@torch.no_grad()
def generate_in_eager(model, prompt, count=NEW_TOKENS):
    """Return the same from eager, which reads the whole text for each token."""
    tokens = prompt[None]
    for _ in range(count):
        tokens = torch.cat([tokens, model(tokens, use_cache=False).logits[:, -1:].argmax(2)], 1)
    return _until(tokens[0, len(prompt) :].tolist(), np.ravel(model.generation_config.eos_token_id))


def _until(tokens, ends):
    last = next((place for place, token in enumerate(tokens) if token in ends), len(tokens))
    return list(tokens[: last + 1])


def judge(_, family, model_type):
    """Return (verdict, detail) for one model type. The detail of a right one is its cache."""
    signal.alarm(SECONDS_PER_TYPE)
    try:
        model = shrinking.build(family, model_type)
        batches = [[torch.randint(3, shrinking.VOCABULARY, (n,)) for n in each] for each in BATCHES]
        expected = [[generate_in_eager(model, prompt) for prompt in batch] for batch in batches]
    except Exception as error:
        return NOT_BUILT, f"{error!r:.400}"
    with tempfile.TemporaryDirectory() as parent:
        try:
            report = dispatch.export_generator(model, folder := pathlib.Path(parent, "model"))
        except Exception as error:
            return REFUSED, f"{type(error).__name__}: {error}"[:2500]
        notes = [item.headline for item in report.diagnostics if item.code in ("AD605", "AD606")]
        for batch, wanted in zip(batches, expected, strict=True):
            try:
                if (actual := generate(folder, batch)) != wanted:
                    return WRONG, f"{actual} where eager has {wanted}"
            except Exception as error:
                return REFUSED if "requires " in str(error) else FAILS_LATE, str(error)
    return RIGHT, "; ".join(note for note in notes if "tokenizer" not in note)


def main(words=None):
    """Print the counts and each remark, and return whether the goal is met."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", type=re.compile, default="", metavar="REGEX")
    parser.add_argument("--fresh", action="store_true", help="judge the chosen types again")
    parser.add_argument("--results", type=pathlib.Path, default=RESULTS, metavar="FOLDER")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    arguments = parser.parse_args(words)
    cases = [
        (family, name) for family in FAMILIES for name in shrinking.FAMILIES[family][1].split()
    ]
    cases = [case for case in cases if arguments.only.search(case[1])]
    arguments.results.mkdir(parents=True, exist_ok=True)
    path = arguments.results / "generators.jsonl"
    if arguments.fresh:
        sweep.forget(path, cases)
    found = sweep.run(None, cases, path, max(arguments.workers, 1), judge)
    counts = collections.Counter(verdict for verdict, _ in found.values())
    print(", ".join(f"{counts[verdict]} {verdict}" for verdict in (*VERDICTS, NOT_BUILT)))
    for (_, model_type), (verdict, detail) in found.items():
        if detail:
            print(f"{model_type}: {verdict}: {' '.join(detail.split()):.200}")
    return counts[RIGHT] >= LEAST_RIGHT * len(cases) > 0 and not counts[FAILS_LATE] + counts[WRONG]


if __name__ == "__main__":
    sys.exit(not main())
