"""Sorts a program's conditions into fixed axes, harmful conditions and harmless ones."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import onnx_ir as ir
import sympy
from torch.export import ExportedProgram

from dispatch.capture.source import Source
from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, Location
from dispatch.matching.locations import LazyLocation
from dispatch.sizes import axes, conditions, first_elements
from dispatch.sizes.axes import Axis
from dispatch.sizes.conditions import Condition, Origin
from dispatch.sizes.search import Sizes, Space
from dispatch.sizes.trial import Trial


class Harm(NamedTuple):
    """A condition that needs a guard. `witness` is sizes that break it, unless it is on data."""

    condition: Condition
    witness: Sizes | None


@dataclasses.dataclass
class Assumptions:
    """What a program takes for granted about its inputs.

    Attributes:
        fixed: The axes that have one size after all, each with the line that fixed it.
        fits_example: Whether the example's own sizes are sound, if it was captured at others.
    """

    axes: list[Axis]
    fixed: dict[Axis, Location] = dataclasses.field(default_factory=dict)
    harms: list[Harm] = dataclasses.field(default_factory=list)
    fits_example: bool = True

    @classmethod
    def of(cls, source: Source, program: ExportedProgram, known: Sequence[Condition]) -> Self:
        """Examine a functional program, given the conditions that its capture took on."""
        found = cls([_settled(axis, known) for axis in axes.of(source, program)])
        symbols = axes.by_symbol(found.axes).keys()
        for axis in found.axes:
            if axis.size.is_number:
                found.fixed[axis] = _where_fixed(axis, known, set(symbols))
                found.fits_example &= axis.size == axis.example
        if not known and not found.axes:
            return found
        squeezes = conditions.of_squeezes(program)
        known = [
            *known,
            *conditions.outside_their_bodies(known, program),
            *squeezes,
            *first_elements.conditions(program),
        ]
        on_sizes = [item for item in known if item.expression.free_symbols <= symbols]
        space = Space(found.axes)
        found._try_each(on_sizes, squeezes, space, Trial(source, program, space))
        for condition in known:
            is_on_data = any(
                str(item).startswith(("u", "zuf")) for item in condition.expression.free_symbols
            )
            if is_on_data and (condition.origin is Origin.OWN_MODEL or condition in squeezes):
                found.harms.append(Harm(condition, None))
        return found

    def _try_each(
        self, known: list[Condition], squeezes: list[Condition], space: Space, trial: Trial
    ) -> None:
        """Keep the conditions that do harm at some sizes that break them."""
        holding = [item for item in known if not space.breaks(item, space.example)]
        # Branches come first: an operator's condition needs no guard where theirs stop the run.
        for condition in sorted(known, key=lambda item: item.origin is Origin.OPERATOR):
            if condition not in holding:
                witness = trial.harm(condition, [space.example])
            elif condition in squeezes:
                # At size 1 a squeeze changes the rank, so no trial is needed.
                witness = next(iter(self._witnesses(condition, [condition], space)), None)
            else:
                witness = trial.harm(condition, self._witnesses(condition, holding, space))
            self.fits_example &= witness != space.example
            known_harms = [harm.condition.expression for harm in self.harms]
            is_repeat = condition.origin is Origin.OPERATOR and any(
                witness == harm.witness for harm in self.harms
            )
            if witness is not None and not is_repeat and condition.expression not in known_harms:
                if not condition.location.file and (node := trial.odd_node(witness)):
                    condition = condition._replace(location=LazyLocation.of(node).location())
                self.harms.append(Harm(condition, witness))

    def _witnesses(self, condition: Condition, among: list[Condition], space: Space) -> list[Sizes]:
        """Leave out the sizes that another guard stops already."""
        harmful = [harm.condition for harm in self.harms]
        witnesses = space.witnesses(condition, among)
        if not witnesses:
            # All sizes that break it break an earlier condition too, which may have no guard.
            earlier = [] if condition.origin is Origin.OPERATOR else harmful
            witnesses = space.witnesses(condition, [*earlier, condition])
        if condition.origin is not Origin.OPERATOR:
            return witnesses
        return [
            sizes for sizes in witnesses if not any(space.breaks(item, sizes) for item in harmful)
        ]

    def to_enforce(self) -> list[Condition]:
        """Return the conditions on the inputs' sizes that need a guard."""
        harmful = [harm.condition for harm in self.harms if harm.witness is not None]
        return [*self._declared(), *harmful]

    def _declared(self) -> Iterator[Condition]:
        """Yield what the user or the file declares and no runtime checks: ranges, shared names."""
        first: dict[str, Axis] = {}
        claims = []
        for axis in self.axes:
            if axis.symbol is None or (axis.size.is_number and axis.index is not None):
                continue
            symbol, declared = axis.symbol, axis.declared
            scale, offset = declared.scale, declared.offset
            if axis.size.free_symbols <= axes.by_symbol(self.axes).keys():
                claims.append(sympy.Eq(symbol, axis.size))
            if declared.lowest:
                claims.append(sympy.Ge(symbol, scale * declared.lowest + offset, evaluate=False))
            if declared.highest < math.inf:
                claims.append(sympy.Le(symbol, scale * int(declared.highest) + offset))
            other = first.setdefault(declared.root, axis)
            theirs = (other.symbol - other.declared.offset) * scale  # type: ignore[operator]
            claims.append(sympy.Eq((symbol - offset) * other.declared.scale, theirs))
        for claim in dict.fromkeys(
            claim.canonical if claim.is_Equality else claim for claim in claims
        ):
            if claim.free_symbols:
                yield Condition(claim, Origin.OWN_MODEL, Location())

    def is_stuck(self, axis: Axis) -> bool:
        """Say whether an axis is fixed, or under a harmful condition."""
        return axis in self.fixed or any(
            axis in harm.condition.axes_among(self.axes) for harm in self.harms
        )

    def diagnostics(self, is_guarded: bool) -> list[Diagnostic]:
        """Return a warning for each fixed axis and each harmful condition."""
        found, effect = [], "stops" if is_guarded else "can differ from eager"
        for axis, location in self.fixed.items():
            rule = rules.SIZE_ASSUMED if axis.declared.is_automatic else rules.SIZE_NOT_DYNAMIC
            headline = f"{axis.in_words} is not dynamic: capture assumed {axis} == {axis.size}"
            help = "compute with that size and do not loop or branch on it, or declare it static"
            found.append(Diagnostic(rule, headline, location=location, help=help))
        for condition, witness in self.harms:
            concerned = condition.axes_among(self.axes)
            headline = f"the model holds only where {condition.spelled(self.axes)}"
            notes = [f"it depends on {' and '.join(axis.in_words for axis in concerned)}"]
            if witness is None:
                notes = [f"it depends on the inputs' values; where it is false the file {effect}"]
            else:
                sizes = " and ".join(f"{axis} == {witness[axis]}" for axis in concerned)
                notes.append(f"with {sizes}, for example, the file {effect}")
            location = condition.location
            found.append(
                Diagnostic(rules.SIZE_ASSUMED, headline, location=location, notes=(*notes,))
            )
        return found

    def declare_fixed_axes(self, model: ir.Model) -> None:
        """Give each fixed axis its number in the file, which makes runtimes refuse any other."""
        for value in model.graph.inputs:
            for axis in self.fixed:
                if axis.name == value.meta["node"].name and axis.index is not None and value.shape:
                    sizes = list(value.shape)
                    sizes[axis.index] = int(axis.size)
                    value.shape = ir.Shape(sizes)


def _settled(axis: Axis, known: Sequence[Condition]) -> Axis:
    """torch leaves some sizes symbolic although a condition gives them one value."""
    for condition in known:
        if (number := _number_for(condition, {axis.symbol, axis.size})) is not None:
            return dataclasses.replace(axis, size=number)
    return axis


def _number_for(condition: Condition, symbols: set[object]) -> sympy.Integer | None:
    claim = condition.expression
    if isinstance(claim, sympy.Eq):
        for left, right in (claim.args, claim.args[::-1]):
            if left.is_Symbol and left in symbols and right.is_Integer:
                return right
    return None


def _where_fixed(axis: Axis, known: Sequence[Condition], symbols: set[object]) -> Location:
    """Find the line that fixed an axis. If torch captured twice, the axis lost its symbol."""
    about = [item for item in known if axis.symbol in item.expression.free_symbols]
    for condition in known:
        strays = condition.expression.free_symbols - symbols
        if _number_for(condition, {axis.symbol, *strays}) == axis.size:
            return condition.location
    return about[-1].location if about else Location()
