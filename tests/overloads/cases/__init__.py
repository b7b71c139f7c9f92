"""Calls that exercise the supplements: one module for each family.

Each module has `CASES`, which maps an operator's name to a list of (function, *tensors). A case
may end with a dict of export options; `DYNAMIC` is the one that makes every size dynamic.

A module may also have these sets of operators:
- `ONLY_RUN`: the results cannot be compared directly, and other tests judge them.
- `STATIC_ONLY`: the supplement declines dynamic sizes.
- `RIGHT_WITHOUT`: the built-in function is right too, but slower or less portable.

`REFUSALS` maps an operator to a (supplement's name, function, *tensors) that is refused on purpose.
"""

DYNAMIC = {"dynamic_shapes": "all"}
