"""Whole models of other libraries, with their own code and small random weights."""
