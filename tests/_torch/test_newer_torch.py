"""What happens when a later torch moves, changes or drops something."""

import pytest
import torch
from torch.onnx._internal.exporter import _core

import dispatch
from dispatch.overloads import registering
from tests.helpers import codes, refusal, tensor


def test_a_seam_with_other_arguments_is_one_clear_error_on_an_untested_torch(monkeypatch):
    monkeypatch.setattr(_core, "_exported_program_to_onnx_program", lambda: None)
    assert codes(refusal(torch.relu, tensor())) == ["AD403"]
    monkeypatch.setattr(torch, "__version__", "2.99.0+cpu")
    error = refusal(torch.relu, tensor())
    assert codes(error) == ["AD405"] and "2.99.0" in str(error)


def test_a_supplement_for_a_dropped_operator_is_left_out_on_a_later_torch(monkeypatch):
    before = registering.SUPPLEMENTS.custom_overloads()
    with pytest.raises(dispatch.DispatchError, match="no operator"):
        registering.register("aten::dropped")(lambda x: x)
    monkeypatch.setattr(torch, "__version__", "2.99.0")
    registering.register("aten::dropped")(lambda x: x)
    assert registering.SUPPLEMENTS.custom_overloads() == before
