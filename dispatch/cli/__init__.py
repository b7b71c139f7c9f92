"""The `aten-dispatch` command."""
