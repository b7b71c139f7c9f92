"""torch's private and experimental names.

Each is an attribute of this module, looked up when it is used. So a torch release that moves one
breaks only what needs it, and with one clear error.
"""

import contextlib
import copy
import functools
import operator
import pkgutil
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import sympy
import torch

from dispatch.diagnostics import rules
from dispatch.diagnostics.record import Diagnostic, describe_crash
from dispatch.diagnostics.report import DispatchError
from dispatch.version import TESTED_TORCH

_EXPORTER = "torch.onnx._internal.exporter"
_SYMBOLIC = "torch.fx.experimental.symbolic_shapes"
_PATHS = {
    # Operators.
    "CustomOpDef": "torch._library.custom_ops:CustomOpDef",
    "HigherOrderOperator": "torch._ops:HigherOrderOperator",
    "OpOverload": "torch._ops:OpOverload",
    "OpOverloadPacket": "torch._ops:OpOverloadPacket",
    "decompositions": "torch._decomp:decomposition_table",
    "grouped_mm": "torch:_grouped_mm",
    "pack_sequence": "torch:_pack_padded_sequence",
    "pad_sequence": "torch:_pad_packed_sequence",
    "pytree": "torch.utils:_pytree",
    "has_kernel": "torch._C:_dispatch_has_kernel_for_dispatch_key",
    "scoped_library": "torch.library:_scoped_library",
    # Tracing with fake tensors.
    "FakeTensor": "torch._subclasses.fake_tensor:FakeTensor",
    "FakeTensorMode": "torch._subclasses.fake_tensor:FakeTensorMode",
    "detect_fake_mode": "torch._guards:detect_fake_mode",
    "enable_python_dispatcher": "torch._dispatch.python:enable_python_dispatcher",
    "get_proxy_mode": "torch.fx.experimental.proxy_tensor:get_proxy_mode",
    "get_proxy_slot": "torch.fx.experimental.proxy_tensor:get_proxy_slot",
    "lazy_graph_modules": "torch.fx._lazy_graph_module:_use_lazy_graph_module",
    "make_fx": "torch.fx.experimental.proxy_tensor:make_fx",
    "real_tensors": "torch.utils._python_dispatch:_disable_current_modes",
    "CallRewriter": "torch._export.non_strict_utils:_NonStrictTorchFunctionHandler",
    "without_torch_function": "torch._C:DisableTorchFunction",
    # Symbolic sizes.
    "DataDependentError": f"{_SYMBOLIC}:GuardOnDataDependentSymNode",
    "SymNode": "torch.fx.experimental.sym_node:SymNode",
    "FloorDiv": "torch.utils._sympy.functions:FloorDiv",
    "PythonPrinter": "torch.utils._sympy.printers:PythonPrinter",
    "map_with_shapes": "torch.export.dynamic_shapes:_tree_map_with_path",
    "named_arguments": "torch.export.dynamic_shapes:_combine_args",
    "Mod": "torch.utils._sympy.functions:Mod",
    "PythonMod": "torch.utils._sympy.functions:PythonMod",
    "ShapeEnv": f"{_SYMBOLIC}:ShapeEnv",
    "ConstantSource": "torch._dynamo.source:ConstantSource",
    "assume": "torch:_check",
    "parse_schema": "torch._C:parse_schema",
    "tracing_state": "torch._C:_get_tracing_state",
    "sym_sqrt": "torch:_sym_sqrt",
    "sym_log2": "torch:_sym_log2",
    "torch_assert": "torch:_assert",
    "learn_condition": f"{_SYMBOLIC}:ShapeEnv._maybe_guard_rel",
    "shape_settings": "torch.fx.experimental._config:patch",
    "statically_known_true": f"{_SYMBOLIC}:statically_known_true",
    "sym_eq": f"{_SYMBOLIC}:sym_eq",
    # The ONNX exporter.
    "capture_strategies": f"{_EXPORTER}._capture_strategies:CAPTURE_STRATEGIES",
    "decomposition_table": f"{_EXPORTER}._decomp:create_onnx_friendly_decomposition_table",
    "export_patches": "torch.export._patches:",
    "functions": f"{_EXPORTER}._torchlib._torchlib_registry:get_torchlib_ops",
    "rename_axes": f"{_EXPORTER}._ir_passes:rename_axis",
    "rename_inputs": f"{_EXPORTER}._ir_passes:rename_inputs",
    "rename_outputs": f"{_EXPORTER}._ir_passes:rename_outputs",
    "TorchTensor": f"{_EXPORTER}._core:TorchTensor",
    "tracer": f"{_EXPORTER}._core:current_tracer",
    "translate": f"{_EXPORTER}._core:_exported_program_to_onnx_program",
    "while_exporting": f"{_EXPORTER}._flags:set_onnx_exporting_flag",
}
if TYPE_CHECKING:
    # mypy does not follow these names into `__getattr__`.
    CustomOpDef: Any
    FakeTensor: Any
    FakeTensorMode: Any
    FloorDiv: Any
    HigherOrderOperator: Any
    Mod: Any
    OpOverload: Any
    OpOverloadPacket: Any
    PythonMod: Any
    PythonPrinter: Any
    ShapeEnv: Any
    enable_python_dispatcher: Any
    get_proxy_mode: Any
    make_fx: Any
    pytree: Any
    real_tensors: Any
    statically_known_true: Any
    sym_eq: Any

_module = functools.cache(pkgutil.resolve_name)

# An FX node's (args, kwargs), without the cost of its two properties.
arguments_of: Callable[[torch.fx.Node], Any] = operator.attrgetter("_args", "_kwargs")
schema_of_operator: Callable[[Any], Any] = operator.attrgetter("_schema")
overload_of_custom_op: Callable[[Any], Any] = operator.attrgetter("_opoverload")


