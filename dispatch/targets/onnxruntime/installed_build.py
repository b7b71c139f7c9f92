"""What the installed build of ONNX Runtime says of itself, asked once in a child process."""

import functools
from typing import Any

import onnx

from dispatch.processes.child import CallError, Child, DeathError
from dispatch.targets import cache
from dispatch.targets.onnxruntime import sessions

_SECONDS = 120.0


@functools.cache
def description() -> dict[str, Any]:
    """Return the build's version, providers, limits, kernels and schemas.

    The last two are None for a build that leaves them out, or crashes when it is asked for them.
    """
    sessions.check_installed()
    identity = cache.fingerprint(sessions.ask), sessions.stamp()
    name = f"onnxruntime-{cache.digest(identity)}"
    for record in cache.read(name):
        return dict(record)
    child = Child(sessions.ask)
    try:
        found, is_lasting = _ask_all(child)
    finally:
        child.close()
    if is_lasting:
        cache.append(name, found)
    return found


def _ask_all(child: Child) -> tuple[dict[str, Any], bool]:
    try:
        found = {key: child.call(key, seconds=_SECONDS) for key in ("version", "providers")}
    except CallError as error:
        raise ImportError(f"ONNX Runtime is installed, but does not load: {error}") from error
    # The schemas do not tell which opsets and IR versions the runtime accepts.
    ir_versions = range(onnx.IR_VERSION, 3, -1)
    opsets = range(onnx.defs.onnx_opset_version(), 6, -1)
    ir_version = next((item for item in ir_versions if _loads(child, 7, item)), None)
    if ir_version is None:
        raise RuntimeError("the installed ONNX Runtime loads no model at all")
    found["max_ir_version"] = ir_version
    found["max_opset"] = next(item for item in opsets if _loads(child, item, ir_version))
    is_lasting = True
    for key in ("schemas", "kernels"):
        try:
            found[key] = child.call(key, seconds=_SECONDS)
        except CallError as error:
            found[key] = None
            is_lasting &= not (isinstance(error, DeathError) and error.overran)
    return found, is_lasting


def _loads(child: Child, opset: int, ir_version: int) -> bool:
    make = onnx.helper
    given, result = (make.make_tensor_value_info(name, onnx.TensorProto.FLOAT, []) for name in "xy")
    graph = make.make_graph([make.make_node("Identity", "x", "y")], "probe", [given], [result])
    imports = [make.make_opsetid("", opset)]
    model = make.make_model(graph, opset_imports=imports, ir_version=ir_version)
    try:
        child.call("load", model.SerializeToString(), seconds=_SECONDS)
    except CallError:
        return False
    return True
