"""Reads an ONNX file without its weights. A child process imports this, so it avoids torch."""

import graphlib
import io
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import onnx
import onnx.inliner

from dispatch.processes import serving

# Shapes, axes and other constants that decide a verdict are far smaller than this.
_LARGEST_KEPT = 4096
_LARGEST_LOADED = 2**28
_DEEPEST = 100
MAX_NODES, MAX_MEGABYTES, MAX_SECONDS, _MAX_GIGABYTES = 100_000, 32, 15, 8
# protobuf reads no larger file.
_MAX_FILE_BYTES = 2**31
_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_TENSOR = onnx.TensorProto.DESCRIPTOR
_DATA_FIELDS = {field.number for field in _TENSOR.fields if field.name.endswith("_data")}
# Stands for the location of weights that are in the file itself.
UNREAD = "<unread>"
_ELSEWHERE = onnx.TensorProto(
    data_location=onnx.TensorProto.EXTERNAL,
    external_data=[onnx.StringStringEntryProto(key="location", value=UNREAD)],
).SerializeToString()


def read_typed(path: str) -> tuple[bytes, str]:
    """Return the file's model with no weights, its functions inlined and its values typed.

    Also return what is inconsistent in its types and shapes, if anything is.
    """
    with serving.limited(MAX_SECONDS, _MAX_GIGABYTES):
        model = _read(path)
        _check_size(model)
        _check_text(model)
        if any(not 0 < item.version < 2**31 for item in model.opset_import):
            raise ValueError("the number of an opset is out of range")
        for item in (*model.opset_import, *_nodes(model.graph.node)):
            if item.domain == "ai.onnx":
                item.domain = ""
        _check_names(model.graph, frozenset())
        if model.functions:
            _check_calls(model)
            _adopt_opsets(model)
            model = onnx.inliner.inline_local_functions(model)
        try:
            typed, fault = onnx.shape_inference.infer_shapes(model, False, True, True), ""
        except onnx.shape_inference.InferenceError as error:
            typed, fault = onnx.shape_inference.infer_shapes(model, data_prop=True), str(error)
        _check_size(typed)
        return typed.SerializeToString(), fault


def load_with(load: Callable[[str], object], path: str, scratch: str) -> None:
    """Have a runtime load a file. Where its weights are large or elsewhere, they become inputs."""
    with serving.limited(MAX_SECONDS, _MAX_GIGABYTES):
        with open(path, "rb") as file:
            is_small = file.seek(0, os.SEEK_END) <= _LARGEST_LOADED
        model = onnx.load(path, "protobuf", load_external_data=False) if is_small else _read(path)
        if _make_weights_inputs(model.graph, model.graph):
            onnx.save(model, path := scratch, "protobuf")
        load(path)


def _make_weights_inputs(graph: onnx.GraphProto, main: onnx.GraphProto) -> bool:
    """Return whether the graph had any tensor whose data is not in it."""

    def is_absent(tensor: onnx.TensorProto) -> bool:
        return bool(tensor.data_location == onnx.TensorProto.EXTERNAL)

    absent = {item.name: item for item in graph.initializer if is_absent(item)}
    for place in reversed(range(len(graph.node))):
        node = graph.node[place]
        if node.op_type == "Constant" and any(is_absent(item.t) for item in node.attribute):
            absent[node.output[0]] = graph.node.pop(place).attribute[0].t
    declared = {value.name for value in main.input}
    for name in absent.keys() - declared:
        tensor = absent[name]
        main.input.append(onnx.helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))
    for place in reversed(range(len(graph.initializer))):
        if graph.initializer[place].name in absent:
            del graph.initializer[place]
    inner = [_make_weights_inputs(body, main) for node in graph.node for body in _subgraphs(node)]
    return bool(absent) or any(inner)


def _check_size(model: onnx.ModelProto) -> None:
    if model.ByteSize() > MAX_MEGABYTES << 20:
        raise OverflowError(f"without its weights it is over the limit of {MAX_MEGABYTES} MB")
    if next(itertools.islice(_nodes(model.graph.node), MAX_NODES, None), None) is not None:
        raise OverflowError(f"it is over the limit of {MAX_NODES:,} nodes")


def _read(path: str) -> onnx.ModelProto:
    with open(path, "rb") as file:
        if file.read(24).startswith(b"version https://git-lfs"):
            raise ValueError("it is a Git LFS pointer; run `git lfs pull`")
        size = file.seek(0, os.SEEK_END)
        if size > _MAX_FILE_BYTES:
            raise OverflowError("it is over ONNX's limit of 2 GB; save its weights beside it")
        file.seek(0)
        model = onnx.load_from_string(_stripped(file, size, onnx.ModelProto.DESCRIPTOR, 0))
    if not (model.ir_version and model.HasField("graph") and model.opset_import):
        raise ValueError("it lacks an IR version, a graph or an opset" if size else "it is empty")
    return model


