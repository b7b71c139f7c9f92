"""The random operators. Each is a function of the uniform draws that `source` makes."""
