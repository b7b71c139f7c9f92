"""What capture assumes about dynamic sizes is announced, guarded and verified."""

import contextlib

import onnxscript
import pytest
import torch
from torch.export import Dim

import dispatch
from benchmarks import models
from tests.helpers import codes, difference, export_right, load, refusal

AUTO = ({0: Dim.AUTO},)
op = onnxscript.opset18
pytestmark = pytest.mark.usefixtures("without_control_flow")


def above_four(x):
    return x * 2 if x.shape[0] > 4 else x - 1


def parity(x):
    return x + 1 if x.shape[0] % 2 else -x


def pieces(x):
    return torch.cat([piece.sum(0, True) for piece in x.split(4)])


def first_piece(x):
    return x.chunk(3)[-1]


def single(x):
    return x * 2 if x.shape[0] == 1 else x * 3


def empty(x):
    return x.new_ones(1) if x.numel() == 0 else x.sum(0, True)


def squeezed(x):
    return x.squeeze(0) + 1


def checked(x):
    return (torch._check(x.shape[0] % 3 == 0), x + 1)[1]


def huge(x):
    return x * 2 if x.shape[0] * x.shape[0] < 10**10 else x


# The model, a size at which it holds beside the example's 6, and one at which it does not.
ASSUMING = [
    (above_four, 9, 3),
    (parity, 8, 7),
    (pieces, 7, 12),
    (first_piece, 9, 1),
    (single, 2, 1),
    (empty, 1, 0),
    (squeezed, 2, 1),
    (checked, 9, 7),
    (huge, 7, 10**5),
]


def warnings_of(holder):
    found = getattr(holder, "report", holder).diagnostics
    return [item for item in found if item.level == "warning"]


@pytest.mark.parametrize("size", [Dim.AUTO, Dim("n"), "n"], ids=["auto", "dim", "name"])
@pytest.mark.parametrize(("model", "sound", "unsound"), ASSUMING)
def test_a_condition_is_announced_and_can_be_enforced(model, sound, unsound, size):
    options = {"dynamic_shapes": ({0: size},), "guard_sizes": True}
    program = export_right(model, torch.zeros(6), **options)
    assert warnings_of(program)
    for warning in warnings_of(program):
        assert warning.code == "AD407"
        assert "x.shape[0]" in warning.headline and "axis 0 of x" in warning.notes[0]
        assert warning.location.line == model.__code__.co_firstlineno + 1
    assert difference(program, model, (torch.rand(sound),)) is None
    run = load(program)
    # Where the graph fails by itself, the runtime may come to that node first.
    with pytest.raises(Exception, match="Non-zero status" if model is first_piece else "requires"):
        run(torch.rand(unsound))


@pytest.mark.parametrize(("size", "code"), [(Dim.AUTO, "AD407"), (Dim("n"), "AD406")])
def test_an_axis_that_became_fixed_is_named_with_its_line(size, code):
    def rows(y, x):
        return y + sum(row for row in x)

    program = export_right(rows, torch.rand(2), torch.rand(3, 2), dynamic_shapes=(None, {0: size}))
    (warning,) = warnings_of(program)
    assert (warning.code, "axis 0 of x" in warning.headline) == (code, True)
    assert "for row in x" in warning.location.source


@pytest.mark.parametrize("length", [2, 3, 4, 5, 20])
def test_a_condition_that_only_breaks_with_another_is_announced(length):
    def model(x):
        return torch.arange(x.split(length)[0].shape[0])

    program = export_right(model, torch.zeros(length + 1), dynamic_shapes=AUTO, guard_sizes=True)
    assert codes(program) == ["AD407"]
    with pytest.raises(Exception, match="requires"):
        load(program)(torch.zeros(length - 1))


def test_a_comparison_of_two_sizes_is_announced():
    def model(x, y):
        return x.sum() + y.sum() if x.shape[0] == y.shape[0] else x.sum()

    program = export_right(model, torch.rand(4), torch.rand(4), dynamic_shapes=AUTO * 2)
    assert codes(program) == ["AD407"]


