"""What the WebGPU provider does that its kernel table does not tell."""

from dispatch.targets.protocol import TypedNode
from dispatch.targets.quirks import Effect, Quirk

_FEWEST_FLASH_QUERIES = 32


def _may_use_flash_attention(node: TypedNode) -> bool:
    query, key, value = (node.shape(position) or (None,) * 3 for position in range(3))
    is_short = isinstance(query[1], int) and query[1] < _FEWEST_FLASH_QUERIES
    return not is_short and key[-1] == value[-1]


QUIRKS = [
    Quirk(
        "com.microsoft::MultiHeadAttention com.microsoft::GroupQueryAttention",
        Effect.WRONG,
        "from 32 queries on, WebGPU's {node} gives wrong weights on at least one Vulkan driver",
        when=_may_use_flash_attention,
    ),
]
