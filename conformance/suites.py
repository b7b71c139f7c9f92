"""The cases of the sweep. Each is (suite, name, dtype, index), and stands for one sample."""

import functools
import random

import torch

from conformance import extremes, judging, samples

SUITES = {
    "samples": "every OpInfo sample in float32, and three of each operator in each other dtype",
    "optional": "those samples with an optional argument left out, where no sample does so",
    "modules": "every ModuleInfo sample in float32",
    "long": "reductions, scans and normalisations over axes of 262,144 elements",
    "tails": "functions of one argument, from 1e-30 to 1e30",
    "sizes": "one sample of each operator with every size dynamic, run at 0, 1 and larger sizes",
}
PER_OTHER_DTYPE = 3
SKIPPED, TRIVIAL = "skipped", "trivial"
# Enough samples of one operator to meet each of its forms.
_MOST_FORMS = 12


def cases(seed, suites=SUITES, dtypes=samples.DTYPES, names=None):
    """Return the cases in a shuffled order, so that any prefix is a fair sample of them.

    Args:
        names: A function that says whether an operator or module is wanted.
    """
    found = [
        (suite, *case)
        for suite in suites
        for case in _cases(suite, seed, dtypes, names or (lambda name: True))
    ]
    # A case's place does not depend on which others were chosen.
    return sorted(found, key=lambda case: random.Random(f"{seed} {case}").random())


def _cases(suite, seed, dtypes, is_wanted):
    def operators(names, *allowed):
        chosen = [dtype for dtype in dtypes if dtype in allowed]
        pairs = [(name, dtype) for name in filter(is_wanted, names) for dtype in chosen]
        return [pair for pair in pairs if samples.is_supported(*pair)]

    if suite == "long":
        return [case for case in extremes.LONG_AXES if is_wanted(case[0]) and case[1] in dtypes]
    if suite == "tails":
        return [(*pair, 0) for pair in operators(extremes.functions(), "float32")]
    if suite == "modules":
        names = filter(is_wanted, _modules()) if "float32" in dtypes else ()
        counts = {(name, "float32"): len(_module_calls(name, seed)) for name in names}
    elif suite == "samples":
        counts = {
            (name, dtype): len(samples.calls(name, dtype, seed))
            if dtype == "float32"
            else PER_OTHER_DTYPE
            for name, dtype in operators(samples.operators(), *samples.DTYPES)
        }
    else:
        counts = {
            (name, dtype): len(_with_fewer_arguments(name, seed)) if suite == "optional" else 1
            for name, dtype in operators(samples.operators(), "float32")
        }
    return [(*pair, index) for pair, count in counts.items() for index in range(count)]


def sample(seed, suite, name, dtype, index):
    """Return a case's sample, or None if there is none."""
    if suite == "long":
        return extremes.long_axis(name, dtype, index)
    if suite == "tails":
        return extremes.tails(name, dtype, seed)
    if suite == "modules":
        return _module(name, seed, index)
    if suite == "optional":
        calls = _with_fewer_arguments(name, seed)
    elif suite == "samples" and dtype == "float32":
        calls = samples.calls(name, dtype, seed)
    else:
        calls = _chosen(name, dtype, seed)
    if index >= len(calls):
        return None
    model = samples.of_operator(name, *calls[index])
    model.is_dynamic = suite == "sizes"
    return model


def judge(setting, *case):
    """Return the verdict on a case. It is skipped where eager has no answer."""
    model = sample(setting.seed, *case)
    expected = model and samples.answer(model)
    if not expected:
        return SKIPPED, ""
    if "assume_finite" in setting.options:
        if not all(samples.dense(tensor).isfinite().all() for tensor in model.inputs):
            return SKIPPED, ""
    verdict, detail = judging.judge(setting, model, expected)
    return verdict, f"{TRIVIAL} {detail}" if model.is_trivial(expected) else detail


@functools.cache
def _chosen(name, dtype, seed):
    """Return a few calls that eager answers. Trivial ones come only if there are no others."""
    # Not through the cache, which would come to hold every sample of every dtype.
    calls = samples.calls.__wrapped__(name, dtype, seed)
    random.Random(f"{seed} {name} {dtype}").shuffle(calls)
    telling, trivial = [], []
    for call in calls:
        model = samples.of_operator(name, *call)
        if expected := samples.answer(model):
            (trivial if model.is_trivial(expected) else telling).append(call)
        if len(telling) == PER_OTHER_DTYPE:
            break
    return [*telling, *trivial][:PER_OTHER_DTYPE]


def _form(args, kwargs):
    """Return which arguments a call gives."""
    named = [*enumerate(args), *kwargs.items()]
    return frozenset(name for name, value in named if value is not None)


def _omissions(args, kwargs):
    for position in range(1, len(args)):
        yield args[:position], kwargs
        yield [*args[:position], None, *args[position + 1 :]], kwargs
    # Without its sorter, a sequence would not be sorted.
    for names in [*({name} for name in kwargs), {*kwargs}]:
        yield args, {key: value for key, value in kwargs.items() if key not in names - {"sorter"}}


@functools.cache
def _with_fewer_arguments(name, seed):
    """Return a call of each form that leaving out arguments gives, and that no sample has."""
    calls = samples.calls(name, "float32", seed)
    # The largest sample of each form stands for it.
    by_size = sorted(calls, key=lambda call: getattr(call[0][0], "numel", int)())
    forms = {_form(*call): call for call in by_size}
    found = {}
    for call in sorted(forms.values(), key=lambda call: -len(_form(*call)))[:_MOST_FORMS]:
        for args, kwargs in _omissions(*call):
            form = _form(args, kwargs)
            if form not in forms and form not in found and _is_answered(name, args, kwargs):
                found[form] = args, kwargs
    return list(found.values())


def _is_answered(name, args, kwargs):
    try:
        return bool(samples.of_operator(name, args, kwargs).eager(0))
    except Exception:
        return False


@functools.cache
def _modules():
    from torch.testing._internal.common_modules import module_db

    return {info.name: info for info in module_db}


@functools.cache
def _module_calls(name, seed):
    info = _modules()[name]
    torch.manual_seed(seed)
    options = {"device": "cpu", "dtype": torch.float32, "requires_grad": False, "training": False}
    return [item for item in info.module_inputs_func(info, **options) if item.forward_input]


def _module(name, seed, index):
    call = _module_calls(name, seed)[index]
    made, given = call.constructor_input, call.forward_input
    torch.manual_seed(seed + index)
    # The first run of a lazy module makes its weights.
    module = _modules()[name].module_cls(*made.args, **made.kwargs)
    return samples.Sample(module, given.args, given.kwargs, name)
