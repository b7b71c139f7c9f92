"""Models with Python control flow. Each is exported on its first input, and run on all of them."""

import contextlib
import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
R, T = torch.randn, torch.tensor
SIGNS = [(T([1.0, 2.0, 3.0]),), (T([-1.0, -2.0, 0.5]),), (T([9.0, -1.0, -1.0]),), (T([0.0, 0, 0]),)]
ROWS = [(R(3, 2),), (R(6, 2),), (R(1, 2),), (R(0, 2),), (R(13, 2),)]
IMAGES = [(R(1, 2, 6, 8),), (R(1, 2, 7, 5),), (R(1, 2, 12, 9),), (R(1, 2, 4, 4),)]
N, HW = ({0: "n"},), ({2: "h", 3: "w"},)


class Case(NamedTuple):
    make: Any
    inputs: list
    shapes: Any


CASES = {}


def case(inputs, shapes=None):
    def add(model):
        make = (lambda: model().eval()) if isinstance(model, type) else lambda: model
        CASES[model.__name__] = Case(make, inputs, shapes)
        return model

    return add


# Branches.


@case(SIGNS)
def boolean_operators(x):
    y = x * 2 if (x[0] > 0 and not x[1] > 0) or x.sum() == 0 else x - 1
    return y + (0 < x[2] < 1)


@case([*SIGNS, (T([math.nan, 1, 1]),)])
def nan_takes_neither_arm(x):
    value = x[0].item()
    if value > 0:
        return torch.ones(1)
    if value <= 0:
        return torch.zeros(1)
    return torch.full((1,), 7.0)


@case(SIGNS)
def writes_in_an_arm(x):
    y = x.repeat(2, 1)
    row = y[1]
    if x.sum() > 0:
        y[:, 0] = 5
        row.mul_(2)
    else:
        y.t()[2] += 1
        y.chunk(3, 1)[1].zero_()
    return y + 0, row * 1


@case(SIGNS)
def write_through_a_joined_name(x):
    a = x.clone()
    b = a if x.sum() > 0 else a * 2
    b += 1
    return a + b


@case(SIGNS)
def python_numbers(x):
    count, scale, flag = 0, 1.0, False
    for value in x:
        if value > 0:
            count, scale, flag = count + 1, scale * 0.5, not flag
    return x[:count].sum() * scale + flag


@case(SIGNS)
def none_in_one_arm(x):
    def apply(y, bias):
        return y if bias is None else y + bias

    bias = x.abs() if x.sum() > 0 else None
    mode = "exp" if x[1] > 0 else "sin"
    return getattr(apply(x, bias), mode)()


@case(SIGNS)
def other_rank_and_dtype(x):
    if x.sum() > 0:  # noqa: SIM108
        y = x[None].double()
    else:
        y = x.long()
    return y.reshape(-1).float()


@case(SIGNS)
def defined_in_one_arm(x):
    if x[0] > 0:
        y = x + 1
    return y


@case(SIGNS)
def containers_change(x):
    parts, table = [x], {"a": x}
    if x.sum() > 0:
        parts.append(x * 2)
        table["b"] = x * 3
    else:
        table["a"] = -x
    return torch.cat(parts).sum() + sum(table.values())


@dataclasses.dataclass
class Box:
    value: Any
    weight: float = 1.0

    def grow(self):
        self.weight *= 2


@case(SIGNS)
def objects_change(x):
    box = Box(x)
    if x[0] > 0:
        box.grow()
    other = Box(x * 2, 3.0) if x[1] > 0 else Box(x - 1)
    return box.value * box.weight + other.value * other.weight


@case(SIGNS)
def caught_in_the_caller(x):
    def checked(y):
        if y.min() < 0:
            raise ValueError(f"negative: {y.min():.2f}")
        return y.sqrt()

    with contextlib.suppress(KeyError):
        if x[0] > 5:
            raise KeyError
        x = x + 0.25
    try:
        y = checked(x)
    except ValueError:
        y = x * 0
    else:
        y = y + 1
    finally:
        x = x * 2
    return x + y


@case(SIGNS)
def generators_and_closures(x):
    calls = 0

    def positive():
        nonlocal calls
        for value in x:
            calls += 1
            if value > 0:
                yield value

    source = iter([x, x * 2])
    first = next(source) if x[1] > 0 else x * 5
    return sum(positive(), x[0] * 0) + calls + first + next(source)


@case(SIGNS)
def without_source(x):
    scope = {}
    exec("def f(x, log):\n if x.sum() > 0:\n  log.append(x)\n  return x\n return -x", scope)
    log = []
    return scope["f"](x, log) * len(log) + 1


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs) * 2

    return wrapper


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(3, 3) for _ in range(3))

    @doubled
    @torch.no_grad()
    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
            if x.abs().max() > 1.5:
                return x
        return x * 0.5


@case(SIGNS)
class InheritanceAndHooks(Base):
    def __init__(self):
        super().__init__()
        self.__scale = 3
        self.layers[0].register_forward_hook(lambda _, x, y: y if x[0].sum() > 0 else -y)

    def forward(self, x):
        return super().forward(x) * self.__scale if x[0] != 0 else x


