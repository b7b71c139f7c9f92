"""The verdict on one export of one sample."""

import dataclasses
import functools

import onnx
import torch

import dispatch
from conformance import distributions, factorisations, resizing, samples
from dispatch.capture import comparison
from dispatch.targets import runtime
from dispatch.targets.openvino import inference

RIGHT, REFUSED, ANNOUNCED, FAILS_LATE, WRONG = VERDICTS = (
    "right",
    "refused",
    "announced",
    "fails late",
    "wrong",
)
FARTHEST_FROM_EAGER, TIMES_EAGERS_ERROR, OF_LARGEST = 1e-2, 4, 1e-5
ROUNDING = "rounding"
DISAGREES = "check disagrees"
TORCHS_OLDEST_OPSET, TORCHS_DEFAULT_OPSET = 18, 20


@dataclasses.dataclass(frozen=True)
class Setting:
    """How each sample is exported and run. `options` are boolean keywords of `export`."""

    exporter: str = "dispatch"
    seed: int = 0
    target: str = "onnxruntime"
    opset: int | None = None
    options: tuple[str, ...] = ()
    resized: bool = False
    agreement: bool = False

    @property
    def name(self):
        """A file name that differs between settings."""
        parts = [self.exporter, str(self.seed), *sorted(self.options)]
        parts += [self.target.replace("/", "_")] * (self.target != "onnxruntime")
        parts += [f"opset{self.opset}"] * bool(self.opset)
        return "-".join(parts + ["resized"] * self.resized + ["agreement"] * self.agreement)

    def keywords(self, model):
        shapes = resizing.every_size_dynamic(model.inputs) if self.resized else None
        common = {"target": self.target, "opset_version": self.opset, "dynamic_shapes": shapes}
        return common | dict.fromkeys(self.options, True)

    def export(self, model, **more):
        inputs, keywords = _copies(model.inputs), self.keywords(model)
        if self.exporter == "torch":
            return export_with_torch(model, inputs, self.opset, keywords["dynamic_shapes"])
        return dispatch.export(model, inputs, **keywords | more)

    def load(self, proto):
        """Return a function from a list of tensors to the model's results."""
        names, data = [value.name for value in proto.graph.input], proto.SerializeToString()
        if self.target == "openvino":
            session = functools.partial(_run_on_openvino, inference.load(data))
        else:
            session = runtime.Session(data, threads=1)
        return lambda inputs: session(dict(zip(names, map(samples.dense, inputs), strict=True)))


def _copies(tensors):
    return tuple(tensor.clone() for tensor in tensors)


@functools.cache
def _torch_registry(opset):
    from torch.onnx._internal.exporter import _registration

    return _registration.ONNXRegistry.from_torchlib(opset)


def export_with_torch(model, inputs, opset, shapes):
    """Do what torch.onnx.export does, without building its registry for each sample."""
    from torch.onnx._internal.exporter import _core

    opset = opset or TORCHS_DEFAULT_OPSET
    keywords = {"opset_version": opset, "dynamic_shapes": shapes, "verbose": False}
    registry = _torch_registry(max(opset, TORCHS_OLDEST_OPSET))
    return _core.export(model, inputs, registry=registry, **keywords)


def _run_on_openvino(compiled, feeds):
    arrays = {name: runtime.to_array(tensor) for name, tensor in feeds.items()}
    return [runtime.from_array(array) for array in compiled(arrays)]


def _differs_only_among_ties(dim, source, actual, expected):
    if dim is None:
        return False
    ours, eager = (
        item[-1] if item[-1].ndim == source.ndim else item[-1].unsqueeze(dim)
        for item in (actual, expected)
    )
    if ours.min() < 0 or ours.max() >= (source.shape[dim] if source.ndim else 1):
        return False
    is_distinct = not ours.ndim or ours.sort(dim).values.diff(dim=dim).all()
    picked = [*actual[:-1], source.gather(dim, ours)], [*expected[:-1], source.gather(dim, eager)]
    return is_distinct and not comparison.difference(*picked)


def _compare(model, run, inputs, expected):
    try:
        actual = run(inputs)
    except Exception as error:
        return FAILS_LATE, f"run: {str(error)[:400]}"
    blanks = ([torch.zeros_like(item) for item in each] for each in (actual, expected))
    if found := comparison.difference(*blanks):
        return WRONG, found
    if model.name in factorisations.JUDGED:
        found = factorisations.difference(model.name, *model.arguments(inputs), actual, expected)
    elif model.is_random:
        found = distributions.difference(lambda: run(inputs), lambda: model.eager(inputs=inputs))
    elif (found := comparison.difference(actual, expected)) and inputs:
        if _differs_only_among_ties(model.tie_dimension, inputs[0], actual, expected):
            return RIGHT, "ties"
    return (WRONG, found) if found else (RIGHT, "")


