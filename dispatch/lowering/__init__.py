"""Traces a candidate, checks what it emits against a target, and repairs it."""
