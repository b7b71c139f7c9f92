"""Checks a model that ONNX Runtime cannot run as it is, then exports one that needs repair."""

import torch
from model import build

import dispatch

model, args = build()
print("float64:\n")
print(dispatch.check(model, args, target="onnxruntime"))

args = tuple(tensor.to(torch.bfloat16) for tensor in args)
program = dispatch.export(model.to(torch.bfloat16), args, target="onnxruntime", verify=True)
print("\nbfloat16, exported and verified against eager PyTorch:\n")
print(program.report)
