"""Replaces a model and its file of weights, so that the two belong together at every moment."""

import contextlib
import os
import pathlib
import shutil
from collections.abc import Callable

import onnx
import onnx_ir as ir

from dispatch import files

# From here on a second name for the weights is a hard link. Smaller weights are copied, because
# onnx refuses to load a file for as long as it has two names.
_LINKED_BYTES = 2**28


def weights_of(model: pathlib.Path) -> pathlib.Path:
    """Return where torch keeps a model's external data."""
    return model.with_name(f"{model.name}.data")


def can_have_weights_beside(path: files.PathLike) -> bool:
    """A runtime looks for weights beside the path that it is given, which a link may not share."""
    folder = os.path.realpath(pathlib.Path(path).parent)
    return not files.is_stream(path) and folder == os.path.dirname(os.path.realpath(path))


def save(write: Callable[[pathlib.Path], None], path: files.PathLike) -> None:
    """Call `write` with a scratch path, and put the one or two files that it makes in place."""
    destination = files.check_destination(path)
    if files.is_stream(destination):
        write(destination)
        return
    with files.scratch_beside(destination) as model:
        write(model)
        weights, old_weights = weights_of(model), weights_of(destination)
        files.inherit_permissions(model, destination)
        if not weights.exists():
            model.replace(destination)
            return
        files.inherit_permissions(weights, old_weights if old_weights.exists() else destination)
        if destination.exists() and old_weights.exists():
            _replace_pair(model, destination)
        else:
            weights.replace(old_weights)
            model.replace(destination)


def _replace_pair(model: pathlib.Path, destination: pathlib.Path) -> None:
    """Two renames have a moment between them, and a process can be killed in it.

    So the destination first becomes an interim model, which reads the new weights under a spare
    name. Nothing then reads the usual name while that is replaced.
    """
    weights = weights_of(model)
    spare = destination.with_name(f"{model.parent.name}.data")
    interim = model.with_name(f"_{model.name}")
    _write_with_weights_at(spare.name, model, interim)
    files.inherit_permissions(interim, destination)

    def finish() -> None:
        for new, old in [(weights, weights_of(destination)), (model, destination)]:
            if new.exists():
                new.replace(old)

    try:
        _duplicate(weights, spare)
        interim.replace(destination)
        finish()
    finally:
        # Once the old model is gone, an interruption is best answered by going on.
        if not interim.exists():
            finish()
        spare.unlink(missing_ok=True)


def _write_with_weights_at(location: str, model: pathlib.Path, copy: pathlib.Path) -> None:
    loaded = ir.load(model)
    for graph in loaded.graphs():
        for value in graph.initializers.values():
            if isinstance(old := value.const_value, ir.ExternalTensor):
                value.const_value = ir.ExternalTensor(
                    location, old.offset, old.length, old.dtype, shape=old.shape, name=old.name
                )
    onnx.save(ir.to_proto(loaded), copy)


def _duplicate(source: pathlib.Path, copy: pathlib.Path) -> None:
    if source.stat().st_size >= _LINKED_BYTES:
        with contextlib.suppress(OSError):  # Not every file system has links.
            os.link(source, copy)
            return
    shutil.copy(source, copy)
