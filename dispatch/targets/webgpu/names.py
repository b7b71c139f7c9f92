"""The target that stands for the WebGPU provider."""

from dispatch.targets.selection import plain
from dispatch.targets.webgpu.target import WebGpuTarget

NAMES = {"webgpu": plain(WebGpuTarget.shipped)}
