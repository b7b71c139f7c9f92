"""Transcribe English speech with Whisper in ONNX Runtime.

    python examples/whisper.py speech.wav [--folder whisper-onnx]

The first run exports two files. The encoder runs once, and gives the keys and values that the
decoder attends to. The decoder then runs once for each token, and returns only its own cache.
"""

import argparse
import pathlib
import sys
import wave

import numpy as np
import onnxruntime
import torch
import transformers

import dispatch

NAME = "openai/whisper-tiny"
RATE, LONGEST_SECONDS = 16_000, 30


def new_cache():
    return transformers.EncoderDecoderCache(
        transformers.DynamicCache(), transformers.DynamicCache()
    )


class Encoder(torch.nn.Module):
    def __init__(self, whisper):
        super().__init__()
        self.whisper = whisper

    def forward(self, features):
        # Any one token makes the decoder fill its cache. Export drops the rest of that step.
        cache, token = new_cache(), features.new_zeros(features.shape[0], 1, dtype=torch.long)
        self.whisper(features, decoder_input_ids=token, cache=cache)
        return [
            x for layer in cache.cross_attention_cache.layers for x in (layer.keys, layer.values)
        ]


class Decoder(torch.nn.Module):
    def __init__(self, whisper):
        super().__init__()
        self.whisper = whisper

    def forward(self, tokens, cache):
        # The cache has the encoder's keys, so its states are not read.
        unread = (torch.zeros(tokens.shape[0], 1, self.whisper.config.d_model),)
        result = self.whisper(decoder_input_ids=tokens, encoder_outputs=unread, cache=cache)
        return {"logits": result.logits, "cache": cache}


def export(whisper, folder):
    config, batch = whisper.config, {0: "batch"}
    features = torch.randn(2, config.num_mel_bins, 2 * config.max_source_positions)
    layers, parts = range(config.decoder_layers), ("key", "value")
    names = [f"past_key_values.{layer}.encoder.{part}" for layer in layers for part in parts]
    encoder = Encoder(whisper).eval()
    dispatch.export(
        encoder, (features,), folder / "encoder.onnx", dynamic_shapes=(batch,), output_names=names
    )

    tokens, cache = torch.randint(config.vocab_size, (2, 3)), new_cache()
    with torch.no_grad():
        whisper(features, decoder_input_ids=tokens, cache=cache)
    shapes = {"tokens": batch | {1: "length"}, "cache": batch | {2: "past_length"}}
    decoder = Decoder(whisper).eval()
    dispatch.export(decoder, (tokens, cache), folder / "decoder.onnx", dynamic_shapes=shapes)


def transcribe(folder, features, prompt, settings):
    """Return the likeliest tokens after the prompt. `settings` is the model's GenerationConfig."""
    encoder, decoder = (
        onnxruntime.InferenceSession(folder / f"{part}.onnx") for part in ("encoder", "decoder")
    )
    names = [output.name for output in encoder.get_outputs()]
    feeds = dict(zip(names, encoder.run(None, {"features": features}), strict=True))
    own = [name.replace(".encoder.", ".decoder.") for name in names]
    past = [feeds[name][:, :, :0] for name in names]
    new, tokens = prompt, []
    while len(prompt) + len(tokens) < settings.max_length:
        feeds |= {"tokens": np.array([new]), **dict(zip(own, past, strict=True))}
        logits, *past = decoder.run(None, feeds)
        scores = logits[0, -1]
        scores[
            settings.suppress_tokens + ([] if tokens else settings.begin_suppress_tokens)
        ] = -np.inf
        if (new := [int(scores.argmax())]) == [settings.eos_token_id]:
            break
        tokens += new
    return tokens


def read(path):
    """Return a WAV file's sound as one channel at Whisper's rate."""
    with wave.open(str(path)) as file:
        channels, width, rate, count = file.getparams()[:4]
        if width != 2:
            raise ValueError(f"its samples have {8 * width} bits, not 16")
        samples = np.frombuffer(file.readframes(min(count, LONGEST_SECONDS * rate + 1)), "<i2")
    sound = samples.reshape(-1, channels).mean(1) / 2**15
    if not 0 < len(sound) <= LONGEST_SECONDS * rate:
        raise ValueError(f"it is empty, or longer than {LONGEST_SECONDS} seconds")
    return np.fft.irfft(np.fft.rfft(sound), len(sound) * RATE // rate) * RATE / rate


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("sound", type=pathlib.Path, help="a 16-bit WAV file of at most 30 seconds")
    parser.add_argument("--folder", type=pathlib.Path, default=pathlib.Path("whisper-onnx"))
    arguments = parser.parse_args(words)
    try:
        sound = read(arguments.sound)
    except (OSError, EOFError, ValueError, wave.Error) as error:
        sys.exit(f"cannot read {arguments.sound}: {error or 'it is cut short'}")
    if not (arguments.folder / "decoder.onnx").exists():
        arguments.folder.mkdir(exist_ok=True)
        export(transformers.WhisperForConditionalGeneration.from_pretrained(NAME), arguments.folder)
    processor = transformers.AutoProcessor.from_pretrained(NAME)
    settings = transformers.GenerationConfig.from_pretrained(NAME)
    features = processor(sound, sampling_rate=RATE, return_tensors="np").input_features
    prompt = [
        settings.decoder_start_token_id,
        settings.lang_to_id["<|en|>"],
        settings.task_to_id["transcribe"],
        settings.no_timestamps_token_id,
    ]
    print(processor.decode(transcribe(arguments.folder, features, prompt, settings)).strip())


if __name__ == "__main__":
    main()
