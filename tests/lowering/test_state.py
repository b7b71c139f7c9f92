"""What `forward` changes becomes an input and an output, or the export is refused."""

import random

import numpy as np
import pytest
import torch
from torch import nn

import dispatch
from tests.helpers import codes, load


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))
        self.register_buffer("last", torch.zeros(3), persistent=False)
        self.register_buffer("scale", torch.full((3,), 2.0))

    def forward(self, x, scratch):
        result = self.total + self.last
        self.total += x * self.scale
        self.last = x
        scratch[1:] = x[:2]
        return result


def names(values):
    return [value.name for value in values]


def test_each_change_is_named():
    report = dispatch.check(Counter(), (torch.rand(3), torch.rand(3)), expose_state=False)
    assert report.ok and codes(report) == ["AD408"] * 3
    for name in ("buffer total", "buffer last", "input scratch"):
        assert name in str(report)


@pytest.mark.parametrize("guard_sizes", [False, True])
def test_exposed_state_follows_eager_over_several_runs(guard_sizes):
    model = Counter()
    options = {"guard_sizes": guard_sizes}
    program = dispatch.export(
        model, (torch.rand(3), torch.rand(3)), input_names=["a", "b"], **options
    )
    assert codes(program) == ["AD410"] * 3 and not model.total.any()
    graph, run = program.model.graph, load(program)
    assert names(graph.inputs) == ["a", "b", "total", "last"]
    assert names(graph.outputs)[1:] == ["total_updated", "last_updated", "b_updated"]
    total, last = torch.zeros(3), torch.zeros(3)
    for _ in range(3):
        x, scratch = torch.rand(3), torch.rand(3)
        result, total, last, written = run(x, scratch, total, last)
        expected = [model(x, scratch), model.total, model.last, scratch]
        torch.testing.assert_close([result, total, last, written], expected)


def test_a_model_that_only_writes_has_its_state_for_outputs():
    def model(x):
        x.mul_(2)

    program = dispatch.export(model, (torch.ones(2),), expose_state=True)
    assert load(program)(torch.ones(2))[0].tolist() == [2, 2]


def test_a_plain_attribute_that_is_read_and_replaced():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.hidden, self.output = torch.zeros(2), torch.zeros(2)

        def forward(self, x):
            self.output = x * 2
            self.hidden = self.hidden + x
            return self.hidden * 1

    (error,) = dispatch.check(Model(), (torch.ones(2),)).diagnostics
    assert (error.code, error.level) == ("AD408", "error") and "hidden" in error.headline


LAYERS = {
    "dropout": lambda: nn.Dropout(0.5),
    "channels": lambda: nn.Dropout1d(0.5),
    "batch": lambda: nn.BatchNorm1d(4),
    "instance": lambda: nn.InstanceNorm1d(4, track_running_stats=True),
    "attention": lambda: nn.TransformerEncoderLayer(4, 2, 4),
}


@pytest.mark.parametrize("name", LAYERS)
def test_training_mode_is_a_warning(name):
    layer, args = LAYERS[name](), (torch.rand(2, 4, 4),)
    found = codes(dispatch.check(layer, args))
    # Running statistics do not bear on the answers of training mode.
    assert "AD409" in found and not {"AD408", "AD410"} & {*found}
    assert codes(dispatch.check(layer.eval(), args)) == []


@pytest.mark.parametrize("name", ["batch", "instance"])
def test_running_statistics_can_be_exposed(name):
    layer = LAYERS[name]()
    program = dispatch.export(layer, (torch.rand(2, 4, 4),), expose_state=True, verify=True)
    assert "running_var_updated" in names(program.model.graph.outputs)


def test_training_mode_without_an_effect_is_no_warning():
    model = nn.Sequential(nn.Dropout(0.0), nn.BatchNorm1d(4, track_running_stats=False))
    assert codes(dispatch.check(model, (torch.rand(2, 4),))) == []


