"""What to tell the user about an exception of torch's: which line, and which way out."""

import inspect
import os
import re
import site
import sysconfig
import traceback
from typing import Any

from dispatch.diagnostics.record import Location
from dispatch.matching import locations

_INSTALLED = (
    *site.getsitepackages(),
    site.getusersitepackages(),
    sysconfig.get_path("stdlib"),
    sysconfig.get_path("scripts"),
)

# The first pattern that occurs in the exception's type or message decides.
_WAYS_OUT = {
    r"a cache with a": "pass a DynamicCache of attention layers, or export with use_cache=False",
    r"sparse tensor|Sparse(Csr)?(CPU|Meta)": (
        "pass a sparse matrix's indices and values as inputs, and build it inside the model, where "
        "it can multiply dense tensors; for anything else, use its to_dense()"
    ),
    r"Could not extract specialized integer": (
        "a tensor's value is needed as a Python int here: keep it in a tensor, or loop over it "
        "with torch.while_loop"
    ),
    r"Could not guard on data-dependent|Data-dependent branching|DataDependentOutput": (
        "Python branches on a tensor's value here: use torch.cond or torch.where, or, if the "
        "condition always holds, state it with torch._check"
    ),
    r"Constraints violated|specialized it to be|ConstraintViolation": (
        "the model does not allow every size that dynamic_shapes asks for: narrow that Dim as the "
        "note suggests, or use torch.export.Dim.AUTO"
    ),
    r"dynamic_shapes": (
        "give dynamic_shapes one entry for each argument, nested as that argument is, with None "
        "for a static one"
    ),
    r"\.numpy\(\)|data pointer|data_ptr": (
        "the tensor's contents leave PyTorch here: use torch's operators instead, or wrap this "
        "code in torch.library.custom_op and register an overload for it"
    ),
    r"fake impl|UnsupportedOperatorException|Meta kernel": (
        "give the operator a fake kernel with torch.library.register_fake"
    ),
    r"not a known type|[Uu]nsupported input type|register_dataclass|pytree": (
        "pass and return tensors in tuples, lists and dicts, or register the class with "
        "torch.export.register_dataclass"
    ),
    r"missing \d* ?a? ?required|unexpected keyword|positional argument": (
        "pass the arguments that the model's forward takes, as args and kwargs"
    ),
}
_OTHERWISE = (
    "check that the model runs eagerly on these arguments, and then change it until "
    "torch.export.export(model, args) succeeds"
)


def way_out(error: BaseException) -> str:
    """Return the help for a failure of capture."""
    text = f"{type(error).__name__}: {error}"
    return next((way for sign, way in _WAYS_OUT.items() if re.search(sign, text)), _OTHERWISE)


def location_of(error: BaseException, function: Any) -> Location:
    """Return the user's own line: where it failed, else where the model starts or is exported."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_stack()]
    if code := getattr(inspect.unwrap(function), "__code__", None):
        places.append((code.co_filename, code.co_firstlineno))
    places += [(frame.filename, frame.lineno) for frame in _frames(error)]
    own = [(file, line or 0) for file, line in places if _is_own(file)]
    return locations.locate(*own[-1]) if own else Location()


def installed_line(error: BaseException) -> list[str]:
    """Return a note on where an installed model failed, if one did."""
    frames = [frame for frame in _frames(error) if not _is_own(frame.filename)]
    # The model's package says more than those of torch's helpers, such as sympy.
    packages = {_package(frame.filename) for frame in frames if frame.name == "forward"}
    inside = [frame for frame in frames if _package(frame.filename) in packages]
    return [f"raised at {item.filename}:{item.lineno}: {item.line}" for item in inside[-1:]]


def _frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if locations.is_users_file(frame.filename)]


def _is_own(file: str) -> bool:
    is_generated = file.startswith(("<string>", "<@beartype", "<lambda>"))
    return locations.is_users_file(file) and not is_generated and not file.startswith(_INSTALLED)


def _package(file: str) -> str:
    root = next((folder for folder in _INSTALLED if file.startswith(folder)), "")
    return file.removeprefix(root).lstrip(os.sep).partition(os.sep)[0]
