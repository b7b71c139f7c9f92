import logging
import os
import sys

import hypothesis
import pytest
import torch

import dispatch
from dispatch.cli.main import main
from dispatch.matching.overload import CRASHES

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """What runtimes answered in other runs must not count, nor the user's cache be written."""
    os.environ["ATEN_DISPATCH_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def supplements_do_not_crash():
    """A supplement may decline a call, but any other exception in one fails the test."""
    crashes, listener = [], logging.Handler()
    listener.emit = lambda record: crashes.append(listener.format(record))
    CRASHES.addHandler(listener)
    CRASHES.setLevel(logging.DEBUG)
    yield crashes
    CRASHES.removeHandler(listener)
    assert not crashes, "\n".join(crashes)


@pytest.fixture
def without_control_flow(monkeypatch):
    """Leave a model as torch.export captures it, as happens where its Python cannot be followed."""

    def refuse(*args, **kwargs):
        raise dispatch.DispatchError([])

    monkeypatch.setattr("dispatch.capture.control_flow.capturing.capture", refuse)


@pytest.fixture
def registry():
    return dispatch.Registry.from_torchlib()


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in an empty folder, and return its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*words):
        return main([str(word) for word in words]), *capsys.readouterr()

    return run
