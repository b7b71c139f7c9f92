"""Makes sure that a trace holds for every dynamic size, and not only for the example's."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import sympy

from dispatch._torch import hooks
from dispatch._torch.internals import Mod, PythonMod, example_size, is_decided

_TRIALS = 48
_LARGEST = (4, 16, 1 << 16)


@contextlib.contextmanager
def for_all_sizes(environment: Any) -> Iterator[None]:
    """Keep new guards out of the program, and raise if the block relied on one."""
    answers: dict[Any, Any] = {}
    with hooks.listening_to_questions(environment, answers), environment.suppress_guards():
        yield
    for question, answer in answers.items():
        if not _is_general(environment, question, answer):
            raise NotImplementedError(
                f"it does not work with dynamic shapes: it holds only where {question} is {answer}"
            )


def _is_general(environment: Any, question: Any, answer: Any) -> bool:
    # Strides depend on which sizes are 0 or 1. torch.export itself assumes that no dynamic one is.
    is_unequal = isinstance(question, sympy.Ne if answer else sympy.Eq)
    if is_unequal and {*question.args} & {0, 1} and not question.has(Mod, PythonMod):
        return True
    symbols = sorted(question.free_symbols, key=str)
    if any(map(environment.is_unbacked_symint, symbols)):
        return True
    if is_decided(environment, question):
        return True
    # What is left is mostly true of all sizes, but beyond sympy to prove, so it is tried out.
    known = [item for item in environment.get_axioms() if isinstance(item, sympy.Eq)]
    known = [item for item in known if item.free_symbols <= {*symbols}]
    fixed = {item.lhs: item.rhs for item in known if item.lhs.is_Symbol and item.rhs.is_Integer}
    possible = [
        sizes | fixed
        for sizes in _trial_sizes(environment, symbols)
        if all(equation.xreplace(sizes | fixed) for equation in known)
    ]
    return bool(possible) and all(question.xreplace(sizes) == answer for sizes in possible)


def _trial_sizes(environment: Any, symbols: list[Any]) -> Iterator[dict[Any, Any]]:
    """Draw sizes freely, and again with those equal that are equal in the example."""
    generator = random.Random(0)
    for trial in range(_TRIALS):
        sizes = {}
        for symbol in symbols:
            bounds = environment.var_to_range[symbol]
            lowest = int(max(bounds.lower, 2))
            size = lowest + generator.randrange(_LARGEST[trial % len(_LARGEST)])
            sizes[symbol] = sympy.Integer(min(size, bounds.upper))
        yield sizes
        examples = {symbol: example_size(environment, symbol) for symbol in symbols}
        shared = {examples[symbol]: size for symbol, size in sizes.items()}
        tied = {symbol: shared[examples[symbol]] for symbol in symbols}
        if all(size in environment.var_to_range[symbol] for symbol, size in tied.items()):
            yield tied
