"""The conditions on sizes that capture relied on, each with the line that it comes from."""

import collections
import contextlib
import dis
import enum
import functools
import itertools
import os
import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

import sympy
import torch
from torch.export import ExportedProgram

from dispatch._torch import hooks, internals, shape_facts
from dispatch.capture import failures, tracing
from dispatch.capture.control_flow import capturing
from dispatch.capture.control_flow.record import questions
from dispatch.diagnostics.record import Location
from dispatch.matching import locations
from dispatch.matching.arguments import example_of
from dispatch.matching.locations import LazyLocation
from dispatch.sizes import saved_guards
from dispatch.sizes.axes import Axis, by_symbol

_TORCH = os.path.dirname(torch.__file__)
# The frames between a Python `if` on a size and the record of its condition.
_MACHINERY = (
    __file__,
    torch.__file__,
    hooks.__file__,
    shape_facts.__file__,
    questions.__file__,
    os.path.join(_TORCH, "_export", "non_strict_utils.py"),
    *(
        os.path.join(_TORCH, "fx", "experimental", name)
        for name in ("sym_node.py", "symbolic_shapes.py", "recording.py")
    ),
)
# torch's own layers branch as a model does. So does strict capture's interpreter.
_STRICT_CAPTURE = os.path.join(_TORCH, "_dynamo", "variables")
_TORCHS_LAYERS = (
    os.path.join(_TORCH, "nn", ""),
    os.path.join(_TORCH, "functional.py"),
    _STRICT_CAPTURE,
    *capturing.IN_PLACE_OF_THE_MODEL,
)
# The functions of torch.nn.functional that MultiheadAttention runs.
_ATTENTION = ("multi_head_attention_forward", "_in_projection_packed")


class Origin(enum.IntEnum):
    """Who asked about a size.

    An operator asks in order to know its result's shape, and is itself still in the graph. A
    model asks in order to choose what to call, and the graph holds only that choice.
    """

    OPERATOR = 0
    INSTALLED_MODEL = 1
    OWN_MODEL = 2


class Condition(NamedTuple):
    """Something that was true of the example's sizes, and that the program takes for granted.

    Attributes:
        examples: For a condition from inside a body, each symbol with its value in the example.
        asker: The function that asked, if that is known.
        needs_results: Whether it does harm only where the results differ from eager's.
    """

    expression: Any
    origin: Origin
    location: Location
    examples: tuple[tuple[Any, Any], ...] = ()
    asker: CodeType | None = None
    needs_results: bool = False

    def spelled(self, axes: Sequence[Axis]) -> str:
        """Write the condition as Python, in the inputs' sizes."""
        names = {symbol: sympy.Symbol(str(axis)) for symbol, axis in by_symbol(axes).items()}
        printer = internals.PythonPrinter()
        printer._print_Symbol = lambda symbol: str(names.get(symbol, symbol))
        return str(printer.doprint(self.expression))

    @property
    def excludes_size_one(self) -> bool:
        """Whether it says only that some size, perhaps a computed one, is not 1 or not 0."""
        claim = self.expression
        if not isinstance(claim, sympy.Ne | sympy.Gt) or claim.rhs not in (0, 1):
            return False
        return not claim.has(internals.Mod, internals.PythonMod)

    @property
    def excludes_empty_attention(self) -> bool:
        """Whether torch's MultiheadAttention asked only that some size is not 0."""
        is_attention = self.asker is not None and self.asker.co_name in _ATTENTION
        return is_attention and isinstance(self.expression, sympy.Ne) and self.expression.rhs == 0

    def axes_among(self, axes: Sequence[Axis]) -> list[Axis]:
        """Return the axes that it is about."""
        known = by_symbol(axes)
        found = {known[symbol] for symbol in self.expression.free_symbols if symbol in known}
        return [axis for axis in axes if axis in found]


@contextlib.contextmanager
def recorded() -> Iterator[list[Condition]]:
    """Collect each condition that torch takes on within the block.

    torch itself keeps only what it cannot derive again, and seldom the line.
    """
    found: list[Condition] = []

    def record(expression: Any, environment: Any) -> None:
        frame = _asking_frame(sys._getframe())
        origin = _origin_of(frame)
        if any(expression == item.expression and origin <= item.origin for item in found):
            return
        is_in_body = frame.f_code.co_filename.startswith(_STRICT_CAPTURE)
        symbols = sorted(expression.free_symbols, key=str) if is_in_body else []
        examples = tuple((item, internals.example_size(environment, item)) for item in symbols)
        found.append(Condition(expression, origin, _users_line(frame), examples, frame.f_code))

    def record_of_model(expression: Any, environment: Any) -> None:
        if _origin_of(_asking_frame(sys._getframe())) is not Origin.OPERATOR:
            record(expression, environment)

    def record_not_empty(size: Any, environment: Any) -> None:
        # Operators ask this all the time, and their translations allow for either answer.
        if size.is_integer:
            record_of_model(sympy.Ne(size, 0, evaluate=False), environment)

    token = tracing.ON_ATTEMPT.set(found.clear)
    try:
        with (
            hooks.listening_to_guards(record),
            hooks.listening_to_branches(record_of_model),
            hooks.listening_to_comparisons(record_not_empty),
        ):
            yield found
    finally:
        tracing.ON_ATTEMPT.reset(token)


def raiser_of(error: Exception) -> CodeType | None:
    """Return the function whose own `raise`, `assert` or `torch._check` an error comes from."""
    trace, last = error.__traceback__, None
    while trace is not None:
        code, offset, trace = trace.tb_frame.f_code, trace.tb_lasti, trace.tb_next
        if code.co_filename not in _MACHINERY:
            last = code
    # An operator's error surfaces at a call instead.
    return (
        last if last and dis.opname[code.co_code[offset]] in ("RAISE_VARARGS", "RERAISE") else None
    )


