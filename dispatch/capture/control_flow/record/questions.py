"""Answers what torch is asked about symbolic numbers, where it does not know.

The model's own question parts the paths. An operator's question only bears on its result's shape,
so it parts them only if the other answer gives another shape.
"""

import contextlib
import itertools
from collections.abc import Callable, Collection
from typing import Any

import sympy
import torch

from dispatch._torch import internals
from dispatch._torch.shape_facts import Facts, as_made, kind_of
from dispatch.capture.control_flow.errors import Refusal
from dispatch.capture.control_flow.record.steps import MARK, Step, Tape, mapped
from dispatch.capture.control_flow.record.symbols import SYMBOLIC, OutOfReach, Symbols

ASSERT = torch.ops.aten._assert_scalar.default
# A number with more possible values than this is not tried at each of them.
_MOST_VALUES = 32
# What an operator's questions take a size to be that depends on the data.
_ORDINARY_SIZE = 48


class Questions:
    """Attributes:
    fork: Takes a condition's step, and returns the answer for the path that is being followed.
    is_conditional: Says whether that path is not taken on every run.
    answers: The conditions that parted this path from others, with their answers.
    values: For a number that was joined from constants, those constants.
    examples: For a number that only the inputs' sizes bear on, its value in the example.
    ranges: What holds on every path for each symbol that is not an input's size.
    """

    fork: Callable[[Step, Any], bool]
    is_conditional: Callable[[], bool]

    def __init__(
        self,
        tape: Tape,
        facts: Facts,
        symbols: Symbols,
        harmless: Collection[str],
        harmful: Collection[str],
        pinned: Collection[str],
    ) -> None:
        self._tape, self._facts, self._symbols, self._harmless = tape, facts, symbols, harmless
        self._harmful, self._pinned = harmful, pinned
        self.values: dict[Any, list[Any]] = {}
        self.examples: dict[Any, Any] = {}
        self.ranges: dict[Any, Any] = {}
        self.is_decomposing = False
        self._names: dict[Any, list[tuple[Any, Step]]] = {}
        self._answers: dict[Any, list[tuple[Step, bool]]] = {}
        self._start = facts.save()
        self._everywhere: dict[Any, None] = {}
        # While an operator's fake kernel runs: its questions with their answers, and its checks.
        self._guesses: dict[Any, Any] | None = None
        self._checks: list[Any] = []

    def fresh(self, kind: type, lowest: int | None = None, highest: int | None = None) -> Any:
        """Return a new symbolic number."""
        number = self._facts.fresh(kind, lowest, highest)
        for symbol in internals.expression_of(number).free_symbols:
            self.ranges[symbol] = self._facts.range_of(symbol)
            self.values.pop(symbol, None)
            self.examples.pop(symbol, None)
        return number

    def named(self, size: Any) -> Any:
        """Return a symbol that stands for the size of a tensor that is about to be recorded."""
        expression = internals.expression_of(size)
        known = self._names.setdefault(expression, [])
        if name := [item for item, place in known if self._tape.holds(place)]:
            return name[0]
        lowest, _ = self._facts.bounds(expression)
        number = self.fresh(int, max(lowest or 0, 0))
        if (example := self.in_example(expression)) is not None:
            self.examples[as_made(number)] = example
        known.append((number, self._tape.add(MARK, (), None)))
        return number

    def in_example(self, expression: Any) -> Any:
        """Return an expression's value at the example's sizes, or None if data bears on it."""
        return self._facts.in_example(expression, self.examples)

    def note_example(self, number: Any, tensor: Step) -> None:
        """A number from a tensor that holds only sizes has a known value in the example."""
        found: dict[Step, Any] = {}

        def value(step: Step) -> Any:
            if step.is_constant:
                return self._tape.evaluate(step)
            if isinstance(step.value, SYMBOLIC):
                return kind_of(step.value)(self.in_example(as_made(step.value)))
            if step not in found:
                if isinstance(step.target, str) or step.bodies or not step.args or len(found) > 64:
                    raise LookupError("it depends on the data")
                found[step] = None
                args, kwargs = mapped(value, (step.args, step.kwargs))
                if torch.Tag.nondeterministic_seeded in getattr(step.target, "tags", ()):
                    raise LookupError("it is random")
                found[step] = step.target(*args, **kwargs)
            return found[step]

        with contextlib.suppress(Exception), internals.real_tensors():
            (symbol,) = as_made(number).free_symbols
            self.examples[symbol] = sympy.sympify(value(tensor).item() * 1)

    def answer(self, expression: Any, number: Any, default: Any) -> Any:
        """Return the value of an expression on the path that is being followed."""
        known = expression if not expression.free_symbols else self._facts.decided(expression)
        if known is not None or default is not None:
            return default if known is None else known
        is_truth = isinstance(expression, sympy.logic.boolalg.Boolean) and not expression.is_Symbol
        example = self._facts.in_example(expression)
        if example is not None and not self.is_conditional():
            claim = _claim(expression, example)
            is_operators = self._guesses is not None or self.is_decomposing
            is_operators &= str(claim) not in self._harmful
            is_settled = str(claim) in self._harmless or str(expression) in self._pinned
            if is_operators or not is_truth or is_settled:
                self._everywhere[claim] = None
                # Only an equation is sure to be enforced, and so may answer later questions.
                if isinstance(claim, sympy.Eq):
                    self._facts.learn(claim, quietly=False)
                else:
                    self._facts.report(claim)
                return example
        if not is_truth:
            return self._value(expression, self.in_example(expression))
        if self._guesses is not None:
            return self._guesses.setdefault(expression, self._guess(expression))
        return sympy.true if self._choose(expression, number) else sympy.false

    def check(self, condition: Any, message: str) -> bool:
        """Take on a condition that must hold, or say that it cannot."""
        if (known := self._facts.decided(condition)) is not None:
            return bool(known)
        if self._facts.in_example(condition) is sympy.true and not self.is_conditional():
            self._everywhere[condition] = None
            self._facts.learn(condition, quietly=False)
        else:
            self._checks.append(condition)
            if self._guesses is None:
                self.settle_checks()
            self._learn(condition)
        return True

    def settle_checks(self) -> None:
        """Make the run stop where an operator's checks fail, except those on its own result."""
        fresh = self._facts.take_fresh()
        self.ranges |= fresh
        for symbol in fresh:
            self.values.pop(symbol, None)
            self.examples.pop(symbol, None)
        checks, self._checks = self._checks, []
        for condition in checks:
            if fresh.keys().isdisjoint(condition.free_symbols):
                try:
                    step = self._symbols.step_of_expression(condition)
                except OutOfReach:
                    continue  # It is about strides, which the file does not have.
                self._tape.add(ASSERT, (step, "sizes that fit the operator"), None)

    def run_kernel(self, kernel: Callable[[], Any]) -> Any:
        """Return an operator's fake result. Call `settle_checks` before adding its step."""
        start = self._facts.save()
        result, guesses = self._attempt(kernel, {})
        doubtful = [
            item
            for item, answer in guesses.items()
            if not _is_about_empty_or_one(item) or str(_claim(item, answer)) in self._harmful
        ]
        if not doubtful and not isinstance(result, Exception):
            return result
        shapes = _shapes(result)
        for question in guesses if isinstance(result, Exception) else doubtful:
            self._start_again(start)
            other, _ = self._attempt(kernel, {question: sympy.Not(guesses[question])})
            if not isinstance(other, Exception) and _shapes(other) != shapes:
                self._start_again(start)
                self._choose(question, None)
                return self.run_kernel(kernel)
        if isinstance(result, Exception):
            self._checks.clear()
            raise result
        self._start_again(start)
        return self._attempt(kernel, {})[0]

    def finish(self) -> None:
        """Leave torch with only what holds before any step has run."""
        self._facts.restore(self._start)
        self._facts.set_ranges(self.ranges)
        for condition in self._everywhere:
            self._facts.learn(condition)

    def _attempt(self, kernel: Callable[[], Any], guesses: dict[Any, Any]) -> tuple[Any, Any]:
        self._guesses = guesses
        try:
            return kernel(), guesses
        except Exception as error:
            return error, guesses
        finally:
            self._guesses = None
            if guesses:
                self._facts.forget_answers()

    def _start_again(self, start: Any) -> None:
        self._facts.restore(start, reuse_names=True)
        self._facts.take_fresh()
        self._checks.clear()

    def _guess(self, question: Any) -> Any:
        if _is_about_empty_or_one(question):
            return sympy.true if isinstance(question, sympy.Ne) else sympy.false
        if (example := self.in_example(question)) is not None:
            return example
        sizes = {symbol: sympy.Integer(_ORDINARY_SIZE) for symbol in question.free_symbols}
        try:
            return sympy.true if question.xreplace(sizes) is sympy.true else sympy.false
        except (ZeroDivisionError, AssertionError):
            return sympy.false

    def _choose(self, condition: Any, number: Any) -> bool:
        for step, answer in self._answers.get(condition, ()):
            if self._tape.holds(step):
                return answer
        find = self._symbols.step_of_expression if number is None else self._symbols.step_of
        answer = self.fork(find(condition if number is None else number), condition)
        self._answers.setdefault(condition, []).append((self._tape.steps[-1], answer))
        if str(condition) in self._pinned and self.in_example(condition) not in (None, answer):
            cause = "the paths after a branch on a size cannot be joined"
            raise Refusal(cause, "give their results the same rank, dtype and structure")
        self._learn(condition if answer else sympy.Not(condition))
        return answer

    def _learn(self, condition: Any) -> None:
        # sympy does not know of NaN, for which both `a < b` and `a >= b` are false.
        if all(symbol.is_integer for symbol in condition.free_symbols):
            self._facts.learn(condition)

    def _value(self, expression: Any, example: Any) -> Any:
        """Python needs the number itself, so there is a path for each that it can be."""
        values = self._possible(expression)
        if values is None and example is None:
            raise Refusal(
                "a number that depends on the data is needed as a Python number",
                "keep it in a tensor, or use it only as a size, an index or a loop's count",
            )
        for value in values[:-1] if values else ():
            if self._choose(sympy.Eq(expression, value), None):
                return value
        if values:
            self._learn(sympy.Eq(expression, values[-1]))
            return values[-1]
        if not self._choose(sympy.Eq(expression, example), None):
            way_out = "compute with that size and do not turn it into a Python number"
            raise Refusal(f"a size is needed as a Python number, and was {example}", way_out)
        return example

    def _possible(self, expression: Any) -> list[Any] | None:
        symbols = sorted(expression.free_symbols, key=str)
        if len(symbols) <= 3 and all(symbol in self.values for symbol in symbols):
            choices = itertools.product(*(self.values[symbol] for symbol in symbols))
            found = {expression.xreplace(dict(zip(symbols, c, strict=True))) for c in choices}
            possible = (v for v in found if self._facts.decided(sympy.Eq(expression, v)) != False)  # noqa: E712
            return sorted(possible) if len(found) <= _MOST_VALUES else None
        low, high = self._facts.bounds(expression) if expression.is_integer else (None, None)
        if low is None or high is None or high - low >= _MOST_VALUES:
            return None
        return [*map(sympy.Integer, range(low, high + 1))]


def _claim(expression: Any, value: Any) -> Any:
    if value in (sympy.true, sympy.false) and not value.is_number:
        return expression if value else sympy.Not(expression)
    return sympy.Eq(expression, value)


def _is_about_empty_or_one(question: Any) -> bool:
    """Operators ask this for the layout of their results, and translations allow either answer."""
    is_equation = isinstance(question, sympy.Eq | sympy.Ne) and question.rhs in (0, 1)
    return is_equation and not question.has(internals.Mod, internals.PythonMod)


def _shapes(result: Any) -> Any:
    if isinstance(result, list | tuple):
        return [_shapes(item) for item in result]
    return str(result.shape) if torch.is_tensor(result) else type(result)
