"""Plain Python for functions that loop or branch inside. It is rewritten, as a model's code is."""

from typing import Any

import torch


def copied(items: Any) -> list[Any]:
    """Put the items into a new list, one by one."""
    return [item for item in items]  # noqa: C416


def total(items: Any, start: Any = 0) -> Any:
    """`sum`."""
    for item in items:
        start = start + item
    return start


def is_among(key: Any, items: Any) -> bool:
    """`in`."""
    return any(item == key for item in items)


def check(condition: Any, message: Any = None) -> None:
    """`torch._check` and `torch._assert`."""
    if not condition:
        raise RuntimeError(message() if callable(message) else message or "a check failed")


def cond(pred: Any, true_fn: Any, false_fn: Any, operands: Any = ()) -> Any:
    """`torch.cond`."""
    return true_fn(*operands) if pred else false_fn(*operands)


def while_loop(cond_fn: Any, body_fn: Any, carried_inputs: Any) -> Any:
    """`torch.while_loop`."""
    carried = tuple(carried_inputs)
    while cond_fn(*carried):
        carried = tuple(body_fn(*carried))
    return carried


def checkpoint(function: Any, *args: Any, use_reentrant: Any = None, **kwargs: Any) -> Any:
    """`torch.utils.checkpoint.checkpoint`, which only matters for gradients."""
    for name in ("preserve_rng_state", "context_fn", "determinism_check", "debug", "early_stop"):
        kwargs.pop(name, None)
    return function(*args, **kwargs)


def pad_sequence(
    sequences: Any, batch_first: bool = False, padding_value: Any = 0.0, padding_side: str = "right"
) -> torch.Tensor:
    """`pad_sequence`, whose own form fixes every length."""
    longest = 0
    for item in sequences:
        longest = torch.sym_max(longest, item.shape[0])
    rows = []
    for item in sequences:
        padding = item.new_full((longest - item.shape[0], *item.shape[1:]), padding_value)
        row = torch.cat([item, padding] if padding_side == "right" else [padding, item])
        rows.append(row.reshape(longest, *item.shape[1:]))
    return torch.stack(rows, 0 if batch_first else 1)