def test_a_check_on_the_data_is_announced_and_can_be_enforced():
    def model(x):
        kept = x[x > 0]
        torch._check(kept.shape[0] < 3)
        return kept * 2

    program = export_right(model, torch.tensor([1.0, -1, -1]), guard_sizes=True)
    assert codes(program) == ["AD407"]
    with pytest.raises(Exception, match="requires"):
        load(program)(torch.ones(3))


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x.view(-1, 2).sum(1),
        lambda x: x[:3].sum() + x[1:].T.contiguous().reshape(-1).sum(),
        lambda x: x + torch.arange(9.0)[: x.shape[0], None],
        lambda x: torch.nn.functional.avg_pool1d(x.T, 3),
    ],
)
def test_a_condition_that_changes_no_answer_is_not_announced(model):
    program = export_right(model, torch.rand(6, 3), dynamic_shapes=AUTO, verify=True)
    assert codes(program) == []


def test_a_declared_range_is_no_warning_and_is_enforced():
    shapes = ({0: Dim("n", min=5, max=9)},)
    program = export_right(above_four, torch.rand(6), dynamic_shapes=shapes, guard_sizes=True)
    assert codes(program) == []
    for size in (4, 10):
        with pytest.raises(Exception, match="requires"):
            load(program)(torch.rand(size))


@pytest.mark.parametrize("name", ["bert", "llama", "resnet"])
def test_a_correct_model_stays_clean_and_runs_at_size_one(name):
    model, shapes = models.build(name, layers=1), models.dynamic_shapes(name)
    program = export_right(model, *models.inputs(name), dynamic_shapes=shapes, guard_sizes=True)
    assert warnings_of(program) == []
    assert difference(program, model, models.inputs(name, batch=1, length=1)) is None


@pytest.mark.parametrize("is_saved", [False, True], ids=["in memory", "from a file"])
@pytest.mark.parametrize("function", [above_four, parity, torch.relu])
def test_the_conditions_of_a_program_that_the_user_captured(function, is_saved, tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x):
            return function(x)

    program = torch.export.export(Model(), (torch.rand(6),), dynamic_shapes=AUTO)
    if is_saved:
        torch.export.save(program, tmp_path / "model.pt2")
        program = torch.export.load(tmp_path / "model.pt2")
    run = load(dispatch.export(program))
    for size in (1, 3, 7, 8):
        x = torch.rand(size)
        try:
            assert torch.equal(run(x)[0], function(x))
        except Exception as error:
            assert "requires" in str(error) and function is not torch.relu and size < 8


def test_verification_runs_other_sizes():
    def right_at_six(self):
        return op.Mul(self, op.CastLike(op.Equal(op.Size(self), 6), self))

    table = {"custom_translation_table": {"aten::relu": right_at_six}, "verify": True}
    dispatch.export(torch.relu, (torch.rand(6),), **table)
    error = refusal(lambda x: x.relu(), torch.rand(6), dynamic_shapes=AUTO, **table)
    assert {"AD501", "AD502"} <= {*codes(error)} and "x.shape[0] == 1" in str(error)


def test_verification_takes_the_users_inputs():
    table = {"custom_translation_table": {"aten::relu": lambda self: op.Abs(self)}}
    dispatch.export(torch.relu, (torch.rand(6),), verify_inputs=[(torch.rand(6),)], **table)
    error = refusal(torch.relu, torch.rand(6), verify_inputs=[(-torch.rand(6),)], **table)
    assert "verify_inputs[0]" in str(error)


