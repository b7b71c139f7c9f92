"""The shapes of results that torch cannot work out without values, and so cannot capture."""

import contextlib

import torch
from torch import Tensor

from dispatch._torch import internals


def _least_squares_shapes(
    self: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Give eager's shapes for matrices of full rank."""
    driver = (driver or ("gelsy" if self.device.type == "cpu" else "gels")).lower()
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise ValueError(f"torch.linalg.lstsq has no driver {driver!r}")
    has_vectors = b.ndim == 1 or (b.ndim == self.ndim - 1 and b.shape == self.shape[:-1])
    sides = b.unsqueeze(-1) if has_vectors else b
    rows, columns = self.shape[-2:]
    internals.assume(
        rows == sides.shape[-2], lambda: "lstsq needs as many rows in `b` as in `input`"
    )
    own = self.shape[:-2]
    batch = torch.broadcast_shapes(own, sides.shape[:-2])
    width, has_values = sides.shape[-1], driver in ("gelsd", "gelss")
    # The solution's columns are contiguous, which decides whether a later `view` is legal.
    solution = self.new_empty((*batch, width, columns)).mT
    return (
        solution.squeeze(-1) if has_vectors else solution,
        self.new_empty((*batch, width) if driver != "gelsy" and rows > columns else (0,)),
        self.new_empty(own if driver != "gels" else (0,), dtype=torch.int64),
        self.new_empty((*own, torch.sym_min(rows, columns)) if has_values else (0,)),
    )


def _packed_qr_shapes(self: Tensor) -> tuple[Tensor, Tensor]:
    *batch, rows, columns = self.shape
    packed = self.new_empty((*batch, columns, rows)).mT
    return packed, self.new_empty((*batch, torch.sym_min(rows, columns)))


# torch refuses a registration if it has shapes of its own by now, and then those serve.
with contextlib.suppress(RuntimeError):
    torch.library.register_fake("aten::linalg_lstsq", _least_squares_shapes)
with contextlib.suppress(RuntimeError):
    torch.library.register_fake("aten::geqrf", _packed_qr_shapes)