class Remembering(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.nothing, self.count = step, None, 0
        self.pair, self.past, self.named = (torch.zeros(2),) * 2, [], {"last": torch.zeros(2)}
        self.register_buffer("late", None)

    def forward(self, x):
        return self.step(self, x)


def through_pair(self, x):
    self.pair = self.pair[1], x * 1
    return self.pair[0] + x


def through_list(self, x):
    self.past.append(x * 1)
    return sum(self.past)


def through_dict(self, x):
    self.named["last"] = self.named["last"] + x
    return self.named["last"] * 2


def through_nothing(self, x):
    self.nothing = x / 2 if self.nothing is None else self.nothing + x
    return self.nothing * 2


def through_late_buffer(self, x):
    self.late = x / 2 if self.late is None else self.late + x
    return self.late * 2


def through_count(self, x):
    self.count += 1
    return x * self.count


def after_warming_up(self, x):
    self.count += 1
    return x + (self.count > 500)


def now_and_then(self, x):
    self.count += 1
    return x + (self.count % 100 == 0)


def only_counting(self, x):
    self.count += 1
    return x + 1


def only_for_show(self, x):
    self.nothing = x.softmax(0)
    return x + 1


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (through_pair, "pair"),
        (through_list, "past"),
        (through_dict, "named.last"),
        (through_nothing, "nothing"),
        (through_late_buffer, "late"),
        (through_count, "count"),
        (after_warming_up, "count"),
        (now_and_then, "count"),
        (only_counting, None),
        (only_for_show, None),
    ],
)
def test_state_in_any_attribute_is_refused_and_the_model_is_left_as_it_was(step, name):
    model = Remembering(step).eval()
    report = dispatch.check(model, (torch.zeros(2),))
    assert report.ok == (name is None)
    assert codes(report) == ["AD408"] * bool(name) and (name or "no findings") in str(report)
    assert (model.nothing, model.late, model.count, model.past) == (None, None, 0, [])
    assert not model.named["last"].any() and not model.pair[1].any()


def holding(forward, **buffers):
    module = type("Model", (nn.Module,), {"forward": forward})()
    for name, buffer in buffers.items():
        module.register_buffer(name, buffer)
    return module.eval()


def only_written(self, x):
    self.a.copy_(x)
    return self.a * 2


def through_another(self, x):
    result = x + self.a
    self.a.copy_(self.b)
    self.b.add_(x)
    return result


def written_as_it_was(self, x):
    self.a.mul_(self.b)
    return x + self.a


@pytest.mark.parametrize(
    ("forward", "exposed"),
    [(only_written, []), (through_another, ["a", "b"]), (written_as_it_was, [])],
)
def test_only_state_that_bears_on_answers_is_exposed(forward, exposed):
    model = holding(forward, a=torch.tensor([2.0, 0]), b=torch.tensor([1.0, 0]))
    assert names(dispatch.export(model, (torch.rand(2),)).model.graph.inputs) == ["x", *exposed]
    assert model.a.tolist() == [2, 0]


def test_a_table_that_is_only_converted_is_no_state():
    def forward(self, x):
        self.table = self.table.to(x.dtype)
        return x + self.table

    model = holding(forward)
    model.table = torch.rand(2).double()
    assert codes(dispatch.check(model, (torch.rand(2),))) == []
    assert model.table.dtype is torch.float64


def test_state_in_a_global_is_refused():
    calls = []

    def model(x):
        calls.append(None)
        return x * len(calls)

    report = dispatch.check(model, (torch.ones(2),))
    assert not report.ok and "the fault is in capture" in str(report)


def longest(self, x):
    self.kept = max(self.kept, x.shape[0])
    return x / self.kept


def first_size(self, x):
    self.kept = self.kept or x.shape[0]
    return x / self.kept


def latch(self, x):
    if x.max() > 1000:
        self.kept = True
    return x * 0 if self.kept else x


def last_peak(self, x):
    self.kept = x.max().item()
    return x + 1


def growing_table(self, x):
    if x.shape[0] > self.kept:
        self.kept, self.table = x.shape[0], torch.arange(x.shape[0]).cos()
    return x + self.table[: x.shape[0]]


@pytest.mark.parametrize(
    ("forward", "start", "is_refused"),
    [
        (longest, 300, True),
        (first_size, None, True),
        (latch, False, True),
        (last_peak, 0.0, False),
        (growing_table, 16, False),
    ],
)
def test_a_number_that_only_some_inputs_change(forward, start, is_refused):
    model = holding(forward)
    model.kept, model.table = start, torch.arange(16).cos()
    report = dispatch.check(model, (torch.rand(3),), dynamic_shapes=({0: "n"},))
    assert ("AD408" in codes(report), report.ok, model.kept) == (is_refused, not is_refused, start)


@pytest.mark.parametrize("chance", [0, 0.05])
@pytest.mark.parametrize("draw", [random.random, np.random.rand])
def test_pythons_random_numbers_are_refused_where_they_matter(draw, chance):
    before = np.random.get_state()[2]
    report = dispatch.check(lambda x: x if draw() < chance else x * 2, (torch.rand(3),))
    assert codes(report) == ["AD408"] * bool(chance)
    assert np.random.get_state()[2] == before


def test_a_lazy_layer_is_left_to_its_first_call():
    model = nn.Sequential(nn.LazyLinear(2))
    with pytest.raises(ValueError, match="call it once"):
        dispatch.check(model, (torch.rand(3),))
    assert model(torch.rand(3)).shape == (2,) and dispatch.check(model, (torch.rand(3),)).ok
