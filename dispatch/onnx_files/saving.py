"""Saves a model as one file, or above 2 GB with a file of weights that is named by its contents.

That name ties the two together: no later export can put other weights under it.
"""

import contextlib
import hashlib
import os
import pathlib
import shutil
import tempfile
from collections.abc import Iterator
from typing import Protocol, runtime_checkable

import onnx
import onnx_ir as ir

from dispatch import files
from dispatch.onnx_files.skeletons import varint

# Protobuf reads no larger message.
LARGEST_FILE = 2**31 - 2**10
# Smaller tensors stay in the model, where a runtime's shape inference can read them.
_LARGE_TENSOR = 1024
# A runtime can map weights into memory only from the start of a page.
_ALIGNMENT = 2**16


@runtime_checkable
class BinaryFile(Protocol):
    """Anything that bytes can be written to."""

    def write(self, content: bytes, /) -> object:
        """Take the bytes."""


Destination = files.PathLike | BinaryFile


@contextlib.contextmanager
def staged(destination: Destination | None) -> Iterator[pathlib.Path]:
    """Yield a scratch path to `write` to, whose files reach the destination only on success."""
    if isinstance(destination, str | os.PathLike) and not files.is_stream(destination):
        path = files.check_destination(destination)
        with files.staged(path) as scratch:
            yield scratch
            # The weights go first, so that the path always holds a whole model.
            for weights in _weights_beside(scratch):
                files.inherit_permissions(weights, path)
                weights.replace(path.with_name(weights.name))
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield (scratch := pathlib.Path(folder, "model.onnx"))
        if destination is None:
            return
        if _weights_beside(scratch):
            raise ValueError("a model over 2 GB needs two files, so save it to a path")
        with contextlib.ExitStack() as stack:
            if isinstance(destination, str | os.PathLike):
                destination = stack.enter_context(open(destination, "wb"))
            shutil.copyfileobj(stack.enter_context(scratch.open("rb")), destination)


def can_have_weights_beside(destination: Destination | None) -> bool:
    """A runtime looks for weights beside the path that it is given, which a link may not share."""
    if not isinstance(destination, str | os.PathLike) or files.is_stream(destination):
        return False
    folder = os.path.realpath(pathlib.Path(destination).parent)
    return folder == os.path.dirname(os.path.realpath(destination))


def write(
    model: ir.Model,
    path: pathlib.Path,
    *,
    has_weights: bool = True,
    weights_are_inputs: bool = False,
    external_data: bool = False,
) -> None:
    """Write a model one tensor at a time, so that its weights are never copied as a whole."""
    model = model.clone()
    graph = model.graph
    if weights_are_inputs:
        graph.inputs.extend(
            value for value in graph.initializers.values() if not value.is_graph_input()
        )
    if not has_weights:
        graph.initializers.clear()
    large = {
        name: tensor
        for name, value in graph.initializers.items()
        if (tensor := value.const_value) is not None and tensor.nbytes >= _LARGE_TENSOR
    }
    for name in large:
        del graph.initializers[name]
    proto = ir.to_proto(model)
    size = proto.ByteSize() + sum(tensor.nbytes + len(name) + 128 for name, tensor in large.items())
    if large and (external_data or size > LARGEST_FILE):
        _write_apart(proto, large, path)
    else:
        _write_together(proto, large, path)


def _write_together(
    proto: onnx.ModelProto, tensors: dict[str, ir.TensorProtocol], path: pathlib.Path
) -> None:
    """Protobuf serialises only whole messages, so the fields around the data are written here."""
    heads = []
    for name, tensor in tensors.items():
        head = _described(name, tensor).SerializeToString()
        head += _field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, tensor.nbytes)
        length = len(head) + tensor.nbytes
        heads.append(_field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, length) + head)
    graph = proto.graph.SerializeToString()
    proto.ClearField("graph")
    length = len(graph) + sum(map(len, heads)) + sum(tensor.nbytes for tensor in tensors.values())
    with path.open("wb") as file:
        file.write(proto.SerializeToString())
        file.write(_field(onnx.ModelProto.GRAPH_FIELD_NUMBER, length) + graph)
        for head, tensor in zip(heads, tensors.values(), strict=True):
            file.write(head)
            tensor.tofile(file)  # type: ignore[attr-defined]


def _write_apart(
    proto: onnx.ModelProto, tensors: dict[str, ir.TensorProtocol], path: pathlib.Path
) -> None:
    weights, offsets = path.with_name(f"{path.name}.data"), []
    with weights.open("wb") as file:
        for tensor in tensors.values():
            file.write(
                bytes(-file.tell() % (_ALIGNMENT if tensor.nbytes > 16 * _ALIGNMENT else 64))
            )
            offsets.append(file.tell())
            tensor.tofile(file)  # type: ignore[attr-defined]
    with weights.open("rb") as stored:
        location = f"{path.name}.{hashlib.file_digest(stored, 'sha256').hexdigest()[:16]}.data"
    weights.replace(path.with_name(location))
    for (name, tensor), offset in zip(tensors.items(), offsets, strict=True):
        described = _described(name, tensor)
        described.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": location, "offset": offset, "length": tensor.nbytes}.items():
            described.external_data.add(key=key, value=str(value))
        proto.graph.initializer.append(described)
    path.write_bytes(proto.SerializeToString())


def _described(name: str, tensor: ir.TensorProtocol) -> onnx.TensorProto:
    return onnx.TensorProto(name=name, data_type=tensor.dtype, dims=tensor.shape.numpy())


def _field(number: int, length: int) -> bytes:
    """Return the start of a protobuf field that holds so many bytes."""
    return varint(number << 3 | 2) + varint(length)


def _weights_beside(scratch: pathlib.Path) -> list[pathlib.Path]:
    return [path for path in scratch.parent.iterdir() if path != scratch]
