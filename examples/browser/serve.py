"""Exports all-MiniLM-L6-v2, and serves a page that searches sentences with it.

    python examples/browser/serve.py

It needs transformers and npm. The site is built once, and any static server can serve it.
"""

import argparse
import contextlib
import functools
import http.server
import pathlib
import shutil
import subprocess

import torch
import transformers

import dispatch

HERE = pathlib.Path(__file__).parent
MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TARGETS = ("webgpu", "wasm")


class SentenceEncoder(torch.nn.Module):
    """Gives each sentence a unit vector: the mean of its tokens' vectors."""

    def __init__(self):
        super().__init__()
        self.bert = transformers.AutoModel.from_pretrained(MODEL)
        self.eval()

    def forward(self, input_ids, attention_mask):
        tokens = self.bert(input_ids, attention_mask).last_hidden_state
        mask = attention_mask.unsqueeze(-1).to(tokens.dtype)
        return torch.nn.functional.normalize((tokens * mask).sum(1) / mask.sum(1))


def export(site, target):
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokenizer.save_pretrained(site)
    example = tokenizer(["A short one.", "And a longer one."], padding=True, return_tensors="pt")
    axes = {0: "batch", 1: "length"}
    program = dispatch.export(
        SentenceEncoder(),
        (example["input_ids"], example["attention_mask"]),
        site / f"{target}.onnx",
        target=target,
        contrib=True,
        dynamic_shapes=(axes, axes),
        output_names=["vectors"],
    )
    print(f"{target}.onnx: {program.report.summary()}")


def build(site, targets):
    """Make whatever the site lacks."""
    site.mkdir(parents=True, exist_ok=True)
    for name in ("index.html", "search.js", "package.json"):
        shutil.copy(HERE / name, site)
    if (npm := shutil.which("npm")) is None:
        raise SystemExit("npm is missing: install Node.js")
    subprocess.run([npm, "install", "--silent", "--no-audit", "--no-fund"], cwd=site, check=True)
    # There, verification finds the very onnxruntime-web that the page loads.
    with contextlib.chdir(site):
        for target in targets:
            if not (site / f"{target}.onnx").exists():
                export(site, target)


class Handler(http.server.SimpleHTTPRequestHandler):
    def end_headers(self):
        # WebAssembly gets threads only on a page that is isolated from other origins.
        self.send_header("Cross-Origin-Opener-Policy", "same-origin")
        self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        super().end_headers()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--site", type=pathlib.Path, default=HERE / "build", metavar="FOLDER")
    parser.add_argument("--targets", nargs="+", default=TARGETS, choices=TARGETS)
    parser.add_argument("--port", type=int, default=8000, help="0 takes any free one")
    arguments = parser.parse_args()
    build(site := arguments.site.resolve(), arguments.targets)
    handler = functools.partial(Handler, directory=site)
    with http.server.ThreadingHTTPServer(("127.0.0.1", arguments.port), handler) as server:
        print(f"Open http://127.0.0.1:{server.server_port}/", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()


if __name__ == "__main__":
    main()
