"""The target `"openvino"`: the installed OpenVINO's CPU plugin, as probes find it."""

from dispatch.targets.openvino import inference
from dispatch.targets.probing.runtime_target import RuntimeTarget
from dispatch.targets.runner import Runner
from dispatch.targets.selection import plain


class OpenVino(RuntimeTarget):
    """Raises an ImportError if OpenVINO is not installed."""

    def __init__(self) -> None:
        inference.check_installed()
        super().__init__("OpenVINO", inference.run)

    def runner(self) -> Runner:
        """Let OpenVINO read the file itself."""
        return Runner(self.name, inference.load)


NAMES = {"openvino": plain(OpenVino)}
