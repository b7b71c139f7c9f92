"""What went wrong and what to do about it, as data. Nothing here imports torch."""
