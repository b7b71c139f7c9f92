"""Stand-ins for the calls that torch.export cannot capture, or captures wrongly."""
