"""Finds what capture assumed about dynamic sizes, reports it, and writes guards for it."""
