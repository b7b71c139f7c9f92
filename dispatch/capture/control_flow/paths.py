"""Follows every path through some statements, by running them once for each.

A region is one statement, or several in a row. A condition of unknown truth forks the innermost
region that is running. Where its paths end in states that cannot be joined, a longer region takes
the fork, and after that one around it, until the difference no longer matters.
"""

import inspect
import sys
import traceback
from collections.abc import Callable, Collection
from typing import Any

from dispatch._torch import shape_facts
from dispatch.capture.control_flow import errors
from dispatch.capture.control_flow.errors import Refusal, Restart, Unmergeable
from dispatch.capture.control_flow.journal import Changes
from dispatch.capture.control_flow.outcomes import Fork, Jump, Moment, Path
from dispatch.capture.control_flow.record.steps import FORK, HOLDS, Step
from dispatch.capture.control_flow.source import sources
from dispatch.capture.control_flow.state import State
from dispatch.matching import locations

_MOST_PATHS, _MOST_IN_VAIN = 64, 600


# For each fork of a run, None for False. For True, the symbols that the other arm has used up.
Answers = list[tuple[int, ...] | None]


class Paths:
    """Attributes:
    join: Makes one state from the paths of a region, given the cells that do not matter.
    catching: For each `try` and `with` that is running, a test for the exceptions it may keep.
    loops: How many loops of unknown length are running.
    """

    join: Callable[[Moment, list[Path], Collection[int], Any], Jump | None]

    def __init__(self, state: State) -> None:
        self._state = state
        self.catching: list[Callable[[Exception], bool]] = []
        self.loops = 0
        self._runs: list[tuple[Answers, list[Fork]]] = []
        # The answers to the forks that are still open.
        self._trail: list[bool] = []
        # For each block that is running, its number within its statement, its statement's place in
        # it, and how many blocks that has begun. This is the same whenever a region runs again.
        self._position: list[list[int]] = [[0, 0, 0]]
        state.questions.fork = self._fork
        state.questions.is_conditional = lambda: bool(self._trail or self.loops)

    def sequence(
        self,
        run: Callable[[int], Jump | None],
        dead: Callable[[int, int, str], Collection[int]],
        length: float,
        is_function: bool = False,
        instead: Callable[[int], Jump | None] | None = None,
    ) -> Jump | None:
        """Run statements, or iterations, until one jumps.

        Args:
            run: Runs the one with this number.
            dead: Gives the cells that do not matter after those from one number up to another.
            is_function: Whether they are a function's body, where paths that return can be joined.
            instead: May run all the rest in another way, if paths leave an iteration differently.
        """
        number = self._position[-1][2]
        self._position[-1][2] += 1

        def one(index: int) -> Jump | None:
            self._position.append([number, index, 0])
            try:
                return run(index)
            finally:
                self._position.pop()

        def several(start: int, end: float) -> Jump | None:
            while start < end:
                jump, start = widest(start, end)
                if jump is not None:
                    return jump
            return None

        def widest(start: int, end: float) -> tuple[Jump | None, Any]:
            stop: Any = start + 1
            while True:
                try:
                    return self.region(
                        (number, start, stop),
                        lambda stop=stop: one(start) or several(start + 1, stop),  # type: ignore[misc]
                        lambda kind, stop=stop: dead(start, stop, kind),  # type: ignore[misc]
                    ), stop
                except Unmergeable as failure:
                    jumps = failure.jumps
                    if failure.is_final:
                        return one(start), start + 1
                if len(jumps) > 1 and instead and (jump := instead(start)) is not None:
                    return jump, end
                has_ended = len(jumps) == 1 and jumps != {""}
                if stop >= end or has_ended or ("return" in jumps and not is_function):
                    return one(start), start + 1
                stop = end if len(jumps) > 1 else min(2 * stop - start, end)

        return several(0, length)

    def region(
        self, name: Any, run: Callable[[], Jump | None], dead: Callable[[str], Collection[int]]
    ) -> Jump | None:
        """Follow every path. Raises Unmergeable, with nothing changed, if they cannot be joined."""
        key, lessons = self.key(name), self._state.lessons
        if key in lessons.unmergeable:
            raise lessons.unmergeable[key].with_traceback(None)
        start, paths = self.now(), list[Path]()
        answers: Answers | None = []
        try:
            while answers is not None:
                path = self._follow(run, answers)
                if not path.forks:
                    if path.error is not None:
                        raise path.error
                    return path.jump
                paths.append(path)
                self._check(start, paths)
                self.leave(start, path)
                answers = _next_answers(answers, paths)
            return self._conclude(start, paths, dead, key)
        except Restart as restart:
            # This region would take that fork next, and could not go back either.
            if restart.irreversible and self._state.journal.irreversible(start.mark):
                lessons.unmergeable[key] = restart.irreversible
            raise
        except Unmergeable as failure:
            _described(failure, paths)
            lessons.note(key, failure, len(paths))
            if lost := self._state.journal.irreversible(start.mark):
                cause = f"{lost} in a statement that has a branch"
                refusal = Refusal(cause, "do that before the branch", failure.frames)
                raise Restart(refusal, failure) from None
            self.go_back(start)
            raise

    def alone(self, run: Callable[[], Jump | None]) -> Jump | None:
        """Follow every path through code whose forks no other region may take."""
        self._position[-1][2] += 1
        self._position.append([self._position[-1][2] - 1, 0, 0])
        try:
            return self.region("alone", run, lambda _: ())
        finally:
            self._position.pop()

    def key(self, name: Any) -> Any:
        """Name a region of the running statement, in the same way each time that it is run."""
        return name, tuple(tuple(item[:2]) for item in self._position), tuple(self._trail)

    def leave(self, start: Moment, path: Path) -> None:
        """Keep what a path has done, and go back to the start of its region."""
        path.steps, path.facts = self._state.tape.steps[start.steps :], self._state.facts.save()
        path.changes = self.go_back(start)

    def now(self) -> Moment:
        """Return the present moment."""
        state = self._state
        steps, modules = len(state.tape.steps), dict(state.tracing.modules)
        return Moment(state.journal.mark(), state.facts.save(), steps, len(self._trail), modules)

    def go_back(self, moment: Moment) -> Changes:
        """Undo all that has happened since, and return what objects had come to hold."""
        state = self._state
        state.facts.restore(moment.facts, reuse_names=True)
        del state.tape.steps[moment.steps :], self._trail[moment.trail :]
        state.tracing.modules.clear()
        state.tracing.modules.update(moment.modules)
        return state.journal.undo(moment.mark)

    def resume(self, start: Moment, path: Path) -> None:
        """From the start of its region, go to the end of a path."""
        state = self._state
        state.facts.restore(path.facts, reuse_names=True)
        state.tape.steps[start.steps :] = path.steps
        for holder, held in path.changes.values():
            state.journal.put(holder, held)

    def _fork(self, condition: Step, expression: Any) -> bool:
        state, (answers, forks) = self._state, self._runs[-1]
        names = answers[len(forks)] if len(forks) < len(answers) else None
        answer, facts = names is not None, state.facts.save()
        if names is not None:
            state.facts.skip_names(names)
        stack = traceback.StackSummary.extract(traceback.walk_stack(None), lookup_lines=False)
        example = state.questions.in_example(expression)
        is_untaken = example is not None and bool(example) != answer
        on_sizes = "" if example is None else str(expression)
        step = state.tape.add(FORK, (condition,), None)
        forks.append(Fork(step, answer, facts, stack[::-1], is_untaken, on_sizes))
        self._trail.append(answer)
        return answer

    def _follow(self, run: Callable[[], Jump | None], answers: Answers) -> Path:
        """A statement that runs again makes the same steps and symbols, up to the new answer."""
        path = Path([])
        self._runs.append((answers, path.forks))
        try:
            path.jump = run()
        except Exception as error:
            is_limit = path.forks and errors.is_limit_of_capture(error)
            path.error = errors.refusal_of(error) if is_limit else error
        except Refusal as refusal:
            path.error = refusal
        finally:
            self._runs.pop()
        # A file that stops at some other sizes is better than none.
        if isinstance(path.error, Refusal) and not any(fork.is_untaken for fork in path.forks):
            raise path.error
        return path

    def _check(self, start: Moment, paths: list[Path]) -> None:
        """Stop early where no further path could help."""
        error, ended = paths[-1].error, [path for path in paths if path.error is None]
        if isinstance(error, Exception) and self.may_be_caught(error):
            raise Unmergeable("an exception is raised on some paths, and may be caught", True)
        if lost := self._state.journal.irreversible(start.mark):
            raise Unmergeable(f"{lost} on some paths only", True)
        if len({_kind(path) for path in ended}) > 1:
            raise Unmergeable("some paths leave a loop or a function, and others go on")
        lessons = self._state.lessons
        if len(ended) > _MOST_PATHS or len(paths) + lessons.wasted > _MOST_IN_VAIN:
            last = lessons.last_failure or Unmergeable("one statement has many conditions")
            failure = _described(Unmergeable(last.cause), paths)
            failure.frames = last.frames or failure.frames
            raise lessons.after(failure, "the paths multiply, since ")

    def may_be_caught(self, error: Exception) -> bool:
        """Say whether the model may go on after an exception."""
        if any(test(error) for test in self.catching):
            return True
        # A function that was not rewritten has not said what it catches.
        for frame, _ in traceback.walk_stack(sys._getframe()):
            code = frame.f_code
            if code.co_name == "run_model":
                break
            if code.co_exceptiontable and locations.is_users_file(code.co_filename):
                if not sources.is_rewritten(code) and not code.co_flags & inspect.CO_GENERATOR:
                    return True
        return False

    def _conclude(
        self, start: Moment, paths: list[Path], dead: Callable[[str], Collection[int]], key: Any
    ) -> Jump | None:
        ended = [path for path in paths if path.error is None]
        if not ended:
            self.resume(start, paths[0])
            raise paths[0].error  # type: ignore[misc]
        for path in ended:
            self._make_assertions(path, paths)
        if len(ended) > 1:
            return self.join(start, ended, dead(_kind(ended[0])), key)
        self.resume(start, ended[0])
        return ended[0].jump

    def _make_assertions(self, path: Path, paths: list[Path]) -> None:
        """Where the other answer only ever leads to an exception, the run must stop."""
        kept = []
        for depth, fork in enumerate(path.forks):
            other = [*(item.answer for item in path.forks[:depth]), not fork.answer]
            rivals = [p for p in paths if [f.answer for f in p.forks[: depth + 1]] == other]
            if any(rival.error is None for rival in rivals):
                kept.append(fork)
                continue
            error = rivals[0].error
            assert error is not None
            fork.step.target = HOLDS
            fork.step.args = (fork.step.args[0], fork.answer, error)
        path.partings = kept


def _described(failure: Unmergeable, paths: list[Path]) -> Unmergeable:
    failure.frames = failure.frames or paths[-1].forks[-1].frames
    failure.jumps = frozenset(_kind(path) for path in paths if path.error is None)
    failure.on_sizes = {fork.on_sizes for path in paths for fork in path.forks} - {""}
    return failure


def _kind(path: Path) -> str:
    return path.jump.kind if path.jump else ""


def _next_answers(answers: Answers, paths: list[Path]) -> Answers | None:
    """Turn the last False into True. An early exit mostly follows True, so False comes first."""
    answers = [*answers, *[None] * (len(paths[-1].forks) - len(answers))]
    while answers and answers[-1] is not None:
        answers.pop()
    return [*answers[:-1], shape_facts.names_used([p.facts for p in paths])] if answers else None
