"""Probes: one-node models that show whether a runtime runs a node, and runs it rightly."""
