"""The targets that stand for ONNX Runtime."""

import re
from collections.abc import Sequence

from dispatch.graph.passes import Pass
from dispatch.targets.base import BaseTarget
from dispatch.targets.judge import Judge
from dispatch.targets.onnxruntime import cpu_quirks, workarounds
from dispatch.targets.onnxruntime.kernels import KernelTarget
from dispatch.targets.onnxruntime.sessions import CPU
from dispatch.targets.protocol import TypedNode, Verdict
from dispatch.targets.quirks import Effect, Quirks
from dispatch.targets.selection import plain

_WRONG = Quirks(quirk for quirk in cpu_quirks.QUIRKS if quirk.effect is Effect.WRONG)


class PortableTarget(BaseTarget):
    """The target `"onnx"`: the specification, less what the newest ONNX Runtime gets wrong.

    A node that a runtime cannot run fails loudly there, and another runtime may well have it.
    """

    def judge(self, node: TypedNode) -> Verdict:
        """Refuse the nodes that give wrong values."""
        return _WRONG.verdict(node) or super().judge(node)

    def fails_when_run(self, node: TypedNode) -> bool:
        """The wrong values show only on some inputs."""
        return False

    def passes(self, judge: Judge) -> Sequence[Pass]:
        """Return the workarounds that suit any provider."""
        return workarounds.passes(judge, None, _WRONG)


def _onnxruntime(rest: str) -> KernelTarget:
    """Read what may follow the name: `==RELEASE`, and then `:PROVIDER`."""
    found = re.fullmatch(r"(?:==(\d+\.\d+(?:\.\d+|\.\*)?))?(?::(\w+))?", rest)
    if found is None:
        raise ValueError(
            f"unknown target {'onnxruntime' + rest!r}: write onnxruntime, onnxruntime==1.20 "
            "or onnxruntime:PROVIDER"
        )
    return KernelTarget.from_onnxruntime(found[2] or CPU, found[1])


NAMES = {"onnx": plain(PortableTarget), "onnxruntime": _onnxruntime}
