"""Fusions: one node in the place of a layer that a model spells out in several.

Unlike the optimiser's rewrites, a fusion may round differently, as any two kernels do. So fusions
apply only to the target's `fused_dtypes`. On a CPU that is float32, which is also what
half-precision models normalise and attend in there.
"""
