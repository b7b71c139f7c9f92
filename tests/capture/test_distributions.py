"""`torch.distributions` exports under its default validation of arguments."""

import pytest
import torch
from torch import distributions as laws

import dispatch
from conformance import distributions
from tests.helpers import difference, export_right, load

LAWS = {
    "Normal": laws.Normal,
    "Categorical": lambda first, _: laws.Categorical(first),
    "Gamma": laws.Gamma,
    "Beta": laws.Beta,
    "Bernoulli": lambda first, _: laws.Bernoulli(logits=first),
    "Poisson": lambda first, _: laws.Poisson(first),
    "StudentT": lambda first, second: laws.StudentT(first, first, second),
    "Uniform": lambda first, second: laws.Uniform(-first, second, validate_args=True),
    "MultivariateNormal": lambda first, second: laws.MultivariateNormal(
        first, second.diag_embed() + 0.1
    ),
}


def parameters(rows):
    return tuple(torch.rand(2, rows, 3, generator=torch.Generator().manual_seed(rows)) * 3 + 0.3)


def with_dynamic_rows(function, *args):
    shapes = [{0: torch.export.Dim.DYNAMIC}] * len(args)
    copies = tuple(item.clone() for item in args)
    program = dispatch.export(function, copies, target="onnxruntime", dynamic_shapes=shapes)
    assert [item for item in program.report.diagnostics if item.level != "note"] == []
    return program


@pytest.mark.parametrize("name", LAWS)
def test_log_prob_is_eagers(name):
    def log_prob(first, second, value):
        return LAWS[name](first, second).log_prob(value)

    torch.manual_seed(0)
    example, other = ((*item, LAWS[name](*item).sample()) for item in map(parameters, (4, 5)))
    assert difference(with_dynamic_rows(log_prob, *example), log_prob, other) is None


@pytest.mark.parametrize("name", ["Normal", "Categorical", "Gamma", "Beta"])
def test_samples_have_eagers_distribution(name):
    def sample(first, second):
        return LAWS[name](first, second).sample((2,))

    run, other = load(with_dynamic_rows(sample, *parameters(4))), parameters(5)
    assert distributions.difference(lambda: run(*other), lambda: [sample(*other)]) is None


def test_a_distribution_that_outlives_the_export_still_works_and_validates():
    prior = laws.Bernoulli(torch.tensor([0.2, 0.7]))
    export_right(prior.log_prob, torch.tensor([1.0, 0.0]))
    with pytest.raises(ValueError, match="support"):
        prior.log_prob(torch.tensor([0.5, 0.5]))
    with pytest.raises(ValueError, match="scale"):
        laws.Normal(0.0, -1.0)