def _asking_frame(frame: FrameType) -> FrameType:
    while frame.f_back is not None and frame.f_code.co_filename in _MACHINERY:
        frame = frame.f_back
    return frame


def _users_line(frame: FrameType | None) -> Location:
    while frame is not None and not locations.is_users_file(frame.f_code.co_filename):
        frame = frame.f_back
    return locations.locate(frame.f_code.co_filename, frame.f_lineno) if frame else Location()


def _origin_of(frame: FrameType) -> Origin:
    origin = _origin_of_file(frame.f_code.co_filename)
    if origin is Origin.INSTALLED_MODEL and frame.f_code.co_filename.startswith(_STRICT_CAPTURE):
        # It interprets the arms of `cond`, and a trial may never take the arm that asked.
        return Origin.OWN_MODEL
    return origin


@functools.cache
def _origin_of_file(file: str) -> Origin:
    if failures.is_own(file):
        return Origin.OWN_MODEL
    is_model = locations.is_users_file(file) or file.startswith(_TORCHS_LAYERS)
    return Origin.INSTALLED_MODEL if is_model else Origin.OPERATOR


def outside_their_bodies(known: Sequence[Condition], program: ExportedProgram) -> list[Condition]:
    """Restate the conditions from inside `cond` or `while_loop` in the program's own sizes.

    torch traces a body with new symbols, of which only the values in the example are known. Each
    is taken for every size that goes into a body and has that value.
    """
    sizes = collections.defaultdict(set)
    for node in program.graph.nodes:
        if isinstance(node.target, internals.HigherOrderOperator):
            for example in map(example_of, node.all_input_nodes):
                for size in example.shape if torch.is_tensor(example) else [example]:
                    if isinstance(size, torch.SymInt) and not internals.depends_on_data(size):
                        sizes[internals.hint_of(size)].add(internals.expression_of(size))
    found = []
    for condition in known:
        examples = dict(condition.examples)
        options = [sorted(sizes.get(number, ()), key=str) for number in examples.values()]
        for chosen in itertools.product(*options) if examples else ():
            with sympy.evaluate(False):
                restated = condition.expression.xreplace(dict(zip(examples, chosen, strict=True)))
            found.append(condition._replace(expression=restated))
    return found


def left_in(program: ExportedProgram, axes: Sequence[Axis]) -> list[Condition]:
    """Read the conditions of a program that the user captured, or loaded from a file."""
    found = {}
    fakes = [example_of(node) for node in program.graph.find_nodes(op="placeholder")]
    environment: Any = getattr(internals.detect_fake_mode(fakes), "shape_env", None)
    for guard in environment.guards if environment else ():
        found[guard.expr] = _from_place(guard.expr, guard.sloc)
    for symbol, place in environment.replacements_slocs.items() if environment else ():
        if symbol in by_symbol(axes) and symbol in environment.replacements:
            equality = sympy.Eq(symbol, environment.replacements[symbol])
            found.setdefault(equality, _from_place(equality, place))
    for node in program.graph.nodes:
        if str(node.target) == "aten._assert_scalar.default":
            claim = example_of(node.args[0]) if isinstance(node.args[0], torch.fx.Node) else None
            if isinstance(claim, torch.SymBool):
                expression, location = internals.symbols_of(claim)[0], LazyLocation.of(node)
                condition = Condition(expression, Origin.INSTALLED_MODEL, location.location())
                found.setdefault(expression, condition)
    if not (environment and environment.guards):
        for expression in saved_guards.read(program, axes):
            found.setdefault(expression, Condition(expression, Origin.INSTALLED_MODEL, Location()))
    return [condition for expression, condition in found.items() if expression.free_symbols]


def _from_place(expression: Any, place: Any) -> Condition:
    frame = place.framework_loc
    if not hasattr(frame, "filename"):
        return Condition(expression, Origin.OPERATOR, Location())
    is_users = locations.is_users_file(frame.filename)
    location = locations.locate(frame.filename, frame.lineno) if is_users else Location()
    return Condition(expression, _origin_of_file(frame.filename), location)


def of_squeezes(program: ExportedProgram) -> list[Condition]:
    """`squeeze` keeps a dynamic axis without asking, although eager drops one of size 1."""
    found = []
    for node, axis in squeezed_axes(program.graph):
        size = internals.expression_of(example_of(node.all_input_nodes[0]).shape[axis])
        # torch's symbols are positive, so sympy would rule out that n + 1 is 1.
        claim = sympy.Ne(size, 1, evaluate=False)
        found.append(Condition(claim, Origin.OPERATOR, LazyLocation.of(node).location()))
    return [condition for condition in found if condition.expression.free_symbols]


def squeezed_axes(graph: torch.fx.Graph) -> Iterator[tuple[torch.fx.Node, int]]:
    """Yield each `squeeze` with each dynamic axis that it is asked to drop."""
    aten = torch.ops.aten
    for node in graph.nodes:
        if getattr(node.target, "overloadpacket", None) in (aten.squeeze, aten.squeeze_copy):
            shape = example_of(node.args[0]).shape
            chosen: Any = node.args[1] if len(node.args) > 1 else range(len(shape))
            for axis in ([chosen] if isinstance(chosen, int) else chosen) if shape else ():
                if internals.expression_of(shape[axis]).free_symbols:
                    yield node, axis % len(shape)
