"""Records the operators that the model calls, in functional form and decomposed.

Both are done at once, and not by a second trace, since what is known of the sizes inside an arm is
known only while that arm runs.
"""

import itertools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import sympy
import torch

from dispatch._torch import interception, internals
from dispatch._torch.interception import Tracing, storage_of
from dispatch._torch.internals import pytree, schema_of_operator
from dispatch.capture.control_flow.errors import Refusal
from dispatch.capture.control_flow.record.aliases import Aliases, Slot
from dispatch.capture.control_flow.record.questions import ASSERT, Questions
from dispatch.capture.control_flow.record.steps import CONSTANT, Step, Tape, mapped
from dispatch.capture.control_flow.record.symbols import SYMBOLIC, Symbols, is_long
from dispatch.matching import operators, traits

aten = torch.ops.aten
_SQUEEZES = (aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
_VIEWS = (aten.view.default, aten._unsafe_view.default)
_ITEMS = (aten.item.default, aten._local_scalar_dense.default)
_LIFTS = (aten.lift_fresh.default, aten.lift_fresh_copy.default)
_WITHOUT_CONTROL_FLOW = (
    "move it out of the exported model, or avoid branches and loops on the inputs"
)


class Recorder:
    """Takes the calls of one capture."""

    def __init__(
        self,
        tracing: Tracing,
        tape: Tape,
        symbols: Symbols,
        questions: Questions,
        aliases: Aliases,
        decompositions: Mapping[Any, Callable[..., Any]],
    ) -> None:
        self._tracing, self._tape, self._symbols = tracing, tape, symbols
        self._questions, self._aliases, self._decompositions = questions, aliases, decompositions
        self._decomposing: list[Any] = []
        # Whether a join has cut the history of a tensor that autograd follows.
        self.has_lost_gradients = False
        self._items: dict[Step, list[Step]] = {}
        aliases.call, aliases.slot_of = self.call, self.slot_of

    def call(self, target: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Record a call from within the handling of another."""
        return self.operate(target, args, kwargs)

    def operate(self, target: Any, args: Any, kwargs: Any) -> Any:
        """Record a call, and return its fake result."""
        if target.namespace in ("prim", "profiler") or target.name().startswith("aten::sym_"):
            return target(*args, **kwargs)
        if torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"):
            raise Refusal("autocast is on", "cast the model and its inputs instead")
        if target in _ITEMS or target is aten.is_nonzero.default:
            return self._item(args[0], as_truth=target not in _ITEMS)
        if target in _LIFTS:
            return self.tensor_for(self.slot_of(args[0]).step, args[0])
        if target in _SQUEEZES:
            return self._squeeze(*args, **kwargs)
        schema = schema_of_operator(target)
        if schema.is_mutable:
            return self._write(target, args, kwargs)
        if not schema.returns and target.overloadpacket not in (
            aten._assert_async,
            ASSERT.overloadpacket,
        ):
            return None
        if torch.Tag.pointwise in target.tags:
            self._part_at_broadcasts([item for item in args if torch.is_tensor(item)])
        if (result := self._decomposed(target, args, kwargs)) is not NotImplemented:
            return result
        return self._record(target, args, kwargs)

    def slot_of(self, tensor: torch.Tensor) -> Slot:
        """Return what is known of a tensor. A real one becomes a constant."""
        slots = self._aliases.slots
        if id(tensor) in slots:
            return slots[id(tensor)]
        if isinstance(tensor, internals.FakeTensor):
            # Autograd hands out a tensor that it has saved as another object.
            layout = _layout(tensor)
            for slot in reversed(slots.values()):
                if storage_of(slot.tensor) == layout[0] and _layout(slot.tensor) == layout:
                    return slot
        elif type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout is torch.strided:
            if not interception.is_transformed(tensor) and not tensor.is_quantized:
                fake = self._tracing.fake(tensor.shape, tensor.dtype, tensor.device)
                step = Step(CONSTANT, value=fake, known=[tensor], is_constant=not tensor.is_meta)
                return self._aliases.add_owner(tensor, step, is_new=False)
        raise Refusal(f"a {type(tensor).__name__} cannot be followed here", _WITHOUT_CONTROL_FLOW)

    def step_of(self, value: Any) -> Any:
        """Return the step for the present value of a tensor or a symbolic number."""
        if isinstance(value, SYMBOLIC):
            return self._symbols.step_of(value)
        return self._aliases.current(self.slot_of(value))

    def tensor_for(self, step: Step, like: torch.Tensor) -> Any:
        """Return a new tensor that starts with a step's value."""
        tensor = self._tracing.fake(like.shape, like.dtype, like.device)
        self._aliases.add_owner(tensor, step)
        return tensor

    def real(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """Return a tensor's real value, if no input bears on it."""
        step = self.step_of(tensor)
        return self._tape.decide(step) if step.is_constant else None

    def _record(self, target: Any, args: Any, kwargs: Any) -> Any:
        called = operators.identify(target)
        if traits.updates_statistics(called, called.arrange(args, kwargs)):
            raise Refusal("a normalisation updates its statistics", "call model.eval()")
        given = [item for item in pytree.tree_leaves((args, kwargs)) if torch.is_tensor(item)]
        slots = [self.slot_of(item) for item in given]
        if "as_strided" in target.name() and not self._aliases.is_plain(slots[0]):
            cause = "as_strided reads a tensor that a branch, a loop or a write has made"
            raise Refusal(cause, "use unfold or indexing")
        inputs, options = mapped(self.step_of, (args, kwargs), (torch.Tensor, *SYMBOLIC))

        def kernel() -> Any:
            self._tracing.forget_sizes()
            return target(*args, **kwargs)

        result = self._questions.run_kernel(kernel)
        self._questions.settle_checks()
        if any(result is item for item in given):
            return result
        if target is aten.select.int and internals.depends_on_data(result.storage_offset()):
            # Only `as_strided` reads the offset, and a symbolic one slows every later operator.
            result = self._tracing.fake(result.shape, result.dtype, result.device, result.stride())
        if not traits.of(called).may_alias:
            result = mapped(self._with_short_sizes, result, torch.Tensor)
        # Strides differ between paths, so the record must not depend on them.
        recorded = aten.reshape.default if target in _VIEWS else target
        step = self._tape.add(recorded, inputs, result, options)
        if not isinstance(result, list | tuple):
            self._note(step, slots, (target, args[1:], kwargs, None))
            return result
        for index, item in enumerate(result):
            part = self._tape.add(operator.getitem, (step, index), item)
            self._note(part, slots, (target, args[1:], kwargs, index))
        return result

    def _part_at_broadcasts(self, tensors: list[torch.Tensor]) -> None:
        """torch takes two dynamic sizes to be equal, even if the example broadcasts one of them."""
        for sizes in itertools.zip_longest(*(item.shape[::-1] for item in tensors), fillvalue=1):
            if tensors[1:] and any(isinstance(size, torch.SymInt) for size in sizes):
                examples = [self._questions.in_example(internals.expression_of(s)) for s in sizes]
                for size, example in zip(sizes, examples, strict=True):
                    if example == 1 and {*examples} - {1, None}:
                        bool(size == 1)

    def _with_short_sizes(self, tensor: torch.Tensor) -> Any:
        if tensor.requires_grad or not any(map(is_long, tensor.shape)):
            return tensor
        sizes = [self._questions.named(s) if is_long(s) else s for s in tensor.shape]
        return self._tracing.fake(sizes, tensor.dtype, tensor.device)

    def _note(self, step: Step, arguments: list[Slot], call: Any) -> None:
        self._symbols.note_result(step)
        if not torch.is_tensor(result := step.value):
            return
        if result.layout is not torch.strided:
            raise Refusal("a sparse tensor is made", "use its to_dense()")
        # It would keep its value through writes, since those are not made to fake tensors.
        result.constant = None  # type: ignore[attr-defined]
        if arguments and traits.of(operators.identify(call[0])).may_alias:
            base = arguments[0]
            is_sure = base.step.target == CONSTANT or call[0] is aten.select.int
            if is_sure or storage_of(result) == storage_of(base.tensor):
                self._aliases.add_view(result, step, base, call)
                return
        self._aliases.add_owner(result, step)

    def _decomposed(self, target: Any, args: Any, kwargs: Any) -> Any:
        function = self._decompositions.get(target)
        if internals.is_composite(target):
            # A derivative is taken from the operators inside, and from what they save.
            is_differentiated = torch.is_grad_enabled() and any(
                getattr(item, "requires_grad", False) for item in pytree.tree_leaves(args)
            )
            if is_differentiated or traits.of(operators.identify(target)).may_alias:
                function = target.decompose
        return self._through(function, target, args, kwargs)

    def _through(self, function: Any, target: Any, args: Any, kwargs: Any) -> Any:
        if function is None or target in self._decomposing:
            return NotImplemented
        self._decomposing.append(target)
        self._questions.is_decomposing = True
        try:
            with self._tracing.inside_operator():
                return function(*args, **kwargs)
        finally:
            self._decomposing.pop()
            self._questions.is_decomposing = bool(self._decomposing)

    def _item(self, tensor: torch.Tensor, as_truth: bool) -> Any:
        if not tensor.numel() == 1:
            raise RuntimeError("a tensor with other than one element has no single value")
        if (real := self.real(tensor)) is not None:
            with internals.real_tensors():
                return bool(real) if as_truth else real.item()
        source = self.step_of(tensor)
        # One symbol for one value, so that a second question has the first one's answer.
        step = next(filter(self._tape.holds, self._items.get(source, ())), None)
        if step is None:
            kind = float if tensor.dtype.is_floating_point else int
            lowest = 0 if source.target in (aten.argmax.default, aten.argmin.default) else None
            number = self._questions.fresh(bool if tensor.dtype is torch.bool else kind, lowest)
            step = self._tape.add(aten._local_scalar_dense.default, (source,), number)
            self._questions.note_example(number, source)
            self._items.setdefault(source, []).append(step)
            self._symbols.note_result(step)
        return step.value != 0 if as_truth and tensor.dtype is not torch.bool else step.value

    def _squeeze(self, tensor: torch.Tensor, dim: Any = None) -> Any:
        """torch keeps an axis whose size it does not know, where eager drops one of size 1."""
        named = range(tensor.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
        named = [axis % tensor.ndim for axis in named if tensor.ndim]
        # torch's symbols are positive, so it does not ask whether n + 1 is 1.
        unasked = [axis for axis in named if _is_taken_for_longer(tensor.shape[axis])]
        if unasked:
            # This drops nothing, and shows that these axes are taken not to be 1.
            tensor = self._record(aten.squeeze.dims, (tensor, unasked), {})
        lost = [axis for axis in named if tensor.shape[axis] == 1]
        if all(type(tensor.shape[axis]) is int for axis in lost) and lost:
            return self._record(aten.squeeze.dims, (tensor, lost), {})
        shape = [size for axis, size in enumerate(tensor.shape) if axis not in lost]
        return self._record(aten.view.default, (tensor, shape), {})

    def _write(self, target: Any, args: Any, kwargs: Any) -> Any:
        writing = operators.identify(target)
        if target is aten.detach_.default:
            return args[0]
        if "out" in kwargs:
            options = {key: value for key, value in kwargs.items() if key != "out"}
            with self._tracing.inside_operator():
                return self._assign(kwargs["out"], target.overloadpacket(*args, **options))
        functional = operators.functional_form(writing)
        if functional is writing or "resize" in target.name() or "set_" in target.name():
            function = internals.decomposition_of(target)
            if (result := self._through(function, target, args, kwargs)) is not NotImplemented:
                return result
            raise Refusal(f"{writing.name} writes to its arguments", _WITHOUT_CONTROL_FLOW)
        given, options = functional.split(writing.arrange(args, kwargs), ())
        if torch.Tag.inplace_view in target.tags:
            self._aliases.reshape_in_place(
                args[0], lambda old: self.call(functional.overload, old, *given[1:], **options)
            )
            return args[0]
        return self._assign(args[0], self.operate(functional.overload, given, options))

    def _assign(self, tensor: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        slot = self.slot_of(tensor)
        if not isinstance(slot.owner.tensor, internals.FakeTensor):
            way_out = "keep a tensor that forward changes in a buffer"
            raise Refusal("a tensor that is neither an input nor a buffer is written to", way_out)
        if value.dtype is not tensor.dtype:
            value = self.call(aten._to_copy.default, value, dtype=tensor.dtype)
        self._aliases.write(slot, value)
        if torch.is_grad_enabled() and (value.requires_grad or tensor.requires_grad):
            with interception.unheard():
                tensor.copy_(value)  # For autograd's record alone.
        return tensor


def _layout(tensor: torch.Tensor) -> tuple[Any, ...]:
    return storage_of(tensor), str((tensor.shape, tensor.stride(), tensor.storage_offset()))


def _is_taken_for_longer(size: Any) -> bool:
    if type(size) is int or internals.depends_on_data(size):
        return False
    return bool(sympy.Ne(internals.expression_of(size), 1) is sympy.true)