@case(SIGNS)
class ChosenByTheData(Base):
    def forward(self, x):
        return self.layers[x.argmax()](x) * [1, 2, 3][int(x.argmin())]


@case(ROWS, N)
def on_a_size(x):
    if len(x) == 0:
        return x.new_zeros(1, 2)
    if x.shape[0] > 5:
        return x[5:].amax(0, keepdim=True)
    return x.mean(0, keepdim=True) if x.shape[0] != 1 else x * 2


@case(IMAGES, HW)
class PaddedToAMultiple(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 2, 3, padding=1)

    def forward(self, x):
        h, w = x.shape[2:]
        if h % 4:
            x = F.pad(x, (0, 0, 0, 4 - h % 4))
        if w % 4:
            x = F.pad(x, (0, 4 - w % 4, 0, 0), mode="replicate")
        y = F.max_pool2d(self.conv(x), 2)
        windows = y.view(1, 2, y.shape[2] // 2, 2, y.shape[3] // 2, 2).mean((3, 5))
        return (F.interpolate(windows, scale_factor=4.0) + x)[..., :h, :w]


@functools.lru_cache
def ramp(length):
    return torch.arange(length).float()[:, None]


@case(ROWS, N)
class CachedTables(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables, self.longest = {}, 4
        self.register_buffer("table", torch.arange(4.0)[:, None], persistent=False)
        self(R(3, 2))

    def forward(self, x):
        n = x.shape[0]
        if n > self.longest:
            self.longest, self.table = n, torch.arange(n).float()[:, None]
        if (n, 2) not in self.tables:
            self.tables[n, 2] = torch.ones(n, 2).cumsum(0)
        return x + self.table[:n] + self.tables[n, 2] + ramp(n)


@case(IMAGES, HW)
def arithmetic_on_sizes(x):
    h, w = x.shape[2:]
    side = 2 ** math.ceil(math.log2(max(h, w)))
    size = int(np.ceil(h / 2)), max(1, round(float(w) * 0.7))
    y = F.interpolate(F.pad(x, (0, side - w, 0, side - h)), size)
    return y / max(math.sqrt(h * w), 6.5) * torch.Tensor([h, w]).sum() * (type(h) is int)


@case([(T([0.0, 1, 2]),), (T([0.0, 0, 2]),), (T([0.0, 0, 0]),)])
def squeeze_of_one(x):
    found = x.nonzero().squeeze()
    return found.reshape(-1) + found.dim()


# Loops.


@case(ROWS, N)
def starts_as_none(x):
    state, total = None, 0
    for i, row in enumerate(x):
        state = row if state is None else state * 0.5 + row
        total += state * i
    return state + total


@case(ROWS, N)
def writes_in_a_loop(x):
    out = torch.zeros_like(x)
    for t in reversed(range(1, x.size(0))):
        out[t - 1] = out[t] * 0.5 + x[t]
        out[None, t, ..., [1]] += x[t, x[t].argmax()]
    return out


@case(ROWS, N)
def nested_loops(x):
    total = x.new_zeros(())
    for i in range(len(x)):
        for j in range(i):
            if x[i, 0] < x[j, 0]:
                continue
            total = total + x[i, 1] * j
    return total


@case(ROWS, N)
def return_from_a_loop(x):
    for row in x:
        if row[0] > 1:
            return row
        if row[1] > 1.2:
            break
    else:
        return x.new_ones(2)
    return x.new_zeros(2)


@case(ROWS, N)
def comprehensions(x):
    steps = [a * b for a, b in zip(x.unbind(0), x.flip(0), strict=True) if a.sum() > -5]
    has_large = any(value > 1 for value in x[:, 0].tolist())
    return torch.stack(steps[::-1], 1) + sum(row[0] for row in steps) + has_large + steps[-1][0]


@case(ROWS, N)
def chunks_of_other_lengths(x):
    pieces = []
    for start in range(0, x.shape[0], 4):
        pieces.append(x[start : start + 4].softmax(0))
    return torch.cat(pieces) + torch.cat([piece.cumsum(0) for piece in x.split(5)])


@case(ROWS, N)
def list_read_while_it_grows(x):
    kept = []
    for i in x[:, 0].argsort().tolist():
        if not kept or all((x[i] - x[j]).norm() > 1 for j in kept):
            kept.append(i)
    return x[kept], torch.tensor([[i, 1] for i in kept], dtype=torch.int64).reshape(-1, 2)


@case(SIGNS)
def long_range_with_a_break(x):
    guess = torch.ones(3)
    for step in range(1000):  # noqa: B007
        new = (guess + (x.abs() + 1) / guess) / 2
        if (new - guess).abs().max() < 0.01:
            break
        guess = new
    return guess, torch.tensor(step)


@case(IMAGES, HW)
def while_on_a_size(x):
    while x.shape[2] > 2 and x.shape[3] > 2:
        x = F.avg_pool2d(x, 2)
    return x


@case([(T([[1, 2]]),), (T([[3]]),), (T([[2, 2, 4, 1]]),)], ({1: "t"},))
class GreedyDecoding(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(5, 4), nn.Linear(4, 5)

    def forward(self, tokens):
        state = {"memory": torch.zeros(1, 4)}
        while True:
            state = {"memory": state["memory"] + self.table(tokens).mean(1)}
            token = self.head(state["memory"]).argmax(-1, keepdim=True)
            tokens = torch.cat([tokens, token], 1)
            if token.item() == 0 or tokens.shape[1] >= 8:
                return tokens


@case([(torch.rand(n),) for n in (6, 15, 1, 2)], N)
def suppression_with_squeeze(x):
    order, kept = x.argsort(descending=True), []
    while order.numel() > 0:
        if order.numel() == 1:
            kept.append(order.item())
            break
        best = order[0].item()
        kept.append(best)
        far = ((x[order[1:]] - x[best]).abs() > 0.2).nonzero().squeeze()
        if far.numel() == 0:
            break
        order = order[far + 1]
    return torch.LongTensor(kept)


# Idioms.


def halved(x: torch.Tensor, limit: float = 1.0) -> list[torch.Tensor]:
    rows = []
    for i in range(x.size(0)):
        row = x[i]
        while bool(row.abs().max() > limit):
            row = row / 2
        rows.append(row.to(torch.float32) + torch.ones([2], dtype=x.dtype))
    if len(rows) > 5:
        return [torch.stack(rows), x.sum(0)]
    return [torch.stack(rows) * 2, x.mean(0)]


HALVED = torch.jit.script(halved)


@case(ROWS, N)
def scripted_loops(x):
    return HALVED(x)


@case(SIGNS)
def path_for_tracing(x):
    if torch.jit.is_tracing():
        return x.sin()
    return torch.from_numpy(np.vectorize(math.sin, otypes=["f"])(x.numpy()))


@case(ROWS[:3], N)
class TrainedForQuantisation(nn.Module):
    def __init__(self):
        super().__init__()
        q = torch.ao.quantization
        self.net = nn.Sequential(q.QuantStub(), nn.Linear(2, 3), nn.ReLU(), q.DeQuantStub())
        self.net.qconfig = q.get_default_qat_qconfig("fbgemm")
        q.prepare_qat(self.net, inplace=True)(R(20, 2))
        self.net.apply(q.disable_observer)

    def forward(self, x):
        return self.net(x)


@case(ROWS[:3], N)
class GradientAndBranch(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2, 4), nn.SiLU(), nn.LayerNorm(4), nn.Linear(4, 1))

    def forward(self, x):
        with torch.enable_grad():
            x = x.detach().requires_grad_(True)
            (force,) = torch.autograd.grad(self.net(x).tanh().sum(), x)
        return force / force.norm() if force.norm() > 0.5 else force


@case(SIGNS)
class AssignedThroughData(nn.Module):
    def __init__(self):
        super().__init__()
        self.w, self.mask = nn.Parameter(R(3)), T([1.0, 0, 1])

    def forward(self, x):
        self.w.data = self.w.data.clamp(-0.5, 0.5)
        self.w.data *= self.mask
        return x * self.w


@case([(R(3, 4),), (R(1, 4),), (R(3, 1),)], ({0: "a", 1: "b"},))
def alias_at_size_one(x):
    y = x * 1
    y.t().contiguous().add_(1)
    return y


@case([(R(6),), (R(1),), (R(3),), (R(12),), (R(0),)], N)
def pieces_by_size(x):
    return torch.cat([piece.sum(0, True) for piece in x.split(4)]), x.squeeze(0).reshape(-1)


@case([(R(3, 2), R(1, 2)), (R(4, 2), R(4, 2)), (R(5, 2), R(1, 2))], ({0: "n"}, {0: "m"}))
def broadcast_in_the_example(x, y):
    return x + y


@case(SIGNS)
class MovedInForward(Base):
    def forward(self, x):
        return self.layers[0].to(x.dtype)(x)


@torch.jit.script_if_tracing
def sum_by_class(x):
    total = x.new_zeros(())
    for label in torch.unique(x.sign()):
        total = total * 2 + x[x.sign() == label].sum()
    return total


@case(SIGNS)
def behind_a_decorator_of_torch(x):
    return sum_by_class(x)


@case([(R(6), T([1, 4])), (R(6), T([-2, 3])), (R(6), T([2, 9]))])
def pasted_between_bounds_from_a_tensor(x, box):
    canvas, start, end = torch.zeros(6), max(box[0], 0), min(box[1], 6)
    canvas[start:end] = x[: end - start]
    return canvas


@case([(R(9),), (-R(9).abs(),), (T([1.0, *[-1] * 8]),), (R(9).abs(),)])
def steps_between_chosen_places(x):
    places = torch.where(x > 0)[0]
    return places.diff(prepend=places[:1]), places.diff() * 2 + places[1:], x[places].half().diff(2)
