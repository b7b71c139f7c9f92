# The public names. `__init__.py` reads this list, and so do type checkers and the manual.
from .api.application import apply as apply
from .api.entry_points import check as check
from .api.entry_points import export as export
from .api.generators import export_generator as export_generator
from .builtin.registry import Registry as Registry
from .diagnostics.record import Diagnostic as Diagnostic
from .diagnostics.record import Location as Location
from .diagnostics.report import DispatchError as DispatchError
from .diagnostics.report import Report as Report
from .diagnostics.rules import Level as Level
from .diagnostics.rules import Rule as Rule
from .legalising.pattern import Pattern as Pattern
from .matching.candidates import Candidate as Candidate
from .matching.candidates import Cast as Cast
from .matching.candidates import Score as Score
from .matching.dispatcher import Dispatcher as Dispatcher
from .matching.match import Match as Match
from .matching.match import MatchKind as MatchKind
from .matching.overload import Decomposition as Decomposition
from .options import Options as Options
from .targets.base import BaseTarget as BaseTarget
from .targets.onnxruntime.kernels import KernelTarget as KernelTarget
from .targets.probing.runtime_target import RuntimeTarget as RuntimeTarget
from .targets.protocol import Target as Target
from .targets.protocol import TypedNode as TypedNode
from .targets.protocol import Verdict as Verdict
from .targets.runner import Runner as Runner

__version__: str
