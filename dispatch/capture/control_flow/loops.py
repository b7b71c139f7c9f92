"""Makes a loop whose number of iterations is not known.

An iteration is run, and the state after it is merged with the one before the loop. The next run
starts from that more general state. Once a run changes nothing that was not general already, it
stands for every iteration.
"""

import dataclasses
import operator
from collections.abc import Callable, Collection, Iterator
from types import CellType
from typing import Any

import torch

from dispatch._torch import internals
from dispatch.capture.control_flow import sequences
from dispatch.capture.control_flow.errors import Refusal, Unmergeable
from dispatch.capture.control_flow.journal import UNREAD, contents
from dispatch.capture.control_flow.merging import Merge
from dispatch.capture.control_flow.outcomes import Jump, Moment, Path
from dispatch.capture.control_flow.paths import Paths
from dispatch.capture.control_flow.ports import Port, Ports
from dispatch.capture.control_flow.record.steps import PARAMETER, Body, Step
from dispatch.capture.control_flow.state import State
from dispatch.overloads.control_flow import loop

aten = torch.ops.aten
BREAK = Jump("break")
_MOST_RUNS = 6
# A variable often starts as None or 0, so some iterations may have to be made before the loop.
_MOST_PEELED = 2


@dataclasses.dataclass
class Loop:
    """Attributes:
    run: Runs the iteration with this number, and returns its `break` or `return`.
    dead: Gives the cells that will not be read after each way of leaving an iteration.
    variables: All the cells of the function.
    count: The most iterations that there can be, if that is known.
    """

    state: State
    explorer: Paths
    run: Callable[[Any], Jump | None]
    dead: Callable[[str], dict[int, CellType]]
    variables: Collection[CellType]
    count: Any
    _exits: set[str] = dataclasses.field(default_factory=set)

    def finish(self, first: int) -> Jump:
        """Run all iterations from this one on, and return how the loop is left."""
        for number in range(first, first + _MOST_PEELED + 1):
            try:
                return self.finish_at_once(number)
            except Unmergeable as failure:
                last = failure
            if number < first + _MOST_PEELED:
                if self.count is not None and not number < self.count:
                    return BREAK
                if jump := self.run(number):
                    return jump
        raise self.state.lessons.after(last, "in a loop of unknown length, ")

    def finish_at_once(self, first: int) -> Jump:
        """Make one loop of them. Raises Unmergeable, with nothing changed, if that cannot be."""
        has_returned, result = CellType(False), CellType(UNREAD)
        self.state.journal.born(has_returned)
        self.state.journal.born(result)
        start = self.explorer.now()
        self.explorer.loops += 1
        try:
            self._settle(start, first, has_returned, result)
        except Unmergeable:
            self._check_reversible(start)
            self.explorer.go_back(start)
            raise
        finally:
            self.explorer.loops -= 1
        only_returns = self.count is None and self._exits == {"", "return"}
        is_return = only_returns or has_returned.cell_contents
        return Jump("return", result.cell_contents) if is_return else BREAK

    def _settle(self, start: Moment, first: int, *exits: CellType) -> None:
        state, explorer = self.state, self.explorer
        key, signature, parameters = explorer.key("loop"), None, list[Step]()
        for _ in range(_MOST_RUNS):
            counter, goes_on = self._iteration(first, *exits)
            self._check_reversible(start)
            entry, after = Path([], facts=start.facts), Path([])
            explorer.leave(start, after)
            dead: Collection[int] = self.dead("").keys() & self.dead("break").keys()
            merge = Merge(state, start.mark, [entry, after], dead, start.facts, True, is_loop=True)
            ports = Ports(state, explorer, start, [entry, after])
            carried = ports.collect(merge.ports, start.facts, is_loop=True)
            is_settled, signature = ports.signature == signature, ports.signature
            if is_settled:
                results = [goes_on, *(port.results[1] for port in carried)]
                state.tape.steps += entry.steps
                body = Body([counter, *parameters], after.steps, results)
                steps = self._add_loop(first, body, carried)
            else:
                steps = parameters = [state.tape.add(PARAMETER, (), p.example) for p in carried]
            for port, step in zip(carried, steps, strict=True):
                ports.bind(port, step, key)
            merge.apply()
            if is_settled:
                return
        raise Unmergeable("the variables change in another way with each iteration")

    def _iteration(self, first: int, has_returned: CellType, result: CellType) -> tuple[Step, Step]:
        """Run an iteration of any number. Return the steps for that, and for whether to go on."""
        state, put = self.state, self.state.journal.put
        counter = state.tape.add(PARAMETER, (), state.tracing.fake([], torch.int64, "cpu"))
        number = state.questions.fresh(int, 0)
        state.symbols.note_result(
            state.tape.add(aten._local_scalar_dense.default, (counter,), number)
        )
        index = number + first if first else number
        for claim in (
            (index < self.count, index + 1 <= self.count) if self.count is not None else ()
        ):
            state.facts.learn(internals.expression_of(claim))
        goes_on = CellType(True)
        state.journal.born(goes_on)

        def run() -> None:
            ranks = self._ranks()
            jump = self.run(index)
            # What `squeeze` has left of one element often ends the loop with the next iteration.
            if not jump and self.count is None and self._has_other_ranks(ranks):
                jump = self.run(index)
            kind = jump.kind if jump else ""
            self._exits.add(kind)
            put(goes_on, not kind)
            put(has_returned, kind == "return")
            put(result, jump.value if jump and kind == "return" else UNREAD)
            for cell in self.dead(kind).values():
                put(cell, UNREAD)

        try:
            self.explorer.alone(run)
        except Exception as error:
            if self.explorer.may_be_caught(error):
                raise Unmergeable("an exception is raised, and may be caught") from error
            raise
        return counter, state.recorder.step_of(sequences.as_tensor(goes_on.cell_contents))

    def _ranks(self) -> dict[int, int]:
        held = {id(cell): contents(cell) for cell in self.variables}
        return {key: value.ndim for key, value in held.items() if torch.is_tensor(value)}

    def _has_other_ranks(self, before: dict[int, int]) -> bool:
        now = self._ranks()
        return any(now[key] != before[key] for key in (now.keys() & before) - self.dead("").keys())

    def _check_reversible(self, start: Moment) -> None:
        if lost := self.state.journal.irreversible(start.mark):
            raise Refusal(f"{lost} in a loop of unknown length", "do that before the loop")

    def _add_loop(self, first: int, body: Body, ports: list[Port]) -> list[Step]:
        """A list that only ever gains one item is stacked by the loop, and not carried."""
        state = self.state
        read = [item for step in _within(body) for item in step.inputs()] + body.results
        rows = {
            i: row
            for i, parameter in enumerate(body.parameters[1:])
            if (row := _added_row(parameter, body.results[i + 1])) and read.count(parameter) == 1
            if read.count(body.results[i + 1]) == 1
        }
        kept = [i for i in range(len(ports)) if i not in rows]
        parameters = [body.parameters[0], *(body.parameters[i + 1] for i in kept)]
        results = [body.results[0], *(body.results[i + 1] for i in kept), *rows.values()]
        count = None if self.count is None else self.count - first
        count = state.recorder.step_of(count) if isinstance(count, torch.SymInt) else count
        stacks = [self._unknown_like(ports[i].example) for i in rows]
        values = [*(ports[i].example for i in kept), *stacks]
        args = count, [ports[i].results[0] for i in kept]
        made = state.tape.add_nested(loop, args, [Body(parameters, body.steps, results)], values)
        steps = dict(zip([*kept, *rows], made, strict=True))
        for i in rows:
            steps[i] = self._after_earlier_rows(ports[i], steps[i])
        return [steps[i] for i in range(len(ports))]

    def _unknown_like(self, example: torch.Tensor) -> Any:
        shape = [self.state.questions.fresh(int, 0) for _ in example.shape]
        return self.state.tracing.fake(shape, example.dtype, example.device)

    def _after_earlier_rows(self, port: Port, stack: Step) -> Step:
        """After no iteration, a stack has no shape but its length."""
        state = self.state
        state.symbols.note_result(stack)
        shape = [stack.value.shape[0], *port.example.shape[1:]]
        sizes = [state.recorder.step_of(s) if isinstance(s, torch.SymInt) else s for s in shape]
        earlier = port.results[0]
        if type(count := earlier.value.shape[0]) is int and count == 0:
            return state.tape.add(aten.reshape.default, (stack, sizes), port.example)
        like = state.tracing.fake(shape, port.example.dtype, port.example.device)
        rows = state.tape.add(aten.reshape.default, (stack, sizes), like)
        return state.tape.add(aten.cat.default, ([earlier, rows],), port.example)


def _within(body: Body) -> Iterator[Step]:
    for step in body.steps:
        yield step
        for inner in step.bodies:
            yield from _within(inner)
            yield Step(operator.getitem, inner.results)


def _added_row(parameter: Step, result: Step) -> Step | None:
    if result.target is not aten.cat.default or result.args[1:] not in [(), (0,)]:
        return None
    first, *rest = result.args[0]
    if first is not parameter or len(rest) != 1 or rest[0].target is not aten.unsqueeze.default:
        return None
    return rest[0].args[0] if rest[0].args[1] == 0 else None
