"""Sweeps and a fuzzer, with the judges that compare each export with eager PyTorch."""
