"""The catalogue of rules. Codes and names are stable between releases."""

import dataclasses
import enum
import re
from collections.abc import Callable
from typing import Any

from beartype import BeartypeConf, beartype

# Public entry points name a wrongly typed argument with an ordinary TypeError.
checked = beartype(conf=BeartypeConf(violation_type=TypeError, is_color=False))


class Level(enum.StrEnum):
    """How much a diagnostic matters. Only an error stops an export."""

    NOTE = "note"
    WARNING = "warning"
    ERROR = "error"


@checked
@dataclasses.dataclass(frozen=True)
class Rule:
    """One kind of finding.

    Attributes:
        code: A short stable identifier such as `AD101`.
        name: The fault, in lower-case words joined by hyphens.
        level: The level that its diagnostics start with.
        description: What it means. The first sentence stands alone.
        help: What to do about it.
        finder: For a rule of your own: called with each FX node, it returns a headline or None.
    """

    code: str
    name: str
    level: Level | str
    description: str
    help: str
    finder: Callable[[Any], str | None] | None = dataclasses.field(default=None, compare=False)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z][\w.-]{0,31}", self.code):
            raise ValueError(f"a rule's code is a letter and up to 31 more, not {self.code!r}")
        if not (self.name.strip() and self.description.strip() and self.help.strip()):
            raise ValueError(f"rule {self.code} needs a name, a description and a help text")
        object.__setattr__(self, "level", Level(self.level))

    @property
    def summary(self) -> str:
        """The description's first sentence."""
        return self.description.partition(". ")[0].removesuffix(".") + "."


CATALOGUE: dict[str, Rule] = {}


def _rule(code: str, name: str, level: str, description: str, help: str) -> Rule:
    CATALOGUE[code] = Rule(code, name, level, description, help)
    return CATALOGUE[code]