def _is_announced(setting, model, program, inputs):
    """A warning about sizes covers the inputs if its condition, put in the graph, stops them."""
    if setting.exporter != "dispatch" or not any(
        each.level == "warning" and each.name != "size-not-dynamic"
        for each in program.report.diagnostics
    ):
        return False
    try:
        guarded = setting.export(model, guard_sizes=True).model_proto
        run = setting.load(guarded)
        run(model.inputs)
    except Exception:
        return False
    try:
        run(inputs)
    except Exception as error:
        # The failure must be a guard's, and not the one that is being judged.
        plain = _compare(model, setting.load(program.model_proto), inputs, [])
        return plain[1] != f"run: {str(error)[:400]}"
    return False


def _is_more_exact_and_says_so(setting, model, program, run):
    """A note about eager's rounding covers a half model only if it agrees with eager's float32."""
    found = program.report.diagnostics if setting.exporter == "dispatch" else ()
    if not any("round each term" in str(each) for each in found):
        return False
    dtype = model.inputs[0].dtype
    wide = [item.float() if item.dtype is dtype else item for item in model.inputs]
    exact = [item.to(dtype) for item in model.eager(0, wide)]
    return _compare(model, run, model.inputs, exact)[0] == RIGHT


def _only_rounds_otherwise(model, run, inputs, expected):
    """Near a pole, or in a sum of thousands of terms, eager's float32 misses the tolerance too."""
    if not all(item.dtype is torch.float32 and item.numel() for item in (*inputs, *expected)):
        return False
    if model.is_random or model.name in factorisations.JUDGED:
        return False
    actual, exact = run(inputs), model.eager(0, [item.double() for item in inputs])
    if comparison.difference(actual, expected, FARTHEST_FROM_EAGER):
        return False
    return not comparison.difference(actual, [item.float() for item in exact]) or all(
        (ours - truth).abs().max()
        <= min(TIMES_EAGERS_ERROR * (eager - truth).abs().max(), OF_LARGEST * truth.abs().max())
        for ours, eager, truth in zip(actual, expected, exact, strict=True)
    )


def _outcome(model, run, inputs, expected):
    outcome = _compare(model, run, inputs, expected)
    if outcome[0] == WRONG and _only_rounds_otherwise(model, run, inputs, expected):
        return RIGHT, ROUNDING
    return outcome


def _judge_program(setting, model, program, expected):
    stage = "checker"
    try:
        proto = program.model_proto
        onnx.checker.check_model(proto, full_check=True)
        opset = next(entry.version for entry in proto.opset_import if not entry.domain)
        if setting.opset not in (None, opset):
            return FAILS_LATE, f"opset: {opset} where {setting.opset} was asked for"
        stage = "load"
        run = setting.load(proto)
    except Exception as error:
        return FAILS_LATE, f"{stage}: {str(error)[:400]}"
    outcome = _outcome(model, run, model.inputs, expected)
    if outcome[0] == WRONG and _is_more_exact_and_says_so(setting, model, program, run):
        return ANNOUNCED, outcome[1]
    if outcome[0] != RIGHT or not setting.resized:
        return outcome
    outcome = RIGHT, "no other size"
    for inputs, results in resizing.variants(model, proto.graph):
        verdict, detail = _outcome(model, run, inputs, results)
        if verdict == RIGHT:
            is_notable = outcome[0] == ANNOUNCED or outcome[1] == ROUNDING
            outcome = outcome if is_notable else (RIGHT, detail)
            continue
        detail += f" at sizes {[list(tensor.shape) for tensor in inputs]}"
        if not _is_announced(setting, model, program, inputs):
            return verdict, detail
        outcome = ANNOUNCED, detail
    return outcome


def judge(setting, model, expected):
    """Return (one of VERDICTS, detail) for one sample."""
    program = None
    try:
        program = setting.export(model)
    except Exception as error:
        outcome = REFUSED, f"{type(error).__name__}: {str(error)[:1500]}"
    if setting.agreement and setting.exporter == "dispatch":
        report = dispatch.check(model, _copies(model.inputs), **setting.keywords(model))
        if report.ok != (program is not None):
            return WRONG, f"{DISAGREES}: ok is {report.ok}"
    return outcome if program is None else _judge_program(setting, model, program, expected)


def judge_case(setting, name, dtype):
    """Return the verdict on the sample that the setting's seed picks, or "skipped"."""
    picked = samples.pick(name, dtype, setting.seed, finite="assume_finite" in setting.options)
    return judge(setting, *picked) if picked else ("skipped", "")
