"""What is refused, what stops a run, what the report says, and what is left of the model."""

import copy
import sys

import pytest
import torch
from torch import nn

import dispatch
from dispatch.overloads import control_flow
from tests import helpers
from tests.capture.control_flow import cases

X = torch.tensor([1.0, 2.0, 3.0])


def other_ranks(x):
    if x.sum() > 0:
        return x
    return x[None]


def leaves_torch(x):
    if x.sum() < 0:
        x = torch.from_numpy(x.numpy().cumprod())
    return x


def ever_higher_rank(x):
    while x.sum() < 100:
        x = x[None] * 2
    return x.flatten()


def gradient_through_a_branch(x):
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        y = x.sin() if x.sum() > 0 else x.cos()
        return torch.autograd.grad((x * y).sum(), x)[0]


@pytest.mark.parametrize(
    ("function", "line", "cause"),
    [
        (other_ranks, "if x.sum() > 0", "rank 1 on one path, and 2 on another"),
        (leaves_torch, "x.numpy()", "leave PyTorch"),
        (ever_higher_rank, "while x.sum()", "in a loop of unknown length"),
        (gradient_through_a_branch, "autograd.grad", "a gradient is taken after a branch"),
    ],
)
def test_a_refusal_gives_the_line_the_cause_and_a_way_out(function, line, cause):
    (error,) = helpers.refusal(function, X).diagnostics
    assert error.code == "AD401"
    assert line in error.location.source
    assert cause in error.notes[0]
    assert error.help


def test_an_arm_that_raises_stops_the_run_with_its_message():
    def checked(x):
        for value in x:
            assert value < 10, "a value is too large"
        return x * 2

    run = helpers.load(dispatch.export(checked, (X,), dynamic_shapes=({0: "n"},), verify=False))
    assert run(torch.ones(5))[0].tolist() == [2] * 5
    with pytest.raises(Exception, match="a value is too large"):
        run(torch.tensor([1.0, 11.0]))


def test_a_path_that_cannot_be_captured_at_other_sizes_gets_a_guard():
    def long_ones_leave_torch(x):
        x = x + 1 if x.sum() > 0 else x
        return torch.from_numpy(x.numpy()[::2].copy()) if len(x) > 5 else x

    program = dispatch.export(long_ones_leave_torch, (X,), dynamic_shapes=({0: "n"},), verify=False)
    assert helpers.codes(program) == ["AD407"]
    with pytest.raises(Exception, match="requires sizes"):
        helpers.load(program)(torch.ones(6))


def test_verification_names_only_the_arm_that_it_cannot_reach():
    def rare(x):
        y = x * 2 if x.sum() > 0 else x * 3
        return y + 1 if x[0] == 12345 else y

    (note,) = dispatch.export(rare, (X,)).report.diagnostics
    assert (note.code, "12345" in note.location.source) == ("AD506", True)
    assert not dispatch.export(rare, (X,), verify_inputs=[(X * 12345,)]).report.diagnostics


def test_verification_finds_a_fault_in_an_arm_that_the_example_does_not_take():
    registry = dispatch.Registry.from_torchlib()
    registry.register("aten::cos", lambda self: self)
    error = helpers.refusal(lambda x: x if x.sum() > 0 else x.cos(), X, registry=registry)
    assert "AD501" in helpers.codes(error)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))
        self.register_buffer("gain", torch.tensor(2.0))

    def forward(self, x):
        x = x * self.gain if self.gain > 1 else x
        if self.calls > 0:
            x = x + 1
        self.calls += 1
        return x


def test_a_constant_decides_at_export_and_a_buffer_that_changes_does_not():
    program = dispatch.export(Counting().eval(), (X,), verify=False)
    assert helpers.op_types(program).count("If") == 1
    run = helpers.load(program)
    assert [run(X, torch.tensor(calls))[0][0] for calls in (0.0, 1.0)] == [2, 3]
    with pytest.raises(ValueError, match="gain"):
        program.apply_weights({"gain": torch.tensor(0.5)})


def test_the_model_its_classes_and_python_are_left_as_they_were():
    model = cases.InheritanceAndHooks().eval()
    model.log = []
    model.register_forward_hook(lambda self, x, y: self.log.append(y) if y.sum() > 0 else None)

    def state():
        owners = *model.modules(), *type(model).__mro__, cases, torch.SymInt
        return [copy.copy(dict(vars(owner))).keys() for owner in owners], sys.getrecursionlimit()

    before, code = state(), type(model).forward.__code__
    dispatch.export(model, (X,), dynamic_shapes=({0: torch.export.Dim.AUTO},), verify=False)
    assert (state(), type(model).forward.__code__, model.log) == (before, code, [])


def test_independent_branches_do_not_multiply():
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.runs = nn.Linear(3, 3), []

        def forward(self, x):
            for _ in range(12):
                x = self.layer(x) if x[0] > 0 else -self.layer(x).tanh()
            return x

    program = helpers.export_right(Gated().eval(), X, verify=False)
    graph = program.model.graph
    assert [node.op_type for node in graph.all_nodes()].count("If") == 12
    shapes = [
        value.shape
        for inner in (graph, *graph.subgraphs())
        for value in inner.initializers.values()
    ]
    assert shapes.count([3, 3]) == 1


def test_a_path_for_export_that_differs_from_eager_is_not_taken():
    def with_a_stand_in(x):
        return x * 0 if torch.onnx.is_in_onnx_export() else x.sin()

    helpers.export_right(with_a_stand_in, X, verify=True)


@pytest.mark.parametrize("threshold", [None, 0.0])
def test_hooks_that_a_model_adds_on_its_first_call_are_not_doubled(threshold):
    class Lazy(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.is_hooked = nn.Identity(), False

        def forward(self, x):
            if not self.is_hooked:
                self.is_hooked = bool(self.layer.register_forward_hook(lambda _, x, y: y * 2))
            return self.layer(x if threshold is None or x.sum() > threshold else -x)

    model = Lazy().eval()
    program = dispatch.export(model, (X,))
    assert torch.equal(helpers.load(program)(X)[0], X * 2) and torch.equal(model(X), X * 2)


def test_a_condition_that_capture_has_settled_may_be_a_plain_bool():
    def branching(x):
        return x * 2 if x.sum() > 0 else x - 1

    program = dispatch.export(branching, (X,), verify=False).exported_program
    (node,) = program.graph.find_nodes(op="call_function", target=control_flow.branch)
    node.update_arg(0, False)
    program.graph_module.recompile()
    assert torch.equal(helpers.load(dispatch.export(program, (), verify=False))(X)[0], X - 1)
