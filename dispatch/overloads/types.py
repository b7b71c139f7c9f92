"""The annotations by which supplements state their dtypes.

Each is an `Annotated` type whose metadata is a set of dtypes, as users may write their own. A
Python type in the metadata lets such a number arrive as it is, and not as a constant tensor.
With `complex=True`, a set also holds the complex dtypes that are made of its floats.
"""

from typing import Annotated, Any

import torch

from dispatch import dtypes

_REAL = dtypes.NUMBERS | dtypes.EXACT

# For overloads in ONNX operators. A traced value has arithmetic that mypy cannot know of.
AnyValue = Annotated[Any, dtypes.ALL]
Real = Annotated[Any, _REAL]
Number = Annotated[Any, dtypes.NUMBERS]
Float = Annotated[Any, dtypes.FLOATS]
Double = Annotated[Any, frozenset({torch.float64})]
Integer = Annotated[Any, dtypes.INTEGERS]
Exact = Annotated[Any, dtypes.EXACT]
Bool = Annotated[Any, frozenset({torch.bool})]
# A Python number, or a 0-d value where it is known only at run time.
Size = Annotated[Any, frozenset({torch.int64}), int]
Scalar = Annotated[Any, _REAL, bool, int, float]

# For decompositions.
AnyTensor = Annotated[torch.Tensor, dtypes.ALL]
RealTensor = Annotated[torch.Tensor, _REAL]
NumberTensor = Annotated[torch.Tensor, dtypes.NUMBERS]
FloatTensor = Annotated[torch.Tensor, dtypes.FLOATS]
IntegerTensor = Annotated[torch.Tensor, dtypes.INTEGERS]
ExactTensor = Annotated[torch.Tensor, dtypes.EXACT]
BoolTensor = Annotated[torch.Tensor, frozenset({torch.bool})]
