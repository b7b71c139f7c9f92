"""With no option, a run gives eager's answer or stops with the condition that it broke."""

import pytest
import torch
from torch.export import Dim

import dispatch
from dispatch.capture.tracing import as_module
from tests.helpers import load

T, N = torch.tensor, ({0: "n"},)


def guards(program):
    return [
        node.name for node in program.model.graph.all_nodes() if "requires" in (node.name or "")
    ]


def right_or_stopped(program, model, *args):
    try:
        (actual,) = load(program)(*args)
    except Exception as error:
        assert "requires" in str(error)
        return "stopped"
    torch.testing.assert_close(actual, model(*args))
    return "right"


def in_an_arm(arm):
    return lambda x: torch.cond(x.sum() > 0, lambda x: x.sum(), lambda x: arm(x).sum(), (x,))


def few(x):
    kept = x[x > 0]
    torch._check(kept.shape[0] == 2)
    return kept.sum() / kept.shape[0]


# The model, its dynamic axes, an example, and an input on which capture's program is wrong.
CASES = {
    "max": (lambda x: x.sum() / max(x.shape[0], 1), N, [1.0, 2], []),
    "min": (lambda x: x.sum() + min(x.shape[0], 1), N, [1.0, 2], []),
    "last": (lambda x: x.sum() + x[-1:].shape[0], N, [1.0, 2], []),
    "rare value": (lambda x: x.clamp(max=99) if x.shape[0] == 1 else x * 1, N, [1.0, 2], [100.0]),
    "implied by an operator's": (
        lambda x: x[:5].sum() * (1 + bool(x.shape[0] == 4)),
        N,
        [1.0] * 9,
        [1.0] * 4,
    ),
    "refused when small": (
        lambda x: x.view(-1, 5).sum() * (1 + bool(x.shape[0] < 18)),
        N,
        [1.0] * 20,
        [1.0] * 5,
    ),
    "data squeeze": (lambda x: x[x > 0].squeeze().unsqueeze(0), None, [1.0, 2, -1], [1.0, -1, -1]),
    "data broadcast": (lambda x: (x[x > 0] * x).mean(), None, [1.0, 2, 3], [1.0, -1, -1]),
    "branch in an arm": (
        in_an_arm(lambda x: x * (2 if x.shape[0] == 1 else 3)),
        N,
        [1.0, 2],
        [-1.0],
    ),
    "squeeze in an arm": (
        in_an_arm(lambda x: x[None].squeeze().unsqueeze(-1).softmax(0) * x),
        N,
        [1.0, 2],
        [-1.0],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_run_is_right_or_stops(name):
    model, shapes, example, other = CASES[name]
    program = dispatch.export(model, (T(example),), dynamic_shapes=shapes)
    assert right_or_stopped(program, model, T(example)) == "right"
    right_or_stopped(program, model, T(other))


@pytest.mark.parametrize("model", [few, in_an_arm(few)], ids=["main graph", "arm"])
def test_a_check_that_fixes_a_size_from_the_data_is_guarded(model):
    program = dispatch.export(model, (T([1.0, 2, -9, -1]),))
    assert right_or_stopped(program, model, T([1.0, -9, 3, -1])) == "right"
    assert right_or_stopped(program, model, T([1.0, 1, 1, -9])) == "stopped"


def test_an_assertion_keeps_its_message_and_goes_with_the_guards():
    def model(x):
        torch._assert_async(x.min() >= 0, "no negative input")
        return x + 1

    with pytest.raises(Exception, match="no negative input"):
        load(dispatch.export(model, (torch.ones(2),)))(-torch.ones(2))
    assert not guards(dispatch.export(model, (torch.ones(2),), guard_sizes=False))


def test_axes_that_share_a_name_must_be_equal():
    def model(x, y):
        return x.sum() / y.shape[0]

    program = dispatch.export(model, (torch.ones(3), torch.ones(3)), dynamic_shapes=N * 2)
    assert right_or_stopped(program, model, torch.ones(4), torch.ones(2)) == "stopped"
    assert len(guards(program)) == 1


@pytest.mark.parametrize("lowest", [2, 5])
def test_the_ranges_of_a_program_are_guarded(lowest):
    model, shapes = as_module(lambda x: x * 2), ({0: Dim("n", min=lowest, max=9)},)
    program = dispatch.export(torch.export.export(model, (torch.ones(6),), dynamic_shapes=shapes))
    sizes = lowest - 1, lowest, 9, 10
    verdicts = [right_or_stopped(program, model, torch.ones(size)) for size in sizes]
    assert verdicts == ["stopped", "right", "right", "stopped"]


@pytest.mark.parametrize(
    "model", [lambda x: x[x > 0], lambda x: x.view(-1, 2).sum(1), lambda x: x.nonzero()]
)
def test_what_always_holds_or_stops_by_itself_gains_no_node(model):
    assert not guards(dispatch.export(model, (torch.rand(6),), dynamic_shapes=N))


@pytest.mark.parametrize("branches", [False, True])
def test_squeezing_an_axis_that_has_one_element_more_than_an_empty_one(branches):
    def padded(x):
        x = -x if branches and x.sum() > 0 else x
        return torch.nn.functional.pad(x, (0, 1)).squeeze(0)

    program = dispatch.export(padded, (torch.ones(3),), dynamic_shapes=N, verify=False)
    assert right_or_stopped(program, padded, torch.ones(1)) == "right"
    right_or_stopped(program, padded, torch.ones(0))
