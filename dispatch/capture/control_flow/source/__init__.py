"""Makes each statement of a function a call that can be repeated."""
