"""Tests the judges: plants a fault at a random node of a right model, and counts those caught.

    python -m conformance.planting --count 100

A fault counts if it shows, which is settled without eager or a judge. Beside the healthy file, the
faulty one must give another shape or integer, or move a float of some weight by 0.5%. A half float
must move by 10%.
"""

import argparse
import collections
import itertools
import random
import sys
import warnings

import onnx
import onnx.parser
import torch

import dispatch
from conformance import judging, running, samples, suites
from conformance.fuzz import drawing
from conformance.fuzz import judging as fuzz_judging

LEAST_CAUGHT = 0.98
# Each makes `y` of `x`, a flat vector in float64.
FAULTS = {
    "1% too large": "k = Constant<value = double {1.01}>() y = Mul(x, k)",
    "an eighth too small": "k = Constant<value = double {0.875}>() y = Mul(x, k)",
    "one too many": "k = Constant<value = double {1}>() y = Add(x, k)",
    "a small offset": "k = Constant<value = double {0.002}>() y = Add(x, k)",
    "the wrong sign": "y = Neg(x)",
    "no sign": "y = Abs(x)",
    "no fraction": "y = Round(x)",
    "bfloat16's digits": "h = Cast<to = 16>(x) y = Cast<to = 11>(h)",
    "small values flushed": """k = Constant<value = double {0.05}>() a = Abs(x) s = Less(a, k)
        z = Sub(k, k) y = Where(s, z, x)""",
    "large values cut": "k = Constant<value = double {5}>() y = Min(x, k)",
    "NaN lost": "k = Constant<value = double {0}>() n = IsNaN(x) y = Where(n, k, x)",
    "the reverse order": """m = Constant<value_ints = [-1]>() z = Constant<value_ints = [0]>()
        e = Constant<value_ints = [-99999999]>() y = Slice(x, m, e, z, m)""",
    "the last element lost": "p = Constant<value_ints = [0, -1]>() q = Neg(p) c = Pad(x, p)"
    " y = Pad(c, q)",
}
_MOST_TRIES = 6


def planted(proto, chance):
    """Return a fault's name and a copy of the model that has it, or None if it has no place."""
    faulty = onnx.ModelProto.FromString(proto.SerializeToString())
    nodes, name = faulty.graph.node, chance.choice(list(FAULTS))
    if not (places := [place for place, node in enumerate(nodes) if node.op_type != "Constant"]):
        return None
    place = chance.choice(places)
    body = f"""fault (healthy) => (result) {{
        flat = Constant<value_ints = [-1]>() wide = Cast<to = 11>(healthy) x = Reshape(wide, flat)
        {FAULTS[name]}
        shape = Shape(healthy) back = Reshape<allowzero = 1>(y, shape)
        result = CastLike(back, healthy) }}"""
    names = {"result": nodes[place].output[0]}
    nodes[place].output[0] = "fault/healthy"
    for node in reversed(onnx.parser.parse_graph(body).node):
        for listed in (node.input, node.output):
            listed[:] = [names.get(item, f"fault/{item}") for item in listed]
        nodes.insert(place + 1, node)
    return name, faulty


def shows(healthy, faulty):
    """Say whether two results differ by much more than rounding."""
    if healthy.shape != faulty.shape or not healthy.is_floating_point():
        return not healthy.equal(faulty)
    share = 0.1 if healthy.element_size() == 2 else 0.005
    healthy, faulty = healthy.double(), faulty.double()
    sizes = healthy.nan_to_num(0, 0, 0).abs()
    if not sizes.any():
        return bool((healthy.isnan() != faulty.isnan()).any())
    moved = (faulty - healthy).abs() > share * sizes.clamp_min(sizes.max() / 10)
    return bool((moved | (healthy.isnan() != faulty.isnan())).any())


def trial(proto, inputs, is_wrong, chance):
    """Return the name of a fault that shows and whether the judge caught it, or None."""
    healthy = running.load(proto)(inputs)
    for name, faulty in filter(None, (planted(proto, chance) for _ in range(_MOST_TRIES))):
        try:
            results = running.load(faulty)(inputs)
        except Exception:
            # A model that does not run is no test of a comparison.
            continue
        if any(map(shows, healthy, results)):
            return name, is_wrong(faulty)
    return None


def in_samples(seed, cases):
    """Yield (fault, whether it was caught, where) for the sweep's judge."""
    setting, chance = judging.Setting(seed=seed), random.Random(seed)
    for case in cases:
        model = suites.sample(seed, *case)
        expected = model and samples.answer(model)
        # Two runs of a random model differ without any fault.
        if not expected or model.is_random or model.is_trivial(expected):
            continue

        def verdict(proto, model=model, expected=expected):
            return judging.judge_file(setting, model, proto, expected)[0]

        try:
            proto = setting.export(model).model_proto
        except dispatch.DispatchError:
            continue
        if verdict(proto) == judging.RIGHT:
            found = trial(proto, model.inputs, lambda x: verdict(x) == judging.WRONG, chance)
            yield from [(*found, case)] if found else []


def in_programs(seed):
    """Yield the same for the fuzzer's judge, without end."""
    chance = random.Random(seed)
    for index in itertools.count():
        program = drawing.draw(seed, index, [judging.TORCHS_DEFAULT_OPSET])

        def verdict(proto, program=program):
            return fuzz_judging.judge_file(program, proto).verdict

        try:
            proto = program.export().model_proto
        except dispatch.DispatchError:
            continue
        if verdict(proto) in ("right", "rounding"):
            found = trial(proto, program.runs[0], lambda x: verdict(x) == "wrong", chance)
            yield from [(*found, f"program {index}")] if found else []


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=100, help="faults for each judge")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    seed, shares = arguments.seed, []
    judges = {"sweep": in_samples(seed, suites.cases(seed)), "fuzzer": in_programs(seed)}
    for judge, trials in judges.items():
        rows = list(itertools.islice(trials, arguments.count))
        missed = [f"{name} in {place}" for name, is_caught, place in rows if not is_caught]
        print(f"The {judge}'s judge caught {len(rows) - len(missed)} of {len(rows)}.")
        print(f"  planted: {dict(collections.Counter(row[0] for row in rows))}\n  missed: {missed}")
        shares.append(1 - len(missed) / len(rows))
    return min(shares) >= LEAST_CAUGHT


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
