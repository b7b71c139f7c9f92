"""Cases for dispatch/overloads/special. test_special_functions.py judges their accuracy."""

import torch
from torch import special

aten, prims = torch.ops.aten, torch.ops.prims

x = torch.tensor([[-7.3, -2.5, -0.4], [0.2, 1.7, 12.5]])
positive, unit = x.abs(), x / 13
degree = torch.tensor([0.0, 3.0, 11.0])

CASES = {
    **{
        f"aten::special_{name}": [(getattr(special, name), x)]
        for name in """airy_ai bessel_j0 bessel_j1 bessel_y0 bessel_y1 i0e i1 i1e log_ndtr erfcx
        modified_bessel_i0 modified_bessel_i1 modified_bessel_k0 modified_bessel_k1
        scaled_modified_bessel_k0 scaled_modified_bessel_k1 spherical_bessel_j0""".split()
    },
    "aten::sinc": [(lambda x: torch.sinc(x) * 1e3, x.double())],
    "aten::special_sinc": [(special.sinc, x.double())],
    "aten::xlogy.Tensor": [(torch.xlogy, degree, x.log())],
    "aten::xlogy.Scalar_Self": [(lambda x: torch.xlogy(0, x), x.log())],
    "aten::xlogy.Scalar_Other": [(lambda x: torch.xlogy(x, 0), degree)],
    "aten::i0": [(torch.i0, x)],
    "aten::erf": [(torch.erf, x.double())],
    "aten::special_erf": [(special.erf, x.double())],
    "prims::erf": [(prims.erf, x.double())],
    "aten::erfc": [(lambda x: torch.erfc(x / 2).log(), x), (torch.erfc, unit)],
    "aten::special_erfc": [(special.erfc, x)],
    "prims::erfc": [(prims.erfc, x)],
    "aten::erfinv": [(torch.erfinv, unit), (torch.erfinv, x.clamp(-1, 2))],
    "prims::erf_inv": [(prims.erf_inv, unit)],
    "aten::special_ndtri": [(special.ndtri, unit)],
    "aten::lgamma": [(torch.lgamma, x)],
    "prims::lgamma": [(prims.lgamma, x)],
    "aten::digamma": [(torch.digamma, x)],
    "prims::digamma": [(prims.digamma, x)],
    "aten::polygamma": [(lambda x: (x.polygamma(2), x.polygamma(11)), x)],
    "aten::igamma": [(torch.igamma, positive, degree)],
    "aten::igammac": [(torch.igammac, positive, degree)],
    "aten::special_zeta": [(special.zeta, degree, x)],
    "aten::special_zeta.other_scalar": [(lambda x: special.zeta(x, 2.5), x)],
    "aten::special_zeta.self_scalar": [(lambda x: special.zeta(3, x), x)],
}

POLYNOMIALS = [
    *(f"{shift}chebyshev_polynomial_{kind}" for shift in ("", "shifted_") for kind in "tuvw"),
    *"hermite_polynomial_h hermite_polynomial_he laguerre_polynomial_l".split(),
    "legendre_polynomial_p",
]
for name in POLYNOMIALS:
    call = getattr(special, name)
    CASES |= {
        f"aten::special_{name}": [(call, unit * 2, degree)],
        f"aten::special_{name}.n_scalar": [(lambda x, call=call: call(x, 4), x)],
        f"aten::special_{name}.x_scalar": [(lambda n, call=call: call(0.3, n), degree)],
    }
