"""Whole models: capture, translation, optimisation, audit and verification."""
