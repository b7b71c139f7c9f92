"""Finds what capture assumed about dynamic sizes, and announces or enforces it."""
