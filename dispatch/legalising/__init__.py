"""The legaliser, which rewrites the nodes that a target will not take, and its patterns."""

from dispatch.legalising import patterns  # noqa: F401  # Importing them fills the library.
