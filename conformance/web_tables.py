"""Writes the shipped tables of the targets "webgpu" and "wasm", from the installed packages.

    python -m conformance.web_tables

It needs onnxruntime-ep-webgpu with an adapter, and onnxruntime-web where Node.js finds it.
The provider lists its kernels. The WebAssembly build does not, so it is given one model for each
kernel and type of the native release.
"""

import json
import lzma
import os

import onnx
from onnx import helper

from dispatch.targets.onnxruntime import builds, sessions
from dispatch.targets.wasm import sessions as wasm_sessions
from dispatch.targets.wasm import target as wasm
from dispatch.targets.webgpu import sessions as webgpu_sessions
from dispatch.targets.webgpu import target as webgpu

_KIND = onnx.AttributeProto
_ANY_VALUE = {_KIND.INT: 1, _KIND.INTS: [1], _KIND.FLOAT: 1.0, _KIND.STRING: "LEFT"}
_MISSING = ("Could not find an implementation", "Failed to find kernel", "is not a registered")


def webgpu_table(fallback_release):
    device = webgpu_sessions.device()
    state = sessions.require().capi.onnxruntime_pybind11_state
    kernels = map(sessions._kernel_record, state.get_registered_ep_kernel_defs(device.ep_name))
    # The runtime itself moves convolutions into an internal domain.
    public = [record for record in kernels if "internal" not in record["domain"]]
    return {
        "plugin_version": device.ep_metadata["version"],
        "fallback_release": fallback_release,
        "kernels": sorted(public, key=repr),
    }


def _element(kind):
    return onnx.TensorProto.DataType.Value(kind[len("tensor(") : -1].upper())


def one_node(schema, record, chosen):
    """Return a model that asks for a kernel, with the `chosen` types for some of its variables."""
    allowed = {item.type_param_str: item.allowed_type_strs for item in schema.type_constraints}

    def value(formal, name):
        keys = [key for key in (formal.typeStr, formal.name) if key in record["types"]]
        kinds = record["types"][keys[0]] if keys else allowed.get(formal.typeStr, [formal.typeStr])
        usual = "tensor(float)" if "tensor(float)" in kinds else kinds[0]
        kind = chosen.get(keys[0] if keys else None, usual)
        return helper.make_tensor_value_info(name, _element(kind), None)

    inputs = [value(formal, f"x{n}") for n, formal in enumerate(schema.inputs[: schema.min_input])]
    results = schema.outputs[: schema.min_output or 1]
    outputs = [value(formal, f"y{n}") for n, formal in enumerate(results)]
    required = {name: int(item.type) for name, item in schema.attributes.items() if item.required}
    attributes = {name: _ANY_VALUE.get(kind) for name, kind in required.items()}
    if "to" in attributes:
        attributes["to"] = outputs[0].type.tensor_type.elem_type
    names = ([item.name for item in values] for values in (inputs, outputs))
    node = helper.make_node(schema.name, *names, domain=schema.domain, **attributes)
    opsets = {"": 21, schema.domain: schema.since_version}
    imports = [helper.make_opsetid(*pair) for pair in opsets.items()]
    graph = helper.make_graph([node], "probe", inputs, outputs)
    return helper.make_model(graph, opset_imports=imports, ir_version=10).SerializeToString()


def missing_kernels(host, version):
    """Return the types that the build lacks, by kernel and type variable."""
    state = sessions.require().capi.onnxruntime_pybind11_state
    schemas = {(s.domain, s.name, s.since_version): s for s in state.get_all_operator_schema()}
    missing, asked = {}, 0
    for record in builds.shipped(version)["kernels"]:
        schema = schemas.get((record["domain"], record["op_type"], record["first"]))
        if schema is None or record["last"] < 13:
            continue
        for key, kind in [(key, kind) for key, kinds in record["types"].items() for kind in kinds]:
            try:
                asked += 1
                host.load(one_node(schema, record, {key: kind}))
            except ValueError:
                asked -= 1  # A sequence or a map, which no export holds at its border.
            except RuntimeError as error:
                if any(text in str(error) for text in _MISSING):
                    missing.setdefault(wasm.kernel_name(record), {}).setdefault(key, []).append(
                        kind
                    )
    print(f"onnxruntime-web {version}: asked {asked} times; {len(missing)} kernels lack a type")
    return missing


def main():
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    if (package := wasm_sessions.find_package()) is None:
        raise SystemExit("Node.js does not find onnxruntime-web: install it, or set NODE_PATH")
    version = wasm_sessions.version_of(package)
    table = webgpu_table(version)
    webgpu.TABLE.write_bytes(lzma.compress(json.dumps(table, separators=(",", ":")).encode()))
    print(f"WebGPU provider {table['plugin_version']}: {len(table['kernels'])} kernels")
    missing = missing_kernels(wasm_sessions.Host(package), version)
    lines = (f"{json.dumps(name)}: {json.dumps(missing[name])}" for name in sorted(missing))
    rows = ",\n".join(lines)
    wasm.TABLE.write_text(f'{{"version": "{version}", "missing": {{\n{rows}\n}}}}\n')


if __name__ == "__main__":
    main()
