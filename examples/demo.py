"""Exports a pretrained sentence encoder, and runs the saved file at another size in ONNX Runtime.

The model, of 90 MB, is downloaded from Hugging Face.
"""

import os
import tempfile

import torch
import transformers

import dispatch

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

NAME = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "A man is playing the guitar.",
    "Somebody is making music on a string instrument.",
    "The central bank raised its interest rates again this morning.",
]


def main():
    import onnxruntime

    model = transformers.AutoModel.from_pretrained(NAME).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    example = dict(tokenizer(["An example.", "Another"], padding=True, return_tensors="pt"))
    shapes = {name: {0: "batch", 1: "length"} for name in example}

    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model.onnx")
        program = dispatch.export(model, (), path, kwargs=example, dynamic_shapes=shapes)
        print(f"Exported and verified, {os.path.getsize(path) / 1e6:.0f} MB: {program.report}")
        session = onnxruntime.InferenceSession(path)

    inputs = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    states = session.run(None, {name: item.numpy() for name, item in inputs.items()})[0]
    states = torch.from_numpy(states)
    with torch.no_grad():
        error = (states - model(**inputs).last_hidden_state).abs().max()
    shapes = [list(item["input_ids"].shape) for item in (example, inputs)]
    print(f"Exported at {shapes[0]} and run at {shapes[1]}, at most {error:.1e} from PyTorch")

    vectors = (states * inputs["attention_mask"][..., None]).sum(1)
    for sentence, vector in zip(SENTENCES, vectors, strict=True):
        print(f"{torch.cosine_similarity(vectors[0], vector, 0):5.2f}  {sentence}")


if __name__ == "__main__":
    main()
