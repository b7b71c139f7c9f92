"""examples/whisper.py, on real weights and on speech that espeak-ng makes."""

import shutil
import subprocess

import onnx
import pytest

transformers = pytest.importorskip("transformers")

from examples import whisper  # noqa: E402

SENTENCE = "The weather will be cold tomorrow, so please remember to bring a warm coat."


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng is not installed")
def test_the_transcript_is_eagers_and_no_step_returns_the_encoders_keys(tmp_path, capsys):
    subprocess.run(["espeak-ng", "-s140", "-w", sound := tmp_path / "s.wav", SENTENCE], check=True)
    whisper.main([str(sound), "--folder", str(tmp_path)])
    transcript = capsys.readouterr().out.strip()

    processor = transformers.AutoProcessor.from_pretrained(whisper.NAME)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(whisper.NAME)
    inputs = processor(whisper.read(sound), sampling_rate=whisper.RATE, return_tensors="pt")
    tokens = model.generate(inputs.input_features, language="en", task="transcribe")
    assert transcript == processor.decode(tokens[0], skip_special_tokens=True).strip()
    assert "tomorrow" in transcript

    outputs = onnx.load(tmp_path / "decoder.onnx").graph.output
    assert len(outputs) == 9 and not any("encoder" in value.name for value in outputs)


def test_a_file_that_is_no_sound_is_named(tmp_path):
    (path := tmp_path / "s.wav").write_text("not a sound")
    with pytest.raises(SystemExit, match=r"cannot read .*s\.wav"):
        whisper.main([str(path)])
