"""What a target supports, judged from example calls rather than from a model."""
