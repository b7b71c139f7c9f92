"""What rewritten code calls."""

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Iterator
from types import CellType, GeneratorType
from typing import Any

import torch

from dispatch.capture.control_flow import branches, errors, journal, sequences
from dispatch.capture.control_flow.errors import Refusal, Signal, Unmergeable
from dispatch.capture.control_flow.loops import BREAK, Loop
from dispatch.capture.control_flow.outcomes import Jump
from dispatch.capture.control_flow.paths import Paths
from dispatch.capture.control_flow.running import containers
from dispatch.capture.control_flow.running.calls import Calls
from dispatch.capture.control_flow.sequences import Many, has_many
from dispatch.capture.control_flow.source.statements import SITES, Site
from dispatch.capture.control_flow.state import State

_Closure = Any
# A loop over a longer range is not unrolled if the data can end it.
_LONGEST_UNROLLED = 8


class Runtime:
    """One attempt's runtime. The rewriter names its methods."""

    BREAK, CONTINUE = BREAK, Jump("continue")

    def __init__(self, state: State) -> None:
        self.state, self.explorer = state, Paths(state)
        self.explorer.join = functools.partial(branches.join, state, self.explorer)
        self.callee = Calls(state, self).callee

    def frame(self, variables: _Closure) -> "Frame":
        """Start a call of a function, given a closure over its variables."""
        return Frame(self, variables)

    def returning(self, value: Any) -> Jump:
        """Return the jump of a `return`."""
        return Jump("return", value)

    def new(self, value: Any) -> Any:
        """Take note of the result of a display, a comprehension or a concatenation."""
        if type(value) in (list, dict, set, GeneratorType):
            self.state.journal.born(value)
        return value

    def touched(self, value: Any) -> Any:
        """Take note that an object is about to change."""
        self.state.journal.touch(value)
        return value

    def updating(self, target: Any, operand: Any) -> Any:
        """Take note of an assignment such as `+=`."""
        self.state.journal.touch(target)
        return operand

    def attributes(self, owner: Any) -> Any:
        """Return what takes an object's place where one of its attributes is assigned."""
        return containers.Attributes(self.state.journal, owner)

    def items(self, container: Any, is_changed: bool = False) -> Any:
        """Return what takes an object's place before square brackets."""
        if torch.is_tensor(container):
            return containers.TensorItems(container, self.callee)
        return containers.Items(self.state.journal, container, is_changed, self.callee)

    changed_items = functools.partialmethod(items, is_changed=True)

    def members(self, container: Any) -> Any:
        """Return what takes an object's place after `in`."""
        return containers.Items(self.state.journal, container, False, self.callee)

    def identity(self, value: Any) -> Any:
        """Return what takes a value's place before `is`."""
        return bool(value) if isinstance(value, torch.SymBool) else value

    def tested(self, value: Any) -> Any:
        """Return a value whose truth Python gets right."""
        if has_many(value) and sequences.length(value) == 0:
            return self._replaced(value, [])
        return self.identity(value)

    def spelled_out(self, value: Any, count: int | None = None) -> Any:
        """Return a value that Python can iterate over."""
        if has_many(value):
            return self._replaced(value, sequences.spelled_out(value, count))
        if torch.is_tensor(value) and count is not None and value.ndim:
            return sequences.spelled_out([containers.rows_of(value)], count)
        if isinstance(value, Iterator):
            self.state.journal.touch(value)
        return value

    def _replaced(self, value: Any, items: list[Any]) -> Any:
        if isinstance(value, tuple):
            return tuple(items)
        self.state.journal.put(value, items)
        return value

    def raising(self, make: Callable[[], Any], kind: Callable[[], Any]) -> Any:
        """Return the exception of a `raise`."""
        try:
            error = make()
        except (Exception, Refusal):
            error = kind()
        error = error() if isinstance(error, type) else error
        error.raised_by_model = not errors.is_limit_of_capture(error) or not error.__traceback__
        return error

    @contextlib.contextmanager
    def catching(self, kinds: Callable[[], tuple[Any, ...]]) -> Iterator[None]:
        """Take note of a `try`, given a function for the exceptions that it keeps."""
        self.explorer.catching.append(lambda error: isinstance(error, kinds()))
        try:
            yield
        finally:
            self.explorer.catching.pop()

    def caught(self) -> None:
        """Keep a handler from taking what eager would not have raised."""
        error = sys.exception()
        if isinstance(error, Signal):
            raise error
        if error is not None and errors.is_limit_of_capture(error):
            raise errors.refusal_of(error)

    def manager(self, manager: Any) -> Any:
        """Return what takes a context manager's place. It may swallow exceptions."""
        is_plain = type(manager).__module__.startswith("torch.")
        if is_plain or type(manager) is contextlib.nullcontext:
            return manager
        return self._managed(self.touched(manager))

    @contextlib.contextmanager
    def _managed(self, manager: Any) -> Iterator[Any]:
        withheld = None
        with manager as value, self.catching(lambda: (Exception,)):
            try:
                yield value
            except BaseException as error:
                if not (isinstance(error, Signal) or errors.is_limit_of_capture(error)):
                    raise
                withheld = error
        if withheld is not None:
            raise withheld


