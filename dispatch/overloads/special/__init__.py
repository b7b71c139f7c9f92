"""Special functions. docs/operators.md gives their methods and errors."""
