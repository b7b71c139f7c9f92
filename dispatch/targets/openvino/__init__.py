"""OpenVINO: how to run it. What it gets wrong is found by probing."""
