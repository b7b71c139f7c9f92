"""A build of ONNX Runtime as a target: its kernel table, and what that table leaves unsaid."""

import collections
import functools
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from dispatch import files
from dispatch.diagnostics.rules import checked
from dispatch.files import field
from dispatch.fusions.replacement import Fusion
from dispatch.graph.passes import Pass
from dispatch.graph.schemas import Schema, schema_of
from dispatch.targets import target_files
from dispatch.targets.base import BaseTarget
from dispatch.targets.judge import Judge
from dispatch.targets.onnxruntime import (
    builds,
    cpu_quirks,
    function_bodies,
    sessions,
    workarounds,
)
from dispatch.targets.onnxruntime.contrib import table as contrib_table
from dispatch.targets.onnxruntime.narrow_kernels import RuntimeKernels
from dispatch.targets.onnxruntime.runtime_schemas import RuntimeSchemas
from dispatch.targets.onnxruntime.sessions import CPU, MICROSOFT
from dispatch.targets.protocol import LEGAL, TypedNode, Verdict
from dispatch.targets.quirks import Effect, Quirks
from dispatch.targets.runner import Runner

_OPEN_ENDED = 2**31 - 1
_FLOAT16, _FLOAT = "tensor(float16)", "tensor(float)"


class Kernel(NamedTuple):
    """One entry of the table. `types` is keyed by type variable, or by input or output name."""

    provider: str
    domain: str
    op_type: str
    first: int
    last: int
    types: dict[str, list[str]]

    def takes(self, schema: Schema, node: TypedNode) -> bool:
        """Apply the runtime's own rule: one entry must satisfy all of its constraints."""
        # A range without an end covers only the operator's version that it starts at.
        last = self.first if self.last == _OPEN_ENDED else self.last
        if not self.first <= schema.since <= last:
            return False
        actual: dict[str, str] = {}
        for formal, kind in schema.formals(node):
            actual.setdefault(formal.variable, kind)
            actual.setdefault(formal.name, kind)
        return all(actual[key] in allowed for key, allowed in self.types.items() if key in actual)


