"""Calls that exercise the supplements: one module for each family.

Each module has `CASES`, which maps an operator's name to a list of (function, *tensors).
"""
