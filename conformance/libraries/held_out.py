"""Models that were chosen after the work, and not worked from."""

MODELS = {}
