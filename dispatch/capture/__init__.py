"""Gets a program from torch.export, with stand-ins for what it cannot capture by itself."""
