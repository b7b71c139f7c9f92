"""The schemas of a runtime's own operators, such as those of `com.microsoft`, which onnx lacks."""

import collections
from collections.abc import Iterable
from typing import Any

from dispatch.files import field
from dispatch.graph.schemas import Formal, Schema
from dispatch.targets.protocol import TypedNode


class RuntimeSchemas:
    """A build's schemas. `records` is their form in the cache and in a target file."""

    def __init__(self, records: Iterable[Any] = ()) -> None:
        """Raise a ValueError for a record of another form."""
        self.records = list(records)
        self._versions: dict[tuple[str, str], list[Schema]] = collections.defaultdict(list)
        for record in self.records:
            name = field(record, "domain", str), field(record, "op_type", str)
            self._versions[name].append(_read_schema(record))
        # In the standard domain a runtime only adds a few operators to those of onnx.
        self.domains = {domain for domain, _ in self._versions} - {""}

    def of(self, node: TypedNode) -> Schema | None:
        """Return the schema that is in force at the node's opset, if there is one."""
        versions = self._versions.get((node.domain, node.op_type), ())
        in_force = [schema for schema in versions if schema.since <= node.opset]
        return max(in_force, key=lambda schema: schema.since, default=None)


def _read_schema(record: Any) -> Schema:
    inputs, outputs = (
        tuple(map(_read_formal, field(record, name, list))) for name in ("inputs", "outputs")
    )
    # Only types are looked up in a kernel table, so attributes are not kept.
    return Schema(None, field(record, "since", int), inputs, outputs, {}, {}, frozenset(), 0)


def _read_formal(record: Any) -> Formal:
    return Formal(field(record, "name", str), field(record, "variable", str), frozenset(), True)