class KernelTarget(BaseTarget):
    """What one execution provider runs, with the CPU provider as its fallback."""

    def __init__(self, description: Mapping[str, Any]) -> None:
        """Use `from_onnxruntime` or `load`. The description has the fields of a target file."""
        if "kernels" not in description:
            raise ValueError('"kernels" is missing')
        self.provider: str = field(description, "provider", str)
        self.runtime_version: str = field(description, "runtime_version", str)
        self.release = builds.release_of(self.runtime_version)
        self.name = f"ONNX Runtime {'.'.join(map(str, self.release))}"
        self.max_opset = field(description, "max_opset", int)
        self.max_ir_version = field(description, "max_ir_version", int | None)
        self.schemas = RuntimeSchemas(field(description, "schemas", list | None) or ())
        records = field(description, "kernels", list | None)
        self.kernels = None if records is None else sorted(map(_read_kernel, records), key=repr)
        self._by_operator = collections.defaultdict(list)
        for kernel in self.kernels or ():
            self._by_operator[kernel.domain, kernel.op_type].append(kernel)
        self._by_table = functools.lru_cache(maxsize=16384)(self._look_up)
        self._quirks = Quirks(cpu_quirks.QUIRKS, self.release)

    @classmethod
    @functools.cache
    @checked
    def from_onnxruntime(cls, provider: str = CPU, release: str | None = None) -> "KernelTarget":
        """Describe a release, such as "1.20". By default: the installed one, else the newest."""
        if release is not None:
            build = builds.shipped(release)
        else:
            build = builds.installed() if sessions.is_installed() else builds.newest_shipped()
        if provider not in build["providers"]:
            raise ValueError(
                f"ONNX Runtime {build['runtime_version']} has no provider {provider!r} here, only "
                f"{', '.join(build['providers'])}; run `aten-dispatch kernels` where it is "
                "installed, and pass that file as the target"
            )
        kernels = [record for record in build["kernels"] if record["provider"] in (provider, CPU)]
        return cls(build | {"provider": provider, "kernels": kernels})

    @classmethod
    @checked
    def load(cls, path: files.PathLike) -> "KernelTarget":
        """Read a file that `save` wrote. Raises a ValueError for any other."""
        with target_files.opened(path, target_files.KERNELS) as document:
            return cls(document)

    def to_json(self) -> str:
        """Render as versioned JSON."""
        document = {
            "format": target_files.FORMAT,
            "version": target_files.KERNELS,
            "provider": self.provider,
            "runtime_version": self.runtime_version,
            "max_opset": self.max_opset,
            "max_ir_version": self.max_ir_version,
            "schemas": self.schemas.records,
            "kernels": None if self.kernels is None else [item._asdict() for item in self.kernels],
        }
        return json.dumps(document, indent=1)

    def judge(self, node: TypedNode) -> Verdict:
        """Look the node up in the table, and then among the quirks."""
        listed = self._by_table(node.without_sizes())
        quirk = None if listed.legal is False else self._quirks.verdict(node)
        if quirk is None or (quirk.legal and listed.legal is None):
            return listed
        # Another provider may well run what the CPU cannot. We cannot tell that it is less wrong.
        schema = schema_of(node.domain, node.op_type, node.opset)
        if not quirk.wrong and schema and self._providers(schema, node) - {CPU}:
            return listed
        return quirk

    def defines(self, node: TypedNode) -> bool:
        """Say whether the node is one of the runtime's own operators."""
        is_standard = schema_of(node.domain, node.op_type, node.opset) is not None
        return not is_standard and self.schemas.of(node) is not None

    def fails_when_run(self, node: TypedNode) -> bool:
        """A missing kernel shows on loading, and a wrong value only on some inputs."""
        return any(quirk.effect is Effect.FAILS for quirk in self._quirks.of(node))

    def passes(self, judge: Judge) -> list[Pass]:
        """Return the workarounds for this provider."""
        return workarounds.passes(judge, self.provider, self._quirks)

    def fusions(self) -> list[Fusion]:
        """Return the fusions whose kernel this provider has. One on the CPU would cost a copy."""
        own = {
            kernel.op_type
            for kernel in self.kernels or ()
            if (kernel.domain, kernel.provider) == (MICROSOFT, self.provider)
            and any(_FLOAT in allowed for allowed in kernel.types.values())
        }
        return contrib_table.fusions(own, self.provider, self.release)

    def narrow_kernels(self, contrib: bool) -> RuntimeKernels:
        """Return the fastest kernels of this provider and release."""
        may_write_it = contrib and bool(self._by_operator.get((MICROSOFT, "MatMulNBits")))
        return RuntimeKernels(self.provider, self.release, may_write_it)

    def runner(self) -> Runner | None:
        """Use the installed runtime. Another release or provider is only a stand-in."""
        if not sessions.is_installed():
            return None
        installed = KernelTarget.from_onnxruntime()
        providers = builds.installed()["providers"]
        needed = {self.provider, *(kernel.provider for kernel in self.kernels or ())}
        if installed.name != self.name or not needed.issubset(providers):
            return Runner(installed.name, sessions.open_file, is_stand_in=True)
        return Runner(self.name, functools.partial(sessions.open_file, provider=self.provider))

    def _look_up(self, node: TypedNode) -> Verdict:
        if not node.domain and node.opset > self.newest_opset:
            return Verdict(False, f"{self.name} loads no opset above {self.max_opset}")
        if node.domain == MICROSOFT and node.opset > 1:
            return Verdict(False, f"{self.name} has only version 1 of {MICROSOFT}")
        schema = schema_of(node.domain, node.op_type, node.opset) or self.schemas.of(node)
        if schema is None and node.domain in self.schemas.domains:
            return Verdict(False, f"ONNX Runtime has no operator {node.domain}::{node.op_type}")
        if self.kernels is None or schema is None:
            return Verdict(None, f"ONNX Runtime's kernel table does not cover {node}")
        if node.op_type == "Constant" or self._providers(schema, node):
            return LEGAL
        if _FLOAT16 in node.inputs and CPU in self._providers(schema, _in_float32(node)):
            return LEGAL
        body = function_bodies.expand(node)
        if body is not None and all(self._by_table(inner).legal for inner in body):
            return LEGAL
        return Verdict(False, f"ONNX Runtime has no kernel for {node} at opset {node.opset}")

    def _providers(self, schema: Schema, node: TypedNode) -> set[str]:
        kernels = self._by_operator.get((node.domain, node.op_type), ())
        return {kernel.provider for kernel in kernels if kernel.takes(schema, node)}


def _in_float32(node: TypedNode) -> TypedNode:
    """Do what the runtime does by itself to a float16 node that has no kernel."""
    inputs, outputs = (
        tuple(_FLOAT if kind == _FLOAT16 else kind for kind in types)
        for types in (node.inputs, node.outputs)
    )
    return node._replace(inputs=inputs, outputs=outputs)


def _read_kernel(record: Any) -> Kernel:
    types = field(record, "types", dict)
    return Kernel(
        field(record, "provider", str),
        field(record, "domain", str),
        field(record, "op_type", str),
        field(record, "first", int),
        field(record, "last", int),
        {key: field(types, key, list, str) for key in types},
    )
