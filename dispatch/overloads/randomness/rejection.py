"""Distributions that are drawn by rejection, in float64. None has a built-in function."""

import math
from collections.abc import Callable
from typing import Any

from dispatch.overloads.elementary import log1p
from dispatch.overloads.randomness import source
from dispatch.overloads.registering import register
from dispatch.overloads.special.gamma import lgamma
from dispatch.overloads.types import Float
from dispatch.overloads.vocabulary import DOUBLE, Value, op

# Each round accepts at least a fifth, so only a parameter outside the domain can get this far.
_MAX_ROUNDS = 256


def _until_accepted(propose: Callable[..., tuple[Value, Value]], *parameters: Value) -> Value:
    """Draw for each element of equally shaped parameters, and again only for those rejected.

    Args:
        propose: From vectors of parameters to proposals, and whether each is rejected.
    """
    flat = [op.Reshape(item, [-1]) for item in parameters]

    def draw_again(_round: Value, _going: Value, drawn: Value, pending: Value) -> list[Value]:
        proposed, is_rejected = propose(*(op.Gather(item, pending) for item in flat))
        rest = op.Gather(pending, op.Reshape(op.NonZero(is_rejected), [-1]))
        return [op.Size(rest) > 0, op.ScatterElements(drawn, pending, proposed), rest]

    count = op.Size(flat[0])
    everything = op.Range(0, count, 1)
    drawn, _ = op.Loop(_MAX_ROUNDS, count > 0, flat[0], everything, body=draw_again)
    return op.Reshape(drawn, op.Shape(parameters[0]), allowzero=True)


def _log_of_gamma_draw(concentration: Value) -> Value:
    """Draw by the method of Marsaglia and Tsang. A logarithm, as small draws would underflow."""

    def propose(offset: Value) -> tuple[Value, Value]:
        shape = op.Shape(offset)
        normal = source.standard_normal(shape, DOUBLE)
        root = normal / op.Sqrt(offset * 9) + 1
        log_cube = op.Log(root) * 3
        log_odds = normal * normal / 2 + offset * (1 - root * root * root + log_cube)
        is_rejected = (root <= 0) | (source.standard_exponential(shape) < -log_odds)
        return op.Log(offset) + log_cube, is_rejected

    # The method needs a of at least 1. A draw for a + 1, times U ** (1 / a), is one for a.
    alpha = op.Cast(concentration, to=DOUBLE)
    drawn = _until_accepted(propose, alpha + 2 / 3)
    return drawn - source.standard_exponential(op.Shape(alpha)) / alpha


def _smallest(like: Value) -> float:
    """Eager never draws 0, whose logarithm would be infinite."""
    return float(like.dtype.tiny)


@register("aten::_standard_gamma")
def standard_gamma(self: Float, generator: Any = None) -> Float:
    """What Gamma, Chi2 and StudentT sample with."""
    source.require_default(generator)
    return op.CastLike(op.Max(op.Exp(_log_of_gamma_draw(self)), _smallest(self)), self)


@register("aten::_sample_dirichlet")
def sample_dirichlet(self: Float, generator: Any = None) -> Float:
    """What Dirichlet and Beta sample with: gamma draws, scaled to a sum of 1."""
    source.require_default(generator)
    shares = op.Softmax(_log_of_gamma_draw(self), axis=-1)
    largest = 1 - float(self.dtype.eps) / 2
    return op.CastLike(op.Min(op.Max(shares, _smallest(self)), largest), self)


def _log_concave(log_mass: Callable[..., Value], mode: Value, *parameters: Value) -> Value:
    """Draw from any log-concave distribution on the integers, by Devroye's method.

    Its masses lie under a hat that is flat around the mode, and falls exponentially beyond.
    """

    def propose(mode: Value, log_peak: Value, *parameters: Value) -> tuple[Value, Value]:
        shape, peak = op.Shape(mode), op.Exp(log_peak)
        width = peak / 2 + 1
        position = (source.unit(shape, DOUBLE) * 2 - 1) * (width + 1)
        # The last unit on either side stands for the tail, whose area is 1.
        fall = -op.Log(op.Min(width + 1 - op.Abs(position), 1))
        distance = op.Min(op.Abs(position), width) + fall
        count = mode + op.Round(op.Sign(position) * distance / peak)
        log_height = log_peak - fall - source.standard_exponential(shape)
        return count, (count < 0) | (log_height > log_mass(count, *parameters))

    return _until_accepted(propose, mode, log_mass(mode, *parameters), *parameters)


def _times(count: Value, logarithm: Value) -> Value:
    """Multiply, with 0 for no trials even if the logarithm is infinite."""
    return op.Where(op.Equal(count, 0), 0, count * logarithm)


@register("aten::poisson")
def poisson(self: Float, generator: Any = None) -> Float:
    """It takes as long for any rate."""
    source.require_default(generator)

    def log_mass(count: Value, rate: Value) -> Value:
        return _times(count, op.Log(rate)) - rate - lgamma(count + 1)

    rate = op.Cast(self, to=DOUBLE)
    return op.CastLike(_log_concave(log_mass, op.Floor(rate), rate), self)


@register("aten::binomial")
def binomial(count: Float, prob: Float, generator: Any = None) -> Float:
    """It takes as long for any count."""
    source.require_default(generator)

    def log_mass(wins: Value, trials: Value, chance: Value) -> Value:
        losses = trials - wins
        ways = lgamma(trials + 1) - lgamma(wins + 1) - lgamma(losses + 1)
        mass = ways + _times(wins, op.Log(chance)) + _times(losses, log1p(-chance))
        return op.Where(losses < 0, -math.inf, mass)

    shape = op.Shape(count + prob)
    trials, chance = (op.Expand(op.Cast(item, to=DOUBLE), shape) for item in (count, prob))
    trials, chance = op.Max(trials, 0), op.Min(op.Max(chance, 0), 1)
    mode = op.Min(op.Floor((trials + 1) * chance), trials)
    return op.CastLike(_log_concave(log_mass, mode, trials, chance), count)