UNSUPPORTED_OPERATOR = _rule(
    "AD101",
    "unsupported-operator",
    "error",
    "No function is registered for the operator. During an export this also means that torch "
    "has no usable decomposition of it into operators that have one.",
    "register an overload for the operator, or write the model without it",
)
NO_MATCHING_OVERLOAD = _rule(
    "AD102",
    "no-matching-overload",
    "error",
    "Functions are registered for the operator, but none takes these arguments. No cast would "
    "make one fit. The notes give the reasons of the nearest candidates.",
    "register an overload for these types, or convert the arguments in the model",
)
INVALID_OPERATOR = _rule(
    "AD103",
    "invalid-operator",
    "error",
    "The name or object does not stand for exactly one operator overload. A packet such as "
    "torch.ops.aten.add has several overloads, each with its own schema.",
    "name one overload, as in aten::add.Tensor or torch.ops.aten.add.Tensor",
)
INVALID_CALL = _rule(
    "AD104",
    "invalid-call",
    "error",
    "The arguments do not fit the operator's own schema. Eager PyTorch would refuse them too.",
    "pass the arguments that the schema lists",
)
INVALID_REGISTRATION = _rule(
    "AD105",
    "invalid-registration",
    "error",
    "The function could never be called for the operator. It lacks a parameter for a required "
    "argument, requires one that the operator does not have, or takes one as the wrong kind.",
    "give the function the parameters of the operator's schema",
)
UNKNOWN_TYPE = _rule(
    "AD106",
    "unknown-type",
    "note",
    "A type could not be checked, so the match is neither confirmed nor ruled out. Either an FX "
    "node has no meta['val'], or a parameter has no annotation that names ONNX types.",
    "annotate the function with onnxscript types, and capture the graph with torch.export",
)
DEFAULT_OVERLOAD_USED = _rule(
    "AD107",
    "default-overload-used",
    "note",
    "The operator's default overload stands in for one that has no function. This happens only "
    "where the two schemas take and return the same types.",
    "register a function for the overload itself if it means something else",
)
TIED_OVERLOADS = _rule(
    "AD108",
    "tied-overloads",
    "note",
    "Two overloads fit equally well, and the newer registration was taken.",
    "narrow one of them by annotation or when=, or unregister it",
)
UNUSED_OVERLOAD = _rule(
    "AD109",
    "unused-overload",
    "note",
    "No node of the model used a custom overload. Its operator may not occur, may have been "
    "captured under another overload name, or may be called with other types.",
    "compare the overload's operator and annotations with the captured graph",
)
PREDICATE_CRASHED = _rule(
    "AD110",
    "predicate-crashed",
    "warning",
    "An overload's when= predicate raised, so the overload was not used. The note gives the "
    "exception and the last frame of its traceback.",
    "mend the predicate; to decline a call, return False or raise NotImplementedError",
)
OPERANDS_PROMOTED = _rule(
    "AD201",
    "operands-promoted",
    "note",
    "Operands are cast as eager PyTorch casts them. PyTorch promotes mixed operands silently, "
    "while ONNX needs each Cast spelled out.",
    "nothing needs doing; give the operands one dtype to avoid the casts",
)
SAFE_REPAIR = _rule(
    "AD202",
    "safe-repair",
    "note",
    "The call is computed in a wider type, and its result cast back. The function or the target "
    "does not take the original type. No answer changes beyond rounding.",
    "nothing needs doing; use a dtype that the target supports to avoid the casts",
)
LOSSY_REPAIR = _rule(
    "AD203",
    "lossy-repair",
    "warning",
    "The call is computed in a way that can lose information. Examples are float64 through "
    "float32, int64 through a float, and an approximation coarser than the dtype.",
    "verify on real data with verify_inputs=, or register an exact overload",
)
REPAIR_NOT_ALLOWED = _rule(
    "AD204",
    "repair-not-allowed",
    "error",
    "The call can be exported only with a repair that the repair option rules out.",
    'allow it with repair="lossy" (--repair lossy), or use a dtype that the target supports',
)
NODE_REWRITTEN = _rule(
    "AD205",
    "node-rewritten",
    "note",
    "The target does not run an ONNX node, so a pattern wrote it through other operators. No "
    "answer changes beyond rounding.",
    "nothing needs doing",
)
KNOWN_DIFFERENCE = _rule(
    "AD206",
    "known-difference",
    "note",
    "The model differs from eager PyTorch in a way that the note states. Where eager raises "
    "for a singular matrix, for example, the model gives non-finite values.",
    "nothing needs doing, unless your program relies on that behaviour",
)
ILLEGAL_FOR_TARGET = _rule(
    "AD301",
    "illegal-for-target",
    "error",
    "Every translation emits an ONNX node that the target cannot run. The ONNX specification "
    "forbids the node at this opset or the runtime has no kernel for it, and no cast helps.",
    "use another dtype, opset or target, or register an overload that avoids the node",
)
TRANSLATION_FAILED = _rule(
    "AD302",
    "translation-failed",
    "error",
    "No candidate gave a right translation. Each raised, emitted an invalid node, or returned "
    "another dtype or shape than eager PyTorch does. The notes list all that was tried.",
    "register an overload for this call",
)
CUSTOM_OVERLOAD_SKIPPED = _rule(
    "AD303",
    "custom-overload-skipped",
    "warning",
    "A custom overload fits the arguments but crashed or failed its proof, so another "
    "translation was used. One that declines, by raising NotImplementedError, is not reported.",
    "mend the overload, or narrow it by annotation or when=",
)
UNPROVEN_NODE = _rule(
    "AD304",
    "unproven-node",
    "note",
    "The target cannot tell whether it runs an emitted node. The node is in a custom domain, or "
    "the runtime does not publish its kernels.",
    "load the model in the runtime to find out",
)
PATTERN_CRASHED = _rule(
    "AD305",
    "pattern-crashed",
    "warning",
    "A custom pattern raised or returned the wrong type, so it was not used. The note gives the "
    "exception and the last frame of its traceback.",
    "mend the pattern; to decline a node, raise NotImplementedError",
)
CPU_FALLBACK = _rule(
    "AD306",
    "cpu-fallback",
    "note",
    "A part of the model runs on the CPU and not on the target's GPU. Tensors are copied at its "
    "border, and each copy back to the CPU waits for the GPU to finish.",
    "use int32 or a float for int64 there, or an operator that the provider has, or move that "
    "step out of the model",
)
NOT_FOR_BROWSERS = _rule(
    "AD307",
    "not-for-browsers",
    "warning",
    "onnxruntime-web cannot load or call the model, although native ONNX Runtime can. It is an "
    'error for the target "wasm".',
    "use float32, float16, int32 or int64",
)
CAPTURE_FAILED = _rule(
    "AD401",
    "capture-failed",
    "error",
    "The model does something that no graph can hold, so nothing was dispatched. The note gives "
    "the cause. If torch raised, the DispatchError has that exception as its cause.",
    "change the model until torch.export.export(model, args) succeeds",
)
DECOMPOSITION_FAILED = _rule(
    "AD402",
    "decomposition-failed",
    "error",
    "torch could not turn the captured program into functional operators. The note holds torch's "
    "message, and the DispatchError has torch's exception as its cause.",
    "register an overload for the failing operator, which keeps it from being decomposed",
)
ASSEMBLY_FAILED = _rule(
    "AD403",
    "assembly-failed",
    "error",
    "The translated nodes could not be made into a model of the requested opset.",
    "pass tensors to and from the model",
)
OPTIMISER_FAILED = _rule(
    "AD404",
    "optimiser-failed",
    "note",
    "The optimiser raised, so the model is only partly optimised. It is still checked.",
    "nothing needs doing; optimize=False skips the optimiser",
)
UNSUPPORTED_TORCH = _rule(
    "AD405",
    "unsupported-torch",
    "error",
    "The installed torch lacks a private name that export relies on. The dispatcher itself "
    "still works.",
    "install a tested release of torch",
)
SIZE_NOT_DYNAMIC = _rule(
    "AD406",
    "size-not-dynamic",
    "warning",
    "A size that was meant to be dynamic is fixed in the model. torch specialised it, because some "
    "operator or branch needs it as a plain number. The model takes only the example's size there.",
    "compute with that size and do not loop or branch on it, or declare it static",
)
SIZE_ASSUMED = _rule(
    "AD407",
    "size-assumed",
    "warning",
    "The model holds only under a condition that you did not declare. A guard stops a run outside "
    "it, with the condition as its message, unless you export with guard_sizes=False.",
    "declare the range with Dim(min=, max=), or write that line with tensor operators",
)
STATE_LOST = _rule(
    "AD408",
    "state-lost",
    "error",
    "forward changes something that bears on later answers, and the file does not. With "
    "expose_state=False it is a warning, and each run starts from the state at export.",
    "leave expose_state on, and feed each new value to the next run",
)
TRAINING_MODE = _rule(
    "AD409",
    "training-mode",
    "warning",
    "Dropout or a normalisation is in training mode, and the file does what that mode does.",
    "call model.eval() before the export, unless that is meant",
)
STATE_EXPOSED = _rule(
    "AD410",
    "state-exposed",
    "note",
    "forward changes a buffer or an input, and an ONNX file keeps nothing between runs. So the "
    "buffer is a further input, and its new value a further output called NAME_updated.",
    "feed the buffer's value to the first run, and each new value to the next",
)
MODEL_MISMATCH = _rule(
    "AD501",
    "model-mismatch",
    "error",
    "The saved model fails in the runtime, or its results differ from eager PyTorch's by more than "
    "rounding. A note names the stage at fault: capture, translation, a pass or the runtime.",
    "start from the line shown; if the error is acceptable, set tolerance=",
)
NODE_MISMATCH = _rule(
    "AD502",
    "node-mismatch",
    "error",
    "This is the first node whose translation differs from eager PyTorch. Both were given the "
    "real intermediate values, so the fault is this node's own.",
    "mend the overload, or register a right one for this call",
)
NOT_COMPARED = _rule(
    "AD503",
    "not-compared",
    "note",
    "Verification took a node's result from the file, because it is random, uninitialised or not "
    "unique, or left out a node that cannot run here. What follows from that result is compared.",
    "call model.eval() if randomness is not meant",
)
NOT_RUN = _rule(
    "AD504",
    "not-run",
    "note",
    "Some of verification could not run here, and the rest did. It is a warning where the runtime "
    "crashed or did not end at a made-up size.",
    "run the file beside eager PyTorch where it is going to be used",
)
OTHER_CHOICE = _rule(
    "AD505",
    "other-choice",
    "note",
    "At a tie or a near tie, as in argmax, the file chose otherwise than eager. The values that it "
    "chose from are eager's within rounding, and all that follows is right for its choice.",
    "nothing needs doing",
)
NOT_REACHED = _rule(
    "AD506",
    "not-reached",
    "note",
    "The file holds this arm of a branch, or this loop, but none of verification's inputs led "
    "there. Its results were not compared with eager's.",
    "give verify_inputs an input that takes this path",
)
NARROWED = _rule(
    "AD601",
    "narrowed",
    "note",
    "Layers were narrowed, as precision= asks. The error is that of the saved file against eager: "
    "the root mean square of the differences over that of the output.",
    "give inputs like those in use as verify_inputs=; a lower tolerance= keeps more layers wide",
)
STAYED_WIDE = _rule(
    "AD602",
    "stayed-wide",
    "note",
    "A layer is wider than precision= asks. Narrowing it would exceed the tolerance, or its values "
    "are too large for float16.",
    "nothing needs doing; a higher tolerance= narrows more layers, except those that overflow",
)
TOLERANCE_NOT_MET = _rule(
    "AD603",
    "tolerance-not-met",
    "error",
    "No narrow model was found whose measured error is within the tolerance. Nothing is written.",
    "choose a wider precision=, or a higher tolerance=",
)
ERROR_BY_LAYER = _rule(
    "AD604",
    "error-by-layer",
    "note",
    "This is the error that each layer causes in the outputs when it alone is narrow. Where there "
    "are many, neighbours with little error are measured together and share it equally.",
    "nothing needs doing; the report's JSON form lists every layer",
)
PLAIN_CACHE = _rule(
    "AD605",
    "plain-cache",
    "note",
    "The model's attention does not fit the runtime's grouped-query attention. The generator is "
    "right, but each token copies the cache.",
    "nothing needs doing",
)
GENERATOR_LIMIT = _rule(
    "AD606",
    "generator-limit",
    "note",
    "The generator differs from the model in what it takes or holds, as the headline says.",
    "nothing needs doing",
)
