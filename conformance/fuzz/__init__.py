"""A differential fuzzer: random programs are exported, run and compared with eager PyTorch."""
