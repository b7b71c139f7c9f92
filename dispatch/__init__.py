"""Type-correct dispatch of aten operators to ONNX functions, or the exact reason why not."""

import lazy_loader

from dispatch.version import VERSION as __version__  # noqa: F401

# Names load on first use, so that `aten-dispatch --help` need not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
