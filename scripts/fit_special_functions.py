"""Fits the Chebyshev series of the special functions to mpmath, and prints their module.

    python scripts/fit_special_functions.py > dispatch/overloads/special/coefficients.py

Each function is first scaled so that it is smooth and of the order of 1 over its whole range.
"""

import textwrap

import mpmath as mp

NODES = 64
# Half of float64's spacing at 1.
SMALLEST_TERM = 2.0**-54
SCALES = (1, 2, 3, 4, 6, 8, 12, 16, 24)
ERFINV_ENDS = (6, 22)

HEADER = '''"""Chebyshev series, as scripts/fit_special_functions.py writes them. Do not edit."""

from dispatch.overloads.special.series import HalfLineFit

# fmt: off'''


def chebyshev(function):
    """Interpolate a function on (-1, 1), and drop the terms that float64 cannot show."""
    angles = [mp.pi * (node + mp.mpf(0.5)) / NODES for node in range(NODES)]
    values = [function(mp.cos(angle)) for angle in angles]
    terms = [
        mp.fdot(values, [mp.cos(order * angle) for angle in angles]) * (2 if order else 1) / NODES
        for order in range(NODES)
    ]
    least = SMALLEST_TERM * max(1, abs(terms[0]))
    while abs(terms[-1]) < least:
        terms.pop()
    return [float(term) for term in terms]


def half_line(function, start):
    """Fit from `start` to infinity, with the scale of the map that needs the fewest terms."""
    fits = {
        scale: chebyshev(lambda t, scale=scale: function(start + scale * (1 + t) / (1 - t)))
        for scale in SCALES
    }
    scale = min(fits, key=lambda scale: len(fits[scale]))
    return f"HalfLineFit({start}, {scale}, {listed(fits[scale])})"


def listed(terms):
    if len(terms) > NODES - 4:
        raise ArithmeticError("the series does not converge")
    lines = textwrap.wrap(" ".join(f"{term!r}," for term in terms), 96, break_on_hyphens=False)
    return "\n    ".join(["(", *lines]) + "\n)"


def decay(order, z):
    """Return K(z) exp(z) sqrt(2 z / pi), which tends to 1. At z = -i x, it is Hankel's P + i Q."""
    power = order + mp.mpf(0.5)
    return (2 * z) ** power * mp.hyperu(power, 2 * power, 2 * z)


def scaled_i(order, x):
    return mp.besseli(order, x) * mp.exp(-x) * mp.sqrt(x + 1) * ((x + 1) / x) ** order


def log_gamma_without_roots(t):
    """From x = 1 / 2 to 10, in the logarithm of x."""
    x = mp.sqrt(5) * mp.sqrt(20) ** t
    return mp.loggamma(x) / ((x - 1) * (x - 2))


def inverse_error_ratio(t):
    """As far as float32 reaches towards 1, in the logarithm of 6 - log(1 - x x)."""
    low, high = ERFINV_ENDS
    x = mp.sqrt(-mp.expm1(low - low * (mp.mpf(high) / low) ** ((t + 1) / 2)))
    return mp.erfinv(x) / x


def by_order(function):
    orders = {"0": 0, "1": 1, "1 / 3": mp.mpf(1) / 3}
    fits = (
        f"{name}: {half_line(lambda x, order=order: function(order, x), 2)}"
        for name, order in orders.items()
    )
    return "{" + ", ".join(fits) + "}"


def main():
    mp.mp.dps = 30
    print(HEADER)
    print("# erfc(x) exp(x x) (x + 1)")
    print("ERFCX =", half_line(lambda x: mp.erfc(x) * mp.exp(x * x) * (x + 1), 0))
    print("# erfinv(x) / x, in log(6 - log(1 - x x)), whose argument lies between the ends")
    print("ERFINV_ENDS =", ERFINV_ENDS)
    print("ERFINV =", listed(chebyshev(inverse_error_ratio)))
    print("# lgamma(x) / (x - 1) / (x - 2), in log(x / sqrt(5)) / log(sqrt(20))")
    print("LGAMMA =", listed(chebyshev(log_gamma_without_roots)))
    print("# I0(x) exp(-x) sqrt(x + 1)")
    print("I0 =", half_line(lambda x: scaled_i(0, x), 0))
    print("# I1(x) exp(-x) sqrt(x + 1) (x + 1) / x")
    print("I1 =", half_line(lambda x: scaled_i(1, x), 0))
    print("# By order: K(x) exp(x) sqrt(2 x / pi)")
    print("DECAY =", by_order(decay))
    print("# By order: Hankel's P(x) and x Q(x)")
    print("HANKEL_P =", by_order(lambda order, x: decay(order, -1j * x).real))
    print("HANKEL_Q =", by_order(lambda order, x: decay(order, -1j * x).imag * x))


if __name__ == "__main__":
    main()
