"""The tensors and numbers that differ between paths: what each path gives, and what they share."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch

from dispatch._torch import internals, shape_facts
from dispatch._torch.shape_facts import Saved
from dispatch.capture.control_flow import sequences
from dispatch.capture.control_flow.errors import Unmergeable
from dispatch.capture.control_flow.outcomes import Moment, Path
from dispatch.capture.control_flow.paths import Paths
from dispatch.capture.control_flow.record.steps import Step
from dispatch.capture.control_flow.state import State


@dataclasses.dataclass(eq=False)
class Port:
    """One result of a branch, or one value that a loop carries. A number travels as a tensor.

    Attributes:
        sources: For each path, a function that gives the value there, or None if it is not read.
        aliased: The tensors whose memory it has in eager, on some path.
        given: The values themselves, by the number of the path.
        value: The merged tensor or number.
        example: A fake tensor of the dtype and shape that it travels with.
    """

    name: str
    sources: list[Callable[[], Any] | None]
    aliased: list[torch.Tensor]
    given: dict[int, Any] = dataclasses.field(default_factory=dict)
    results: dict[int, Step] = dataclasses.field(default_factory=dict)
    value: Any = None
    example: Any = None
    step: Step | None = None

    def numbers(self) -> list[dict[int, Any]]:
        """Return each size, or the number itself, as an expression on each path."""
        parts = {
            path: [*map(shape_facts.as_made, value.shape if torch.is_tensor(value) else [value])]
            for path, value in self.given.items()
        }
        return [dict(zip(parts, sizes, strict=True)) for sizes in zip(*parts.values(), strict=True)]


class Ports:
    """Gives ports their values. The state is at the start of the region before and after."""

    def __init__(self, state: State, explorer: Paths, start: Moment, paths: Sequence[Path]) -> None:
        self._state, self._explorer, self._start, self._paths = state, explorer, start, paths
        # For each number as the paths have it, the expression that they share, or else its bounds.
        self._shared: dict[Any, Any] = {}
        self._bounds: dict[Any, list[tuple[int | None, int | None]]] = {}
        self._fresh: dict[Any, Any] = {}
        self.signature: list[Any] = []

    def collect(self, ports: list[Port], outer: Saved, is_loop: bool) -> list[Port]:
        """Have each path give its values, and return the ports that must really travel."""
        for number in self._visited():
            for port in ports:
                if (source := port.sources[number]) is not None:
                    port.given[number] = source()
                    tensor = sequences.as_tensor(port.given[number])
                    port.results[number] = self._state.recorder.step_of(tensor)
        for port in ports:
            _check_types(port)
        self._compare([sizes for port in ports for sizes in port.numbers()], outer, is_loop)
        for number in self._visited() if any(None in port.sources for port in ports) else ():
            for port in ports:
                if number not in port.given:
                    like = next(iter(port.results.values())).value
                    sizes = [self._known(sizes) for sizes in port.numbers()][: like.ndim]
                    unread = torch.zeros(
                        [size or 0 if type(size) is not torch.SymInt else size for size in sizes],
                        dtype=like.dtype,
                    )
                    port.results[number] = self._state.recorder.step_of(unread)
        self._state.facts.restore(outer)
        self._state.facts.skip_names(shape_facts.names_used([path.facts for path in self._paths]))
        for port in ports:
            self._make_value(port, is_loop)
        return [port for port in ports if port.example is not None]

    def bind(self, port: Port, step: Step, join: Any) -> None:
        """Say which step gives a port's value."""
        state, port.step = self._state, step
        state.symbols.note_result(step)
        if torch.is_tensor(port.value):
            slot = state.aliases.add_owner(port.value, step)
            state.aliases.overlap(slot, [*map(state.recorder.slot_of, port.aliased)], join)
            state.recorder.has_lost_gradients |= any(
                item.requires_grad for item in port.aliased if item.grad_fn
            )
        else:
            item = torch.ops.aten._local_scalar_dense.default
            state.symbols.note_result(state.tape.add(item, (step,), port.value))

    def _visited(self) -> Any:
        for number, path in enumerate(self._paths):
            self._explorer.resume(self._start, path)
            yield number
            self._explorer.leave(self._start, path)

    def _compare(self, numbers: list[dict[int, Any]], outer: Saved, is_loop: bool) -> None:
        """Find for each number an older expression that equals it on every path, by its facts."""
        facts, choices = self._state.facts, {}
        for sizes in numbers:
            key = _key(sizes)
            older = [e for e in dict.fromkeys(sizes.values()) if shape_facts.is_older(e, outer)]
            if len(sizes) < len(self._paths) and not self._is_integer(sizes):
                older = [item for item in older if not item.free_symbols]
            if older and len({*sizes.values()}) == 1:
                self._shared[key] = older[0]
            else:
                choices[key], self._bounds[key] = older if self._is_integer(sizes) else [], []
        for number, path in enumerate(self._paths) if choices else ():
            facts.restore(path.facts)
            for key, older in choices.items():
                if (own := dict(key).get(number)) is not None and own.is_integer:
                    self._bounds[key].append(facts.bounds(own))
                    is_same = (facts.decided(sympy.Eq(item, own)) is sympy.true for item in older)
                    older[:] = [item for item, same in zip(older, is_same, strict=True) if same]
        self._shared |= {key: older[0] for key, older in choices.items() if older}
        facts.restore(self._start.facts)

    def _is_integer(self, sizes: dict[int, Any]) -> bool:
        return all(getattr(size, "is_integer", False) for size in sizes.values())

    def _known(self, sizes: dict[int, Any], kind: type = int) -> Any:
        if (expression := self._shared.get(_key(sizes))) is None:
            return None
        if not expression.free_symbols:
            return kind(expression)
        return self._state.facts.number(expression, kind)

    def _make_value(self, port: Port, is_loop: bool) -> None:
        first, like = next(iter(port.given.values())), next(iter(port.results.values())).value
        is_tensor = torch.is_tensor(first)
        kind = int if is_tensor else shape_facts.kind_of(first)
        numbers, pattern = [], list[Any]()
        for sizes in port.numbers():
            if (number := self._known(sizes, kind)) is None:
                is_unread = len(sizes) < len(self._paths)
                low, high = self._range(sizes, is_tensor, is_loop) if kind is int else (None, None)
                key = kind, _key(sizes)
                if key not in self._fresh:
                    low = 0 if is_unread and is_tensor else low
                    self._fresh[key] = self._new_number(sizes, kind, low, high, is_loop)
                number = self._fresh[key]
                pattern.append(([*self._fresh].index(key), low))
            else:
                pattern.append(str(number))
            numbers.append(number)
        self.signature.append((port.name, like.dtype, pattern))
        if is_tensor or type(pattern[0]) is tuple:
            shape = numbers if is_tensor else []
            port.example = self._state.tracing.fake(shape, like.dtype, like.device)
        port.value = port.example if is_tensor else numbers[0]

    def _range(self, sizes: dict[int, Any], is_size: bool, is_loop: bool) -> tuple[Any, Any]:
        lows, highs = zip(*self._bounds[_key(sizes)], strict=True)
        low = None if None in lows else min(lows)
        low = max(low or 0, 0) if is_size else low
        if is_loop:
            # A bound that moved with each iteration would never settle.
            return None if low is None or low < 0 else min(low, 1), None
        return low, None if None in highs else max(highs)

    def _new_number(self, sizes: Any, kind: type, low: Any, high: Any, is_loop: bool) -> Any:
        questions = self._state.questions
        number = questions.fresh(kind, low, high)
        symbol = internals.expression_of(number)
        if not is_loop and kind is not bool:
            if all(size.is_number for size in sizes.values()):
                questions.values[symbol] = [*dict.fromkeys(sizes.values())]
            taken = [n for n in sizes if not any(f.is_untaken for f in self._paths[n].forks)]
            if len(taken) == 1 and (example := questions.in_example(sizes[taken[0]])) is not None:
                questions.examples[symbol] = example
        return number


def _key(sizes: dict[int, Any]) -> Any:
    return tuple(sizes.items())


def _check_types(port: Port) -> None:
    values = [step.value for step in port.results.values()]
    for quality, found in [
        ("dtype", sorted({str(value.dtype) for value in values})),
        ("rank", sorted({str(value.ndim) for value in values})),
    ]:
        if len(found) > 1:
            cause = f"{port.name} has {quality} {found[0]} on one path, and {found[1]} on another"
            raise Unmergeable(cause)