def __getattr__(name: str) -> Any:
    if name not in _PATHS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, _, attribute = _PATHS[name].partition(":")
    try:
        return operator.attrgetter(attribute)(_module(module)) if attribute else _module(module)
    except (ImportError, AttributeError) as error:
        raise unsupported(f"has no {module}.{attribute}".rstrip(".")) from error


def unsupported(fault: str, cause: BaseException | None = None) -> DispatchError:
    """Return the error for a torch that our use of its private parts does not fit."""
    headline, notes = (
        f"torch {torch.__version__} {fault}",
        (describe_crash(cause),) if cause else (),
    )
    help = f"install a tested release of torch: {' or '.join(TESTED_TORCH)}"
    return DispatchError([Diagnostic(rules.UNSUPPORTED_TORCH, headline, notes=notes, help=help)])


def require_all() -> None:
    """Fail before an export starts rather than in the middle of it."""
    for name in _PATHS:
        __getattr__(name)


@contextlib.contextmanager
def blaming_a_newer_release() -> Iterator[None]:
    """A private name may stay and yet take other arguments, which shows only when it is used."""
    try:
        yield
    except (AttributeError, ImportError, TypeError) as error:
        release = torch.torch_version.TorchVersion(torch.__version__.partition("+")[0])
        if release <= TESTED_TORCH[-1]:
            raise
        raise unsupported("is newer than any tested, and export failed on it", error) from error


def is_composite(overload: Any) -> bool:
    """Say whether eager itself computes an operator through others."""
    return bool(overload._can_decompose())


def decomposition_of(overload: Any) -> Callable[..., Any] | None:
    """Return torch's own decomposition of an operator, if it has one."""
    found: Callable[..., Any] | None = __getattr__("decompositions").get(overload)
    if found is None and is_composite(overload):
        found = overload.decompose
    return found


def set_call(node: torch.fx.Node, target: Any, args: Any, kwargs: Any) -> None:
    """Change what a node calls, and leave the graph's record of its inputs and users as it is."""
    node.target, node._args, node._kwargs = target, args, kwargs


def set_graph(program: Any, module: torch.fx.GraphModule, signature: Any) -> None:
    """Give a program another graph, and the signature that names its inputs and outputs."""
    program._graph_module, program._graph_signature = module, signature


def set_constants(program: Any, constants: dict[str, Any]) -> None:
    """Give a program other constant tensors."""
    program._constants = constants


def expression_of(number: Any) -> Any:
    """Return a size, or any other number, as sympy has it."""
    return number.node.expr if hasattr(number, "node") else sympy.sympify(number)


def depends_on_data(number: Any) -> bool:
    """Say whether a size, or any other number, is known only from a tensor's values."""
    return hasattr(number, "node") and not number.node.has_hint()


def symbols_of(size: Any) -> tuple[Any, Any]:
    """Return a size as sympy has it: as it was made, and with all that torch has learnt since."""
    if isinstance(size, int):
        return sympy.Integer(size), sympy.Integer(size)
    settled = size.node.expr
    if isinstance(size, torch.SymInt):
        bounds = size.node.shape_env.bound_sympy(settled)
        settled = bounds.lower if bounds.is_singleton() else settled
    return size.node._expr, settled


def example_value(number: Any) -> Any:
    """Return a symbolic number's value in the example, or None if that is not known."""
    return number.node.hint


def hint_of(size: Any) -> int:
    """Return the example's value of a size. A program from a file may have forgotten it."""
    return size if isinstance(size, int) else int(example_value(size) or 2)


def example_size(environment: Any, symbol: Any) -> Any:
    """Return a symbol's value in the example, or the symbol itself if that is not known."""
    return environment.backed_var_to_val.get(symbol, symbol)


def has_named_sizes(program: Any) -> bool:
    """Say whether a program was captured with a named `Dim`. One from a file has forgotten."""
    fakes = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
    environment = getattr(__getattr__("detect_fake_mode")(fakes), "shape_env", None)
    return bool(environment and environment.source_name_to_debug_name)


def with_tensors(program: Any, tensors: dict[str, Any]) -> Any:
    """Return a copy of a program in which its weights and constants have these values."""
    changed = copy.copy(program)
    changed._state_dict = {name: tensors.get(name, old) for name, old in program.state_dict.items()}
    changed._constants = {name: tensors.get(name, old) for name, old in program.constants.items()}
    return changed


def node_of(tensor: Any) -> torch.fx.Node | None:
    """Return the node that stands for a tensor in the graph that is being traced."""
    mode = __getattr__("get_proxy_mode")()
    slot = mode and __getattr__("get_proxy_slot")(tensor, mode.tracer, None)
    return slot.proxy.node if slot else None


def guard_texts(program: Any) -> list[str]:
    """Return a program's guards as Python text."""
    return list(getattr(program, "_guards_code", ()))


def is_decided(environment: Any, condition: Any) -> bool:
    """Say whether what is known about the sizes settles a condition on them."""
    axioms = environment.get_axioms()
    return environment._maybe_evaluate_static(condition, axioms=axioms) is not None


def call_kernel(overload: Any, *args: Any, **kwargs: Any) -> Any:
    """Run an operator's kernel for every device, so that a tracer sees the operators inside."""
    with __getattr__("without_torch_function")():
        return overload._op_dk(torch.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)


def forget_kernels(overload: Any) -> None:
    """Make torch choose an operator's kernel again."""
    overload._dispatch_cache.clear()


def tensor_tables(module: torch.nn.Module) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the dicts that hold a module's own parameters and its own buffers."""
    return module._parameters, module._buffers
