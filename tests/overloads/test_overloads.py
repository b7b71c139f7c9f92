"""Every supplement is run for every operator that it is registered for: see tests/cases."""

import collections
import importlib
import inspect
import pkgutil

import pytest
import torch

import dispatch
from dispatch import overloads
from dispatch.lowering.prover import Prover
from dispatch.matching import signatures
from dispatch.matching.overload import Precedence
from tests.helpers import difference, load, refusal
from tests.overloads import cases

# An operator's first case gets the most checks, and that should be a real one.
NAMES = [module.name for module in pkgutil.iter_modules(cases.__path__)]
MODULES = [
    importlib.import_module(f"{cases.__name__}.{name}")
    for name in sorted(NAMES, key=lambda name: name == "complex_numbers")
]


def gathered(name):
    return {operator for module in MODULES for operator in getattr(module, name, ())}


ONLY_RUN, STATIC_ONLY, RIGHT_WITHOUT = map(gathered, ["ONLY_RUN", "STATIC_ONLY", "RIGHT_WITHOUT"])
REFUSALS = {
    operator: case
    for module in MODULES
    for operator, case in getattr(module, "REFUSALS", {}).items()
}
CASES = collections.defaultdict(list)
for module in MODULES:
    for operator, listed in getattr(module, "CASES", {}).items():
        CASES[operator] += listed

BY_OPERATOR, BY_FUNCTION = collections.defaultdict(list), collections.defaultdict(list)
for supplement in overloads.SUPPLEMENTS.custom_overloads():
    BY_OPERATOR[supplement.operator].append(supplement)
    BY_FUNCTION[supplement.function].append(supplement)

each_function = pytest.mark.parametrize(
    "function",
    BY_FUNCTION,
    ids=lambda function: f"{function.__module__.rpartition('.')[2]}.{function.__name__}",
)


def parts(case):
    function, *args = case
    options = args.pop() if args and isinstance(args[-1], dict) else {}
    return function, args, options


def export(case, **overrides):
    function, args, options = parts(case)
    # The tests compare with eager themselves.
    options = {"verify": False, **options, **overrides}
    if options.get("dynamic_shapes") == "all":
        shapes = [dict.fromkeys(range(item.ndim), torch.export.Dim.AUTO) for item in args]
        options["dynamic_shapes"] = shapes
    model = function
    if not isinstance(function, torch.nn.Module):
        model = lambda *args: function(*args)  # noqa: E731
        if options.get("dynamic_shapes"):
            options["dynamic_shapes"] = (tuple(options["dynamic_shapes"]),)
    args = tuple(item.clone() for item in args)
    return dispatch.export(model, args, **options)


def fault(operator, case, **overrides):
    """Export and run a case, and describe how it differs from eager."""
    function, args, _ = parts(case)
    program = export(case, **overrides)
    if operator in ONLY_RUN:
        return None if load(program)(*args) else "it has no results"
    return difference(program, function, args)


@pytest.fixture
def used(monkeypatch):
    """The (operator, function) of each overload that a translation was made of."""
    found, prove = set(), Prover.prove

    def spy(*args, **kwargs):
        translation = prove(*args, **kwargs)
        found.update((item.operator, item.function) for item in translation.overloads)
        return translation

    monkeypatch.setattr(Prover, "prove", spy)
    return found


@pytest.mark.parametrize("operator", sorted({*BY_OPERATOR, *CASES}))
def test_every_supplement_of_an_operator_is_used_and_right(operator, used):
    assert operator in BY_OPERATOR, "it has cases, but no supplement"
    for number, case in enumerate(CASES.get(operator, [])):
        assert fault(operator, case) is None, f"case {number}"
    # A fallback serves other targets, so here it has to be put first.
    for item in BY_OPERATOR[operator]:
        if item.precedence is Precedence.FALLBACK and (operator, item.function) not in used:
            registry = dispatch.Registry.from_torchlib()
            registry.register(operator, item.function, complex=item.complex)
            assert fault(operator, CASES[operator][0], registry=registry) is None
    unused = {item.name for item in BY_OPERATOR[operator] if (operator, item.function) not in used}
    refusing = {REFUSALS[operator][0]} if operator in REFUSALS else set()
    assert unused == refusing


@each_function
def test_a_supplement_says_why_it_exists_and_states_its_dtypes(function):
    assert inspect.getdoc(inspect.unwrap(function))
    parameters = inspect.signature(function).parameters.values()
    assert [item.name for item in parameters if item.annotation is item.empty] == []
    for supplement in BY_FUNCTION[function]:
        if takes_tensors(supplement.operator):
            forms = {parameter.form for parameter in supplement.parameters}
            is_typed = supplement.complex or supplement.dtypes or signatures.INPUT in forms
            assert is_typed, supplement.operator


def takes_tensors(operator):
    slots = dispatch.matching.operators.identify(operator).slots or ()
    return any("Tensor" in slot.type for slot in slots)


def first_operator(function):
    """The checks below cost an export each, so one operator stands for a supplement's others."""
    return BY_FUNCTION[function][0].operator


# Supplements that share their first operator share its cases.
REPRESENTATIVES = sorted({first_operator(function) for function in BY_FUNCTION} & {*CASES})


@pytest.mark.slow
@pytest.mark.parametrize("operator", REPRESENTATIVES)
def test_a_supplement_works_with_dynamic_sizes(operator):
    case = CASES[operator][0]
    if operator in STATIC_ONLY:
        with pytest.raises(dispatch.DispatchError, match="dynamic"):
            export(case, **cases.DYNAMIC)
    else:
        assert fault(operator, case, **cases.DYNAMIC) is None


@pytest.mark.parametrize("operator", sorted({*REPRESENTATIVES} - ONLY_RUN - RIGHT_WITHOUT))
def test_a_supplement_is_still_needed(operator):
    def fails_without(case):
        opset = parts(case)[2].get("opset_version", 20)
        bare = dispatch.Registry.from_torchlib(opset, supplements=False)
        try:
            return fault(operator, case, registry=bare)
        except Exception:  # It is refused, does not load, or does not run.
            return True

    assert any(map(fails_without, CASES[operator])), "the built-in function is right, so it can go"


@pytest.mark.parametrize("operator", REFUSALS)
def test_a_call_with_no_right_translation_is_refused(operator):
    name, *case = REFUSALS[operator]
    assert name in str(refusal(*case))
