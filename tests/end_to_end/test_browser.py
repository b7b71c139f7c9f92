"""Builds and serves examples/browser with its own command, and searches in Chromium."""

import os
import runpy
import shutil
import subprocess
import sys

import pytest
import torch
import transformers

from tests.helpers import ROOT
from tests.targets.devices.test_runtimes import require

SCRIPT = ROOT / "examples/browser/serve.py"
QUERY = "how to bake bread"
SENTENCES = ["The cat is asleep.", "<b>Knead</b> the dough, and let it rise.", "Café au lait"]
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --disable-dev-shm-usage""".split()


@pytest.fixture
def browser():
    paths = [shutil.which(name) for name in ("chromium", "chromedriver", "npm")]
    require(all(paths), "needs chromium, chromedriver and npm")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = paths[0]
    # Chromium's sandbox does not start as root.
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in FLAGS + ["--no-sandbox"] * is_root:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(paths[1])) as driver:
        yield driver


@pytest.fixture
def address(tmp_path):
    command = [sys.executable, SCRIPT, "--site", tmp_path, "--targets", "wasm", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(line.split()[1] for line in server.stdout if line.startswith("Open "))
        finally:
            server.terminate()


@torch.no_grad()
def eager_scores():
    example = runpy.run_path(str(SCRIPT))
    tokenizer = transformers.AutoTokenizer.from_pretrained(example["MODEL"])
    tokens = tokenizer([QUERY, *SENTENCES], padding=True, return_tensors="pt")
    vectors = example["SentenceEncoder"]()(tokens["input_ids"], tokens["attention_mask"])
    return dict(zip(SENTENCES, (vectors[1:] @ vectors[0]).tolist(), strict=True))


def search(browser, address):
    """Return the page's status line, and its score for each sentence, best first."""
    from selenium.webdriver.support.wait import WebDriverWait

    def find(selector):
        return browser.find_element("css selector", selector)

    def wait_for_status_after(start):
        WebDriverWait(browser, 300).until(lambda _: not find("#status").text.startswith(start))
        return find("#status").text

    browser.get(address)
    assert wait_for_status_after("Loading").startswith("Ready"), find("#status").text
    for selector, text in [("#sentences", "\n\n".join(SENTENCES)), ("#query", QUERY)]:
        find(selector).clear()
        find(selector).send_keys(text)
    find("button").click()
    status = wait_for_status_after("Ready")
    texts, scores = (browser.find_elements("css selector", f"li {tag}") for tag in ("span", "data"))
    pairs = zip(texts, scores, strict=True)
    return status, {text.text: float(score.get_attribute("value")) for text, score in pairs}


@pytest.mark.slow
def test_the_page_gives_eagers_scores(browser, address):
    status, scores = search(browser, address)
    assert status == "Sentences ranked on wasm: 3."
    assert next(iter(scores)) == SENTENCES[1]
    assert scores == pytest.approx(eager_scores(), abs=1e-4)
