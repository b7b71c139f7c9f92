"""What users call: `export`, `check` and `apply`, and the program that `export` returns."""
