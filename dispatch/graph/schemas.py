"""ONNX operators' schemas, copied out of onnx's slow native accessors."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import onnx

# The opset that torchlib's functions, the supplements and most patterns are written in.
SOURCE_OPSET = 18
# Two of these nodes give different results, however alike they are.
RANDOM = frozenset(
    """Bernoulli Dropout Multinomial RandomNormal RandomNormalLike RandomUniform
    RandomUniformLike""".split()
)

_OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional


class Formal(NamedTuple):
    """One input or output of a schema. `variable` is its type variable, or its fixed type."""

    name: str
    variable: str
    allowed: frozenset[str]
    homogeneous: bool
    optional: bool = False


class Schema(NamedTuple):
    """An ONNX operator at one version.

    Attributes:
        since: The opset that brought this version.
        attributes: The kind of each attribute, as `onnx.AttributeProto` numbers them.
        defaults: The value of each attribute that has a default.
        required: The attributes that must be given.
    """

    native: Any
    since: int
    inputs: tuple[Formal, ...]
    outputs: tuple[Formal, ...]
    attributes: dict[str, int]
    defaults: dict[str, Any]
    required: frozenset[str]
    most_inputs: int

    def formals(self, node: Any) -> Iterator[tuple[Formal, str]]:
        """Pair each present input and output of a `TypedNode` with its formal parameter."""
        for formals, types in ((self.inputs, node.inputs), (self.outputs, node.outputs)):
            for position, kind in enumerate(types):
                if kind is not None and formals:
                    yield formal_at(formals, position), kind


def formal_at(formals: Sequence[Formal], position: int) -> Formal:
    """Return the formal for a position. The last one takes the rest, if it is variadic."""
    return formals[min(position, len(formals) - 1)]


@functools.cache
def schema_of(domain: str, op_type: str, opset: int) -> Schema | None:
    """Return the operator's schema at an opset, or None if it has none there."""
    if not onnx.defs.has(op_type, opset, domain):
        return None
    native: Any = onnx.defs.get_schema(op_type, opset, domain)
    if native.deprecated and op_type != "GroupNormalization":
        # GroupNormalization of opset 18 was deprecated later, but runtimes still take it.
        return None
    attributes = native.attributes
    return Schema(
        native,
        native.since_version,
        tuple(map(_formal, native.inputs)),
        tuple(map(_formal, native.outputs)),
        {name: int(item.type) for name, item in attributes.items()},
        {name: _default(item) for name, item in attributes.items() if item.default_value.name},
        frozenset(name for name, item in attributes.items() if item.required),
        native.max_input,
    )


def _formal(parameter: Any) -> Formal:
    allowed, optional = frozenset(parameter.types), parameter.option == _OPTIONAL
    return Formal(parameter.name, parameter.type_str, allowed, parameter.is_homogeneous, optional)


def _default(attribute: Any) -> Any:
    value = onnx.helper.get_attribute_value(attribute.default_value)
    if isinstance(value, list):
        return tuple(item.decode() if isinstance(item, bytes) else item for item in value)
    return value.decode() if isinstance(value, bytes) else value
