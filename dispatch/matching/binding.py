"""Matches one overload to one call: finds the casts that make it fit, or why none does."""

from typing import Any

import torch

from dispatch import dtypes
from dispatch.matching import casting, promotion, traits
from dispatch.matching.arguments import (
    DTYPE,
    GRAPH,
    LIST,
    NONE,
    NUMBER,
    NUMBER_DTYPES,
    OTHER,
    SETTING,
    STRING,
    SYMBOL,
    TENSOR,
    UNKNOWN,
    Argument,
    leaves,
)
from dispatch.matching.calls import Call
from dispatch.matching.candidates import LOSSY, PERFECT, SAFE, Candidate, Cast, Fault, Reason, Score
from dispatch.matching.overload import Layout, Overload, Precedence
from dispatch.matching.signatures import ANYTHING, ATTRIBUTE, INPUT, Parameter

_PYTHON_TYPES = {dtype: python for python, dtype in NUMBER_DTYPES.items()}
_NUMBER_TYPES = tuple(NUMBER_DTYPES)
_new = tuple.__new__

# One tensor or number of an argument: its position, its index in a list, and its parameter.
_Member = tuple[int, int, Parameter, Argument]


class Binder:
    """Binds overloads to one call. `reads_values` says whether a value or rank played a part."""

    __slots__ = ("call", "casts", "conversions", "distance", "reads_values", "reasons", "unknowns")

    def __init__(self, call: Call) -> None:
        self.call = call
        self.reads_values = call.promotion.reads_values

    def bind(self, overload: Overload, opset_rank: int) -> Candidate:
        """Return the overload's score and casts, or every reason why it cannot take the call."""
        call = self.call
        if overload.complex is not call.complex:
            given, wanted = ("complex", "real") if call.complex else ("real", "complex")
            return Candidate(overload, None, (), (Reason(Fault.COMPLEX, "", given, (wanted,)),))
        layout = overload.layout(call.operator, len(call.arguments), call.keywords)
        if overload.dtypes is not None and call.leading_dtype() not in overload.dtypes:
            return Candidate(overload, None, (), (self._outside_dtypes(overload, layout),))

        self.reasons: tuple[Reason, ...] = ()
        self.casts: tuple[Cast, ...] = ()
        self.unknowns: tuple[str, ...] = ()
        self.conversions: dict[tuple[int, int], torch.dtype] = {}
        self.distance = 0
        if call.promoted is not call.arguments:
            self._add_promotion_casts(layout)
        groups: dict[Any, list[_Member]] = {}
        for position, parameter in enumerate(layout.parameter_for):
            argument = call.promoted[position]
            if parameter is None:
                self._check_unused(position, layout.names[position])
            elif argument.kind is TENSOR and parameter.form is INPUT and not parameter.is_list:
                key = parameter.variable or position
                groups.setdefault(key, []).append((position, 0, parameter, argument))
            else:
                self._check_argument(position, parameter, groups, layout.names[position])
        bindings: tuple[tuple[str, torch.dtype], ...] = ()
        for members in groups.values():
            dtype = self._solve(members, overload)
            if dtype is not None and (variable := members[0][2].variable):
                bindings += ((variable.__name__, dtype),)
        for parameter in layout.missing:
            self.reasons += (Reason(Fault.MISSING, parameter.name, "", parameter.wanted()),)
        if self.reasons:
            return Candidate(overload, None, (), self.reasons)

        casts, fit, width = self.casts, PERFECT, 0
        if casts:
            fit = LOSSY if any(cast.lossy for cast in casts) else SAFE
            width = -sum(cast.target.itemsize for cast in casts)
        ranks = (overload.precedence.value, opset_rank, -self.distance, overload.specificity)
        score = _new(Score, (fit, -len(casts), width, *ranks, overload.order))
        fields = (overload, score, casts, (), bindings, self.unknowns, self.conversions, layout)
        return _new(Candidate, fields)

    def _outside_dtypes(self, overload: Overload, layout: Layout) -> Reason:
        dtype = self.call.leading_dtype()
        wanted = tuple(sorted(map(dtypes.name, overload.dtypes or ())))
        given = dtypes.name(dtype) if dtype else "untyped"
        return Reason(Fault.TYPE, next(iter(layout.names), ""), given, wanted)

    def _add_promotion_casts(self, layout: Layout) -> None:
        for position in self.call.promotion.operands:
            parameter = layout.parameter_for[position]
            pairs = leaves(self.call.arguments[position]), leaves(self.call.promoted[position])
            for before, after in zip(*pairs, strict=True):
                if before.kind is TENSOR and before.dtype is not after.dtype:
                    name = parameter.name if parameter else layout.names[position]
                    self.casts += (Cast(name, before.dtype, after.dtype, False, True),)  # type: ignore[arg-type]

    def _check_unused(self, position: int, name: str) -> None:
        argument, slots = self.call.arguments[position], self.call.operator.slots
        if traits.ignores(self.call.operator, name, argument):
            return
        if slots is None or slots[position].required:
            unchanged = argument.kind is NONE
        else:
            default = slots[position].described_default
            self.reads_values |= argument.kind in (NUMBER, LIST, STRING)
            unchanged = (argument.kind, argument.value) == (default.kind, default.value)
        if not unchanged:
            self.reasons += (Reason(Fault.DROPPED, name, str(argument)),)

    def _check_argument(
        self, position: int, parameter: Parameter, groups: dict[Any, list[_Member]], name: str
    ) -> None:
        form = parameter.form
        argument = (self.call.promoted if form is INPUT else self.call.arguments)[position]
        kind = argument.kind
        if kind is NONE:
            optional = parameter.takes_none or parameter.trusted or not parameter.required
            if not (
                optional or name == "dtype" or traits.ignores(self.call.operator, name, argument)
            ):
                self._reject(parameter, argument)
            return None
        if kind is not UNKNOWN and (kind is LIST) != parameter.is_list and not parameter.trusted:
            # A list of numbers may stand for one tensor.
            as_tensor = form is INPUT and kind is LIST
            if form is ATTRIBUTE or (form is INPUT and not as_tensor):
                return self._reject(parameter, argument)
        for index, leaf in enumerate(argument.value if kind is LIST else (argument,)):
            if leaf.kind is UNKNOWN or form not in (INPUT, ATTRIBUTE, ANYTHING):
                self.unknowns += (parameter.name,) * (parameter.name not in self.unknowns)
            elif form is ANYTHING:
                if leaf.kind is OTHER and not parameter.trusted:
                    return self._reject(parameter, argument)
            elif form is ATTRIBUTE:
                if not self._fits_attribute(leaf, parameter):
                    return self._reject(parameter, argument)
            elif leaf.kind is TENSOR and (parameter.is_list or parameter.trusted):
                key: object = parameter.variable or (position, index)
                groups.setdefault(key, []).append((position, index, parameter, leaf))
            elif leaf.kind is NUMBER or leaf.kind is SYMBOL:
                if not parameter.trusted:
                    key = parameter.variable or position
                    groups.setdefault(key, []).append((position, index, parameter, leaf))
            elif leaf.kind is not NONE or not (parameter.takes_none or parameter.trusted):
                return self._reject(parameter, argument)
        return None

    def _fits_attribute(self, leaf: Argument, parameter: Parameter) -> bool:
        if parameter.trusted:
            is_text = leaf.kind is STRING and str not in parameter.allowed
            return leaf.kind not in (OTHER, GRAPH) and not is_text
        if leaf.kind is NUMBER:
            wider_types = _NUMBER_TYPES[_NUMBER_TYPES.index(_PYTHON_TYPES[leaf.dtype]) :]  # type: ignore[index]
            for distance, python in enumerate(wider_types):
                if python in parameter.allowed:
                    self.distance += distance
                    return True
            return False
        if leaf.kind is STRING or leaf.kind is SETTING:
            return str in parameter.allowed
        return leaf.kind is DTYPE and int in parameter.allowed

    def _reject(self, parameter: Parameter, argument: Argument) -> None:
        given = f"{argument} {argument.value!r:.24}" if argument.kind is NUMBER else str(argument)
        self.reads_values |= argument.kind is NUMBER
        self.reasons += (Reason(Fault.TYPE, parameter.name, given, parameter.wanted()),)

    def _solve(self, members: list[_Member], overload: Overload) -> torch.dtype | None:
        """Find one dtype for all the arguments that share a type variable or a parameter."""
        _, _, parameter, first = members[0]
        dtype, allowed = first.dtype, parameter.allowed
        if dtype in allowed:
            for member in members:
                if member[3].dtype is not dtype or member[3].kind is not TENSOR:
                    break
            else:
                return dtype
        tensors = [member for member in members if member[3].kind is TENSOR]
        scalars = [member[3] for member in members if member[3].kind is not TENSOR]
        dtype = self._cast(members, overload) if tensors else self._type_scalars(members)
        if dtype is not None:
            self.reads_values |= any(
                scalar.kind is NUMBER and scalar.dtype is not dtype for scalar in scalars
            )
            self.conversions |= {(position, index): dtype for position, index, _, _ in members}
        return dtype

    def _type_scalars(self, members: list[_Member]) -> torch.dtype | None:
        position, _, parameter, _ = members[0]
        found = casting.for_scalars(parameter.allowed, [member[3] for member in members])
        if found is None or found[0] is not torch.int64:
            self.reads_values = True
        if found is None:
            self._reject(parameter, self.call.arguments[position])
            return None
        self.distance += found[1]
        return found[0]

    def _cast(self, members: list[_Member], overload: Overload) -> torch.dtype | None:
        tensors = [member for member in members if member[3].kind is TENSOR]
        scalars = [member[3] for member in members if member[3].kind is not TENSOR]
        allowed = members[0][2].allowed
        self.reads_values |= bool(scalars) or len({member[3].dtype for member in tensors}) > 1
        try:
            common = promotion.common_dtype(member[3] for member in members)
        except RuntimeError:
            choices = []
        else:
            choices = [(common, False)] if common in allowed else []
            # Never cast to fit one of our own overloads: other dtypes are left to torchlib.
            if overload.custom or overload.precedence is Precedence.TORCHLIB:
                choices += casting.choices(common, allowed)
        found = next((choice for choice in choices if casting.holds_all(choice[0], scalars)), None)
        if found is None:
            misfits = [member for member in tensors if member[3].dtype not in allowed]
            for _, _, parameter, leaf in (misfits or members[-1:])[:4]:
                self._reject(parameter, leaf)
            return None
        dtype, lossy = found
        if dtype is not common:
            lossy |= not traits.of(self.call.operator).may_widen
        for _, _, parameter, leaf in tensors:
            if leaf.dtype is not None and leaf.dtype is not dtype:
                self.casts += (Cast(parameter.name, leaf.dtype, dtype, lossy, dtype is common),)
        return dtype
