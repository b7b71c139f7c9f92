"""Linear algebra in standard ONNX operators, which have no factorisation of their own.

The methods (`elimination`, `substitution`, `interleaved`, `householder`, `jacobi`, `bunch_kaufman`)
work on stacks of matrices and know nothing of aten. The other modules hold the supplements.
"""