def _stripped(file: IO[bytes], end: int, message: Any, depth: int) -> bytes:
    """Copy a protobuf message up to `end`, and seek past the data of each large tensor in it."""
    if depth > _DEEPEST:
        raise ValueError("its graphs are nested too deeply")
    kept = io.BytesIO()
    while file.tell() < end:
        tag = _read_varint(file)
        number, wire_type = tag >> 3, tag & 7
        if wire_type == _VARINT:
            head, length = varint(_read_varint(file)), 0
        elif wire_type == _SIZED:
            length = _read_varint(file)
            head = varint(length)
        elif wire_type in (_FIXED32, _FIXED64):
            head, length = b"", 4 if wire_type == _FIXED32 else 8
        else:
            raise ValueError("it is not in ONNX's binary format")
        if file.tell() + length > end:
            raise ValueError("it is cut short, or not in ONNX's binary format")
        field = message.fields_by_number.get(number)
        if field is None or (message is _TENSOR and number in _DATA_FIELDS):
            file.seek(length, os.SEEK_CUR)
        elif length > _LARGEST_KEPT and field.message_type is not None:
            inner = _stripped(file, file.tell() + length, field.message_type, depth + 1)
            kept.write(varint(tag) + varint(len(inner)) + inner)
        else:
            kept.write(varint(tag) + head + file.read(length))
    # Marked as external, the tensor is not taken for one that holds too few values.
    return kept.getvalue() + (_ELSEWHERE if message is _TENSOR else b"")


def _read_varint(file: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise ValueError("it is cut short, or not in ONNX's binary format")


def varint(value: int) -> bytes:
    """Encode a number as protobuf does."""
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def _subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in _subgraphs(node):
            yield from _nodes(graph.node)


def _check_text(message: Any) -> None:
    """protobuf hands over as bytes a string that is not UTF-8. In a remark that is harmless."""
    for field, value in message.ListFields():
        items = value if field.is_repeated else [value]
        if field.name in ("doc_string", "metadata_props", "producer_name"):
            message.ClearField(field.name)
        elif field.message_type is not None:
            for item in items:
                _check_text(item)
        elif field.type == field.TYPE_STRING and any(isinstance(item, bytes) for item in items):
            raise ValueError(f"one {field.name} in it is not text")


def _check_names(graph: onnx.GraphProto, outer: frozenset[str]) -> None:
    stored = [*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)]
    own = [item.name for item in (*graph.input, *stored)]
    known = outer.union([""], own, *(node.output for node in graph.node))
    read = [name for node in graph.node for name in node.input]
    for name in (*read, *(output.name for output in graph.output)):
        if name not in known:
            raise ValueError(f"nothing in it gives the value {name!r}")
    _sort(graph)
    for node in graph.node:
        for inner in _subgraphs(node):
            _check_names(inner, known)


def _sort(graph: onnx.GraphProto) -> None:
    """Put each node after those that it reads, as type inference needs and some writers neglect."""
    makers: dict[str, int] = {}
    for place, node in enumerate(graph.node):
        for name in filter(None, node.output):
            if makers.setdefault(name, place) != place:
                raise ValueError(f"two of its nodes give the value {name!r}")
    needs = {
        place: {makers[name] for inner in _nodes([node]) for name in inner.input if name in makers}
        for place, node in enumerate(graph.node)
    }
    if all(other < place for place, others in needs.items() for other in others):
        return
    try:
        ordered = [graph.node[place] for place in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError:
        raise ValueError("its nodes form a cycle") from None
    sorted_graph = onnx.GraphProto(node=ordered)
    del graph.node[:]
    graph.node.extend(sorted_graph.node)


def _check_calls(model: onnx.ModelProto) -> None:
    """Refuse functions whose inlining would not end, or not fit in memory."""

    def calls(nodes: Iterable[onnx.NodeProto]) -> list[tuple[str, str, str]]:
        return [(node.domain, node.op_type, node.overload) for node in _nodes(nodes)]

    bodies = {(own.domain, own.name, own.overload): calls(own.node) for own in model.functions}
    sizes: dict[tuple[str, str, str], int] = {}
    try:
        for name in graphlib.TopologicalSorter(bodies).static_order():
            sizes[name] = sum(sizes[inner] for inner in bodies[name]) if name in bodies else 1
    except graphlib.CycleError as error:
        raise ValueError(f"its function {error.args[1][0][1]} calls itself") from None
    if sum(sizes.get(name, 1) for name in calls(model.graph.node)) > MAX_NODES:
        raise OverflowError(f"its functions unfold past the limit of {MAX_NODES:,} nodes")


def _adopt_opsets(model: onnx.ModelProto) -> None:
    """A function may import another opset than its model, in which its operators mean the same."""
    versions = {item.domain: item.version for item in model.opset_import}
    for function in model.functions:
        for item in function.opset_import:
            if item.domain not in versions:
                model.opset_import.append(item)
            item.version = versions.setdefault(item.domain, item.version)
