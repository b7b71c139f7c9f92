"""The axes of the model's inputs that are dynamic, or were meant to be."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch.export import Dim, ExportedProgram

from dispatch._torch import internals
from dispatch._torch.internals import pytree
from dispatch.capture import functional_form
from dispatch.capture.source import Source
from dispatch.matching.arguments import example_of


class Declared(NamedTuple):
    """What the user said of an axis: its size is `scale * root + offset`.

    Axes with the same `root` name vary together. `lowest` and `highest` bound the root.
    """

    root: str
    lowest: int = 0
    highest: float = math.inf
    scale: int = 1
    offset: int = 0
    is_automatic: bool = False


@dataclasses.dataclass(frozen=True)
class Axis:
    """One axis of one input. An input that is a dynamic integer has `index` None.

    Attributes:
        leaf: The input's position among the flat arguments.
        example: The size in the example arguments.
        symbol: The symbol that capture gave it, or None if it gave a plain number.
        size: What capture found the size to be: that symbol, another axis's, or a number.
    """

    name: str
    leaf: int
    index: int | None
    example: int
    symbol: sympy.Symbol | None
    size: sympy.Expr
    declared: Declared

    def __hash__(self) -> int:
        return hash((self.leaf, self.index))

    def __str__(self) -> str:
        return self.name if self.index is None else f"{self.name}.shape[{self.index}]"

    @property
    def in_words(self) -> str:
        """Name the axis in a sentence."""
        return (
            f"the input {self.name}" if self.index is None else f"axis {self.index} of {self.name}"
        )


def of(source: Source, program: ExportedProgram) -> list[Axis]:
    """Return the axes that are symbolic in the program, or that `dynamic_shapes` names."""
    if not program.range_constraints and source.dynamic_shapes is None:
        return []
    leaves, wishes = source.leaves(program), wishes_of(source, program)
    found = []
    for leaf, node in enumerate(functional_form.user_inputs(program)):
        fake, given = example_of(node), leaves[leaf] if leaf < len(leaves) else None
        sizes: Any = enumerate(fake.shape) if torch.is_tensor(fake) else [(None, fake)]
        for index, size in sizes:
            wish = wishes.get((leaf, index))
            if not isinstance(size, torch.SymInt) and wish is None:
                continue
            symbol, settled = internals.symbols_of(size)
            if given is None:
                example = internals.hint_of(size)
            else:
                example = given if index is None else given.shape[index]
            declared: Declared | None = _declared(wish, f"{leaf}.{index}")
            if isinstance(source.model, ExportedProgram):
                declared = _declared_by_program(program, settled)
            if declared is not None:
                symbol = symbol if symbol.is_Symbol else None
                found.append(Axis(node.name, leaf, index, example, symbol, settled, declared))
    return found


def resized(
    source: Source, program: ExportedProgram, sizes: Mapping[Axis, int], perturb: bool = False
) -> Source:
    """Return the source with its arguments cut or repeated to other sizes.

    Repeating keeps tokens, masks and indices valid. With `perturb`, floats are also moved a
    little, so that an example of zeros or ones does not hide a difference.
    """
    leaves, generator = source.leaves(program), torch.Generator().manual_seed(0)
    for axis, size in sizes.items():
        old = leaves[axis.leaf]
        if axis.index is None:
            leaves[axis.leaf] = size
        elif not old.shape[axis.index]:
            shape = [*old.shape[: axis.index], size, *old.shape[axis.index + 1 :]]
            leaves[axis.leaf] = old.new_ones(shape)
        else:
            rows = torch.arange(size, device=old.device) % old.shape[axis.index]
            leaves[axis.leaf] = old.detach().index_select(axis.index, rows)
    for position, leaf in enumerate(leaves if perturb else ()):
        if torch.is_tensor(leaf) and leaf.is_floating_point() and leaf.element_size() > 1:
            noise = torch.rand(leaf.shape, generator=generator).to(leaf)
            leaves[position] = leaf.detach() * (1 - noise / 4) + noise / 8
    return source.with_leaves(program, leaves)


def relaxed(shapes: Any) -> Any:
    """Turn each `Dim` into a hint, for which torch keeps a condition and does not narrow it."""

    def relax(wish: Any) -> Any:
        if not isinstance(wish, Dim):
            return wish
        return Dim.AUTO(
            min=int(wish.min), max=int(wish.max) if _bound(wish.max) < math.inf else None
        )

    return pytree.tree_map(relax, shapes)


def with_fixed(source: Source, sizes: set[int]) -> Source:
    """Make each `Dim.AUTO` static that has one of these sizes in the example."""

    def fix(tensor: Any, wishes: dict[int, Any]) -> dict[int, Any]:
        return {
            dim: wish
            for dim, wish in wishes.items()
            if wish != Dim.AUTO or tensor.shape[dim] not in sizes
        }

    return _with_wishes(source, fix)


def counted_from_the_front(source: Source) -> Source:
    """torch passes over a negative axis in `dynamic_shapes`, and one that the tensor lacks."""
    given: list[tuple[Any, Any]] = []

    def count(tensor: Any, wishes: dict[int, Any]) -> dict[int, Any]:
        given.extend((dim, tensor) for dim in wishes)
        return {dim + tensor.ndim * (dim < 0): wish for dim, wish in wishes.items()}

    try:
        counted = _with_wishes(source, count)
    except Exception:
        return source  # Capture will report the wrong nesting.
    for dim, tensor in given:
        if not -tensor.ndim <= dim < tensor.ndim:
            shape = list(tensor.shape)
            raise ValueError(f"dynamic_shapes names axis {dim} of an input of shape {shape}")
    return counted if any(dim < 0 for dim, _ in given) else source


def _with_wishes(source: Source, change: Callable[[Any, dict[int, Any]], Any]) -> Source:
    """Change what `dynamic_shapes` says of each tensor."""

    def fix(_: Any, tensor: Any, wishes: Any) -> Any:
        if not torch.is_tensor(tensor) or wishes is None:
            return wishes
        return change(tensor, wishes if isinstance(wishes, dict) else dict(enumerate(wishes)))

    shapes = source.dynamic_shapes
    if not isinstance(shapes, dict | tuple | list):
        return source
    named = internals.named_arguments(source.model, source.args, source.kwargs)
    tree = dict(named) if isinstance(shapes, dict) else type(shapes)(named.values())
    fixed = internals.map_with_shapes(fix, tree, shapes)
    return dataclasses.replace(source, dynamic_shapes=fixed)


def by_symbol(axes: Sequence[Axis]) -> dict[sympy.Symbol, Axis]:
    """Return the first axis that each symbol stands for."""
    found = {axis.size: axis for axis in reversed(axes) if axis.size.is_Symbol}
    return found | {axis.symbol: axis for axis in reversed(axes) if axis.symbol is not None}


def wishes_of(source: Source, program: ExportedProgram) -> dict[tuple[int, int], Any]:
    """Return what `dynamic_shapes` says of each (flat argument, axis)."""
    shapes = source.dynamic_shapes
    if shapes is None or isinstance(source.model, ExportedProgram):
        return {}
    if hasattr(shapes, "dynamic_shapes"):
        shapes = shapes.dynamic_shapes(source.model, source.args, source.kwargs)
    # The tensors are told apart by identity, and the user may have passed one twice.
    leaves = [item.detach() if torch.is_tensor(item) else item for item in source.leaves(program)]
    positions = {id(item): leaf for leaf, item in enumerate(leaves) if torch.is_tensor(item)}
    distinct = source.with_leaves(program, leaves)
    named = internals.named_arguments(source.model, distinct.args, distinct.kwargs)
    found: dict[tuple[int, int], Any] = {}

    def read(_: Any, tensor: Any, wishes: Any) -> None:
        if id(tensor) in positions and wishes is not None:
            for index, wish in wishes.items() if isinstance(wishes, dict) else enumerate(wishes):
                if wish is not None and type(wish) is not int and wish != Dim.STATIC:
                    found[positions[id(tensor)], index % tensor.ndim] = wish

    tree = type(shapes)(named.values()) if isinstance(shapes, tuple | list) else dict(named)
    internals.map_with_shapes(read, tree, shapes)
    return found


def _declared(wish: Any, own_name: str) -> Declared:
    if isinstance(wish, str):
        return Declared(wish)
    if isinstance(wish, Dim):
        root, size = getattr(wish, "root", wish), getattr(wish, "fn", lambda number: number)
        scale, offset = size(1) - size(0), size(0)
        return Declared(root.__name__, int(root.min), _bound(root.max), scale, offset)
    lowest, highest = getattr(wish, "min", None) or 0, _bound(getattr(wish, "max", None))
    is_automatic = wish is None or wish.type == Dim.AUTO.type
    return Declared(own_name, lowest, highest, is_automatic=is_automatic)


def _declared_by_program(program: ExportedProgram, size: sympy.Expr) -> Declared | None:
    """Take the range that the program records, as torch's own check of its inputs does.

    A lower bound of 2 is what torch gives every automatic size, and it lets 0 and 1 through.
    """
    if len(size.free_symbols) != 1:
        return Declared(str(size), is_automatic=True) if size.is_number else None
    (root,) = size.free_symbols
    offset, first = (int(size.xreplace({root: sympy.Integer(number)})) for number in (0, 1))
    lowest, highest = 0, math.inf
    if (bounds := program.range_constraints.get(root)) is not None:
        lowest, highest = int(max(bounds.lower, 0)), _bound(bounds.upper)
    if lowest == 2 and not internals.has_named_sizes(program):
        lowest = 0
    return Declared(str(root), lowest, highest, first - offset, offset, is_automatic=True)


def _bound(number: Any) -> float:
    return int(number) if isinstance(number, int | sympy.Integer) else math.inf
