"""A fuzzed program: its steps, how it is exported, and the inputs that it is run on."""

import dataclasses

import torch

import dispatch
from conformance.fuzz.operators import OPERATORS


@dataclasses.dataclass(frozen=True)
class Step:
    """`operands` number the values: first the inputs, then the result of each step."""

    name: str
    operands: tuple[int, ...]
    arguments: dict

    @property
    def operator(self):
        return OPERATORS[self.name]

    def apply(self, tensors):
        return self.operator.function(*tensors, **self.arguments)

    def open_elements(self, tensors, result):
        """Return which elements of the step's result PyTorch leaves open."""
        exemption = self.operator.exemption
        mask = exemption.mask(*tensors, **self.arguments) if exemption else torch.tensor(False)
        return mask.expand(result.shape)


@dataclasses.dataclass(frozen=True)
class Program:
    """`runs` holds sets of inputs, the example first. `axes` names each input's dynamic axes."""

    runs: list[list[torch.Tensor]]
    axes: list[dict[int, str]]
    steps: list[Step]
    outputs: list[int]
    opset: int | None = None
    optimize: bool = True
    names_axes: bool = True
    options: tuple[str, ...] = ()

    def values(self, inputs, apply=Step.apply):
        """Return the inputs and the result of each step."""
        values = list(inputs)
        for step in self.steps:
            values.append(apply(step, [values[index] for index in step.operands]))
        return values

    def ancestors(self, indices):
        """Return these values' numbers, and those of all that they depend on."""
        found, first = set(indices), len(self.axes)
        for index in reversed(range(first, first + len(self.steps))):
            if index in found:
                found.update(self.steps[index - first].operands)
        return found

    def export(self, export=dispatch.export):
        """Export the program on its first run's inputs."""
        inputs = tuple(tensor.clone() for tensor in self.runs[0])
        return export(_Module(self).eval(), inputs, **self._keywords())

    def _keywords(self):
        auto = torch.export.Dim.AUTO
        shapes = [
            {axis: name if self.names_axes else auto for axis, name in axes.items()} or None
            for axes in self.axes
        ]
        return {
            "target": "onnxruntime",
            "verify": False,
            "opset_version": self.opset,
            "optimize": self.optimize,
            "dynamic_shapes": tuple(shapes) if any(shapes) else None,
            **dict.fromkeys(self.options, True),
        }

    def __str__(self):
        lines = []
        for index, axes in enumerate(self.axes):
            shapes = " then ".join(str(list(run[index].shape)) for run in self.runs)
            last = self.runs[-1][index]
            elements = ", ".join(f"{item:.9g}" for item in last.flatten()[:12].tolist())
            lines.append(f"v{index}: {last.dtype} {shapes} {axes or ''} [{elements}]")
        for index, step in enumerate(self.steps, len(self.axes)):
            arguments = [f"v{operand}" for operand in step.operands]
            arguments += [f"{name}={value!r}" for name, value in step.arguments.items()]
            lines.append(f"v{index} = {step.name}({', '.join(arguments)})")
        results = ", ".join(f"v{index}" for index in self.outputs)
        settings = f"opset={self.opset} optimize={self.optimize} names_axes={self.names_axes}"
        return "\n".join([*lines, f"return {results}  # {settings}"])


MAX_INPUTS = 4


class _Module(torch.nn.Module):
    def __init__(self, program):
        super().__init__()
        self.program = program

    def forward(self, first, second=None, third=None, fourth=None):
        inputs = [item for item in (first, second, third, fourth) if item is not None]
        values = self.program.values(inputs)
        return [values[index] for index in self.program.outputs]
