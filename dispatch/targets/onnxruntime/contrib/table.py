"""Which fusion needs which kernel."""

import functools
from collections.abc import Collection

from dispatch.fusions.replacement import Fusion
from dispatch.targets.onnxruntime.contrib import attention, layers, quantised_products
from dispatch.targets.onnxruntime.sessions import CPU
from dispatch.targets.quirks import Release


def fusions(kernels: Collection[str], provider: str, release: Release) -> list[Fusion]:
    """Return the fusions for a provider that has these `com.microsoft` kernels in float32."""
    # GroupQueryAttention is known to take `causal=0` together with a bias from this release on.
    has_group_query = "GroupQueryAttention" in kernels and provider == CPU and release >= (1, 32)
    attend = functools.partial(attention.fuse, has_group_query=has_group_query)
    table: list[tuple[str, Fusion]] = [
        ("Gelu", ("Erf", layers.gelu)),
        ("FastGelu", ("Tanh", layers.gelu)),
        ("SkipSimplifiedLayerNormalization", ("Sqrt", layers.normalisation_after_sum)),
        ("SkipSimplifiedLayerNormalization", ("RMSNormalization", layers.normalisation_after_sum)),
        ("RotaryEmbedding", ("Neg", layers.rotary_embedding)),
        ("MultiHeadAttention", ("Softmax", attend)),
        ("MatMulNBits", ("Sub", quantised_products.fuse)),
    ]
    return [fusion for kernel, fusion in table if kernel in kernels]
