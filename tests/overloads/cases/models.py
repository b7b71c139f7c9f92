"""Grouped products and recurrent layers."""

import pytest
import torch
from torch import nn

from dispatch.capture.substitutes import substitution  # noqa: F401  (it defines dispatch::grouped_mm

pytest.importorskip("transformers.integrations.moe")

ENDS = torch.tensor([8, 8, 24], dtype=torch.int32)


def whole(*shape, dtype=torch.bfloat16):
    """Small integers, whose products are exact in any float."""
    return torch.randint(-3, 4, shape).to(dtype)


def grouped(left, right, ends):
    return torch._grouped_mm(left, right, ends)


def grouped_cases(dtype):
    shapes = [((24, 8), (3, 8, 16)), ((3, 8, 16), (16, 24)), ((8, 24), (24, 16))]
    return [(grouped, whole(*a, dtype=dtype), whole(*b, dtype=dtype), ENDS) for a, b in shapes]


class Recurrent(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer
        self.eval()

    def forward(self, x, lengths=None):
        if lengths is None:
            return self.layer(x)
        packed, states = self.layer(nn.utils.rnn.pack_padded_sequence(x, lengths, False, False))
        return nn.utils.rnn.pad_packed_sequence(packed, padding_value=7), states


def recurrent_cases(kind, *lengths, **options):
    deep = kind(3, 4, num_layers=2, bidirectional=True, **options)
    # ONNX Runtime has no recurrent kernel for float64.
    wide = kind(3, 4, bias=False, bidirectional=True, batch_first=not lengths, **options).double()
    x = torch.randn(5, 3, 3)
    return [(Recurrent(deep), x, *lengths), (Recurrent(wide), x.double(), *lengths)]


CASES = {
    "aten::_grouped_mm": grouped_cases(torch.bfloat16),
    "dispatch::grouped_mm": grouped_cases(torch.float32),
    "dispatch::broadcast_mask": [
        (lambda mask: torch.ops.dispatch.broadcast_mask(mask > 0, -2, 3), torch.randn(2, 1, 4))
    ],
    "transformers::grouped_mm_fallback": [
        (torch.ops.transformers.grouped_mm_fallback, torch.randn(30, 5), torch.randn(3, 5, 2), ENDS)
    ],
}
for form, lengths in {"input": (), "data": (torch.tensor([2, 4, 1]),)}.items():
    CASES[f"aten::lstm.{form}"] = [
        *recurrent_cases(nn.LSTM, *lengths),
        recurrent_cases(nn.LSTM, *lengths, proj_size=2)[0],
    ]
    CASES[f"aten::gru.{form}"] = recurrent_cases(nn.GRU, *lengths)
    CASES[f"aten::rnn_tanh.{form}"] = recurrent_cases(nn.RNN, *lengths)
    CASES[f"aten::rnn_relu.{form}"] = recurrent_cases(nn.RNN, *lengths, nonlinearity="relu")

# Without a supplement, torch's decomposition serves at one length.
RIGHT_WITHOUT = {"aten::lstm.input"}
