"""What all of ONNX Runtime's GPU providers share: each node that they lack runs on the CPU.

`placement` predicts where the nodes run, `moving` rewrites those that would cost copies, and
`fallback` reports what is left. `half_precision` keeps float16 layers in float16.
"""