class Frame:
    """One call of a rewritten function."""

    def __init__(self, runtime: Runtime, variables: _Closure) -> None:
        self._runtime, self._explorer = runtime, runtime.explorer
        self._journal = runtime.state.journal
        self._cells = _cells_of(variables)
        for name, cell in self._cells.items():
            self._journal.born(cell)
            self._journal.names[id(cell)] = f"`{name}`"

    def body(self, *statements: tuple[_Closure, int]) -> Any:
        """Run the function's own block, and return its result."""
        jump = self.block(*statements, is_function=True)
        return jump and jump.value

    def block(self, *statements: tuple[_Closure, int], is_function: bool = False) -> Jump | None:
        """Run statements, each given as its closure and its site."""

        def run(index: int) -> Jump | None:
            closure, site = statements[index]
            jump = self._call(closure, SITES[site])
            is_end = is_function and index == len(statements) - 1
            return jump or (Jump("return") if is_end else None)

        def dead(start: int, stop: int, kind: str) -> dict[int, CellType]:
            return self._dead(SITES[statements[stop - 1][1]], kind)

        return self._explorer.sequence(run, dead, len(statements), is_function)

    def while_loop(self, number: int, test: _Closure, body: _Closure) -> Jump | None:
        """Run a `while`. It is unrolled for as long as it is known to go on."""
        site = SITES[number]

        def run(_: Any) -> Jump | None:
            return self._iteration(body, site) if self._call(test, site) else BREAK

        return self._unrolled(site, run, self._loop(site, run, None).finish)

    def for_loop(self, number: int, assign: _Closure, body: _Closure, source: Any) -> Jump | None:
        """Run a `for`. It is unrolled if the number of its items is known."""
        site = SITES[number]

        def run_with(item: Any) -> Jump | None:
            self._call(assign, site, item)
            return self._iteration(body, site)

        def loop_over(many: Many) -> Loop:
            return self._loop(site, lambda index: run_with(many.at(index)), many.count)

        if has_many(items := containers.as_sequence(source)):
            before = journal.contents(items)
            jump = loop_over(sequences.as_one(items)).finish(0)
            if not journal.is_same(before, journal.contents(items)):
                raise Refusal("a list changes while a loop goes over it", "loop over a copy")
            return None if jump is BREAK else jump

        def as_loop(first: int) -> Jump | None:
            if type(source) is range and len(source) - first > _LONGEST_UNROLLED:
                with contextlib.suppress(Unmergeable):
                    many = sequences.span(source.start, source.stop, source.step)
                    return loop_over(many).finish_at_once(first)
            return None

        iterator, taken = iter(self._runtime.spelled_out(items)), list[Any]()

        def run(index: int) -> Jump | None:
            if index == len(taken):
                if isinstance(iterator, GeneratorType):
                    self._journal.touch(iterator)
                taken.append(next(iterator, BREAK))
            return BREAK if taken[index] is BREAK else run_with(taken[index])

        self._journal.born(iterator) if iterator is not items else None
        return self._unrolled(site, run, as_loop)

    def _loop(self, site: Site, run: Callable[[Any], Jump | None], count: Any) -> Loop:
        dead = functools.partial(self._dead, site)
        return Loop(self._runtime.state, self._explorer, run, dead, self._cells.values(), count)

    def _unrolled(self, site: Site, run: Any, instead: Any) -> Jump | None:
        def dead(start: int, stop: int, kind: str) -> dict[int, CellType]:
            return self._dead(site, kind)

        jump = self._explorer.sequence(run, dead, math.inf, instead=instead)
        return jump if jump and jump.kind == "return" else None

    def _iteration(self, body: _Closure, site: Site) -> Jump | None:
        jump = self._call(body, site)
        return None if jump and jump.kind == "continue" else jump

    def _call(self, closure: _Closure, site: Site, *args: Any) -> Any:
        for name, cell in _cells_of(closure).items() if site.assigned else ():
            if name in site.assigned or "__" in name:
                self._journal.touch(cell)
        return closure(*args)

    def _dead(self, site: Site, kind: str) -> dict[int, CellType]:
        ways = {"": site.live.after, "break": site.live.on_break, "continue": site.live.on_continue}
        live = ways.get(kind, frozenset()) | site.always_live
        # A private name is spelled otherwise in the code than in the source.
        return {
            id(c): c for name, c in self._cells.items() if name not in live and "__" not in name
        }


def _cells_of(closure: _Closure) -> dict[str, CellType]:
    return dict(zip(closure.__code__.co_freevars, closure.__closure__ or (), strict=True))
