"""Cases for dispatch/overloads/randomness. test_randomness.py judges their distributions."""

import torch
import torch.nn.functional as F

aten = torch.ops.aten

x = torch.tensor([[0.1, 0.9, 0.3], [0.6, 0.05, 0.8]])
signed, bound = x - 0.5, torch.tensor(7)
image = torch.arange(2 * 2 * 7 * 9.0).reshape(2, 2, 7, 9).sin()
samples = torch.arange(12.0).reshape(2, 2, 3).cos().abs()

DRAWS = {
    "aten::rand": (lambda x: torch.rand(x.shape), x),
    "aten::rand.generator": (lambda x: torch.rand(x.shape, generator=None), x),
    "aten::rand_like": (torch.rand_like, x),
    "aten::rand_like.generator": (lambda x: torch.rand_like(x, generator=None), x),
    "aten::uniform": (lambda x: x.clone().uniform_(-2, 5), x),
    "aten::randint": (lambda x: torch.randint(x.shape[1], x.shape), x),
    "aten::randint.generator": (lambda x: torch.randint(4, x.shape, generator=None), x),
    "aten::randint.low": (lambda x: torch.randint(-(10**15), 10**12, x.shape), x),
    "aten::randint.low_generator": (lambda x: torch.randint(3, 4, x.shape, generator=None), x),
    "aten::randint_like": (lambda x: torch.randint_like(x, 3), x),
    "aten::randint_like.generator": (lambda x: torch.randint_like(x, 3, generator=None), x),
    "aten::randint_like.Tensor": (aten.randint_like.Tensor, x, bound),
    "aten::randint_like.low_dtype": (lambda x: torch.randint_like(x, -2, 1), x),
    "aten::randint_like.low_generator_dtype": (
        lambda x: torch.randint_like(x, -2, 1, generator=None),
        x,
    ),
    "aten::random": (lambda x: x.to(torch.int8).random_(), x),
    "aten::random.to": (lambda x: x.clone().random_(3), x),
    "aten::randperm": (lambda x: torch.randperm(x.shape[1]), x),
    "aten::randperm.generator": (lambda x: torch.randperm(x.shape[1], generator=None), x),
    "aten::randn": (lambda x: torch.randn(x.shape), x),
    "aten::randn.generator": (lambda x: torch.randn(x.shape, generator=None), x),
    "aten::randn_like": (torch.randn_like, x),
    "aten::randn_like.generator": (lambda x: torch.randn_like(x, generator=None), x),
    "aten::normal.float_float": (lambda x: torch.normal(3.0, 0.1, x.shape), x),
    "aten::normal_functional": (lambda x: x.clone().normal_(-2, 9), x),
    "aten::normal.Tensor_float": (lambda x: torch.normal(x, 0.1), x),
    "aten::normal.float_Tensor": (lambda x: torch.normal(2.0, x), x),
    "aten::normal.Tensor_Tensor": (lambda x: torch.normal(x[0], x), x),
    "aten::log_normal": (lambda x: x.clone().log_normal_(2, 0.3), x),
    "aten::exponential": (lambda x: x.clone().exponential_(4), x),
    "aten::cauchy": (lambda x: x.clone().cauchy_(1, 0.2), x),
    "aten::geometric": (lambda x: x.int().geometric_(0.8), x),
    "aten::bernoulli": (torch.bernoulli, x),
    "aten::bernoulli.p": (lambda x: x.bool().bernoulli_(0.9), x),
    "aten::bernoulli.Tensor": (lambda x: x.long().bernoulli_(x[0]), x),
    "aten::multinomial": (lambda x: (x.multinomial(2), x[0].multinomial(5, True)), x),
    "aten::_standard_gamma": (lambda x: torch._standard_gamma(x * 5), x),
    "aten::_sample_dirichlet": (torch._sample_dirichlet, x),
    "aten::poisson": (lambda x: torch.poisson(x * 20), x),
    "aten::binomial": (lambda x: torch.binomial((x * 50).round(), x), x),
    "aten::native_dropout": (lambda x: torch.native_dropout(x, 0.8, True), x),
    "aten::scaled_dot_product_attention": (
        lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.6, is_causal=True),
        x,
    ),
    "aten::rrelu_with_noise_functional": (lambda x: F.rrelu(x, training=True), signed),
}

CASES = {
    **{operator: [case] for operator, case in DRAWS.items()},
    "aten::fractional_max_pool2d": [
        (lambda x, at: aten.fractional_max_pool2d(x, [2, 3], [4, 5], at), image, samples[..., :2])
    ],
    "aten::fractional_max_pool3d": [
        (
            lambda x, at: aten.fractional_max_pool3d(x, [2, 2, 3], [1, 4, 3], at),
            torch.stack([image, image.cos(), -image], 2),
            samples,
        )
    ],
}
# Attention has other supplements, whose results can be compared.
ONLY_RUN = {*DRAWS} - {"aten::scaled_dot_product_attention"}
CASES["aten::scaled_dot_product_attention"] = [
    (lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=1e-12), x)
]