@pytest.mark.parametrize(
    ("function", "is_announced"),
    [(lambda x: torch.ones_like(x[-1:]), True), (lambda x: (x - x[:1]).relu(), False)],
)
def test_a_first_element_is_assumed_only_where_a_call_relies_on_it(function, is_announced):
    program = dispatch.export(function, (torch.ones(4, 2),), dynamic_shapes=AUTO)
    headlines = [item.headline for item in program.report.diagnostics]
    assert headlines == ["the model holds only where x.shape[0] != 0"] * is_announced
    with pytest.raises(Exception, match="requires") if is_announced else contextlib.nullcontext():
        assert load(program)(torch.ones(0, 2))[0].shape == (0, 2)


@pytest.mark.parametrize(
    "is_special",
    [lambda b, n: b == 1 and n > 8, lambda b, n: b == 1 and n == 1, lambda b, n: b == 1 and n % 2],
)
def test_a_branch_on_size_one_and_on_another_axis_is_announced(is_special):
    def model(x):
        return x * 2 if is_special(*x.shape) else x + 0

    report = dispatch.check(model, (torch.ones(3, 4),), dynamic_shapes=({0: "b", 1: "n"},))
    assert codes(report) == ["AD407"] and "x.shape[0] != 1" in str(report)


def test_an_alias_that_depends_on_a_size_is_announced():
    def model(x):
        y = x * 1
        y.t().contiguous().add_(1)
        return y

    assert "AD407" in codes(dispatch.check(model, (torch.ones(3, 4),), dynamic_shapes=AUTO))


def test_an_axis_may_count_from_the_end_and_must_exist():
    program = dispatch.export(torch.relu, (torch.ones(3, 4),), dynamic_shapes=({-1: "n"},))
    assert not codes(program) and list(program.model.graph.inputs[0].shape) == [3, "n"]
    with pytest.raises(ValueError, match=r"axis 5 of an input of shape \[3, 4\]"):
        dispatch.export(torch.relu, (torch.ones(3, 4),), dynamic_shapes=({5: "n"},))


def test_further_inputs_must_have_the_declared_sizes():
    with pytest.raises(ValueError, match="takes only 3"):
        dispatch.check(torch.relu, (torch.ones(3),), verify_inputs=[(torch.ones(5),)])


def test_an_automatic_size_that_is_broadcast_takes_the_example():
    x, y = torch.rand(2, 3), torch.rand(1, 3)
    shapes = [dict.fromkeys(range(2), torch.export.Dim.AUTO)] * 2

    def model(x, y):
        return torch.cumulative_trapezoid(x, y)

    program = dispatch.export(model, (x, y), dynamic_shapes=shapes)
    torch.testing.assert_close(load(program)(x, y)[0], model(x, y))


def test_unbinding_a_dynamic_axis_fixes_it_and_gives_the_right_pieces():
    x = torch.rand(3, 2)
    program = dispatch.export(lambda x: x.unbind()[-1], (x,), dynamic_shapes=AUTO)
    assert codes(program) == ["AD407"] and torch.equal(load(program)(x)[0], x[-1])


def test_a_number_of_chunks_that_changes_only_at_size_zero_is_announced():
    def model(x):
        return torch.nn.functional.pad(x, (2, 2)).chunk(3)[-1]

    assert "AD407" in codes(dispatch.check(model, (torch.ones(2),), dynamic_shapes=AUTO))


def test_a_condition_is_tried_above_the_example_where_eager_refuses_small_sizes():
    def model(x):
        inner = x[1:-1]
        return inner[: inner.shape[0] // 2].unbind()[-1]

    assert "AD407" in codes(dispatch.check(model, (torch.rand(6),), dynamic_shapes=AUTO))


def test_guards_hold_for_a_model_with_a_constant_output():
    def model(x):
        return tuple(torch.linalg.lstsq(x, x, driver="gels"))

    shapes = ({0: "rows", 1: "columns"},)
    run = load(dispatch.export(model, (torch.rand(4, 3),), dynamic_shapes=shapes, guard_sizes=True))
    assert run(torch.rand(5, 2))[0].shape == (2, 2)
    with pytest.raises(Exception, match="requires"):
        run(torch.rand(2, 2))
