"""A pattern: one exact way to write an ONNX node through others."""

import collections
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import onnx_ir as ir

from dispatch.diagnostics.rules import checked
from dispatch.graph import opset_changes
from dispatch.graph.builder import Draft
from dispatch.graph.schemas import schema_of
from dispatch.graph.typed_nodes import TypedNode
from dispatch.graph.values import Value

Function = TypeVar("Function", bound=Callable[..., Any])

_KIND = inspect.Parameter


class Pattern:
    """Writes an ONNX node that the target will not take through other ONNX operators.

    The function takes the node's inputs by position, and its attributes as keyword-only
    parameters. Two more keywords are filled if it has them: `node`, the `TypedNode`, and
    `written_opset`, the opset whose form the node is in. It returns the outputs, and may leave
    out later ones. It declines by raising `NotImplementedError`.
    """

    @checked
    def __init__(
        self,
        op_types: str | Sequence[str],
        function: Callable[..., Any],
        *,
        since: int | None = None,
        before: int | None = None,
    ) -> None:
        """
        Args:
            op_types: One or more operators, as `"Neg"` or `"com.microsoft::Gelu"`.
            since: The first opset of a model that it is for.
            before: The first opset of a model that it is not for.
        """
        self.op_types = (op_types,) if isinstance(op_types, str) else tuple(op_types)
        self.function, self.since, self.before = function, since, before
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters.values()
        self._keywords = {item.name: item for item in parameters if item.kind is _KIND.KEYWORD_ONLY}
        self._takes_any_attribute = any(item.kind is _KIND.VAR_KEYWORD for item in parameters)
        for op_type in self.op_types:
            if "::" not in op_type and not any(schema_of("", op_type, n) for n in range(1, 99)):
                raise ValueError(f"ONNX has no operator {op_type!r}; write another as domain::name")

    def __repr__(self) -> str:
        return f"<pattern {self.name} for {', '.join(self.op_types)}>"

    def is_for(self, opset: int) -> bool:
        """Say whether it serves a model of this opset."""
        return (self.since or 0) <= opset and (self.before is None or opset < self.before)

    def apply(self, draft: Draft, node: TypedNode) -> list[ir.Value | None]:
        """Call the function, whose nodes go to the evaluator that is recording.

        Raises:
            NotImplementedError: If it declines, or has no parameter for something that matters.
        """
        keywords = self._attributes(draft)
        for name, value in (("node", node), ("written_opset", draft.version)):
            if name in self._keywords:
                keywords[name] = value
        try:
            self._signature.bind(*draft.inputs, **keywords)
        except TypeError as error:
            raise NotImplementedError(f"it does not take this form: {error}") from None
        # A value that the recorder did not make lacks Python's arithmetic, so a twin stands in.
        twins: dict[Any, ir.Value] = {
            value: Value(type=value.type, shape=value.shape)
            for value in draft.inputs
            if value is not None and not isinstance(value, Value)
        }
        returned = self.function(*(twins.get(value, value) for value in draft.inputs), **keywords)
        outputs = list(returned) if isinstance(returned, list | tuple) else [returned]
        for value, twin in twins.items():
            twin.replace_all_uses_with(value)
            outputs = [value if output is twin else output for output in outputs]
        return outputs

    def _attributes(self, draft: Draft) -> dict[str, Any]:
        schema = schema_of(draft.domain, draft.op_type, draft.version)
        defaults = schema.defaults if schema else {}
        keywords = {name: defaults[name] for name in self._keywords if name in defaults}
        for name, attribute in draft.attributes.items():
            is_idle = schema is not None and opset_changes.is_default(schema, name, attribute.value)
            if name in self._keywords or (self._takes_any_attribute and not is_idle):
                keywords[name] = attribute.value
            elif not is_idle:
                raise NotImplementedError(f"it has no parameter for the attribute `{name}`")
        return keywords


# This package's patterns by operator, in the order in which they are tried.
LIBRARY: dict[str, list[Pattern]] = collections.defaultdict(list)


def pattern(
    op_types: str | Sequence[str], *, since: int | None = None, before: int | None = None
) -> Callable[[Function], Function]:
    """Add a function to the library."""

    def add(function: Function) -> Function:
        made = Pattern(op_types, function, since=since, before=before)
        for op_type in made.op_types:
            LIBRARY[op_type].append(made)
        return function

    return add
