"""The files that `report`, `profile` and `dump_exported_program` ask for."""

import contextlib
import cProfile
import datetime
import io
import pathlib
import pstats
from collections.abc import Iterator

import torch
from torch.export import ExportedProgram

from dispatch import files
from dispatch.diagnostics.report import Report

_PROFILE_LINES = 80


class Artifacts:
    """The files of one export, named after its time as torch names them."""

    def __init__(self, folder: files.PathLike) -> None:
        self._folder = pathlib.Path(folder)
        self._stem = f"onnx_export_{datetime.datetime.now():%Y-%m-%d_%H-%M-%S-%f}"

    def write_report(self, report: Report) -> None:
        """Write the diagnostics as Markdown."""
        report.save(self._path("_success.md" if report.ok else "_failure.md"))

    def write_program(self, program: ExportedProgram) -> None:
        """Write the captured program, which `aten-dispatch check` reads."""
        with files.staged(self._path(".pt2")) as scratch:
            torch.export.save(program, scratch)

    @contextlib.contextmanager
    def profiling(self) -> Iterator[None]:
        """Write where the time went, even if the export fails."""
        profiler, text = cProfile.Profile(), io.StringIO()
        try:
            with profiler:
                yield
        finally:
            pstats.Stats(profiler, stream=text).sort_stats("cumulative").print_stats(_PROFILE_LINES)
            files.write_text(self._path("_profile.txt"), text.getvalue())

    def _path(self, ending: str) -> pathlib.Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        return self._folder / f"{self._stem}{ending}"
