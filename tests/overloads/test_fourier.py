import onnx_ir as ir
import pytest
import torch

import dispatch
from tests.helpers import difference, export_right, op_types, tensor


def spectrogram(signal, size):
    window = torch.hann_window(size - 2)
    return torch.stft(signal, size, None, size - 2, window, return_complex=True)


TRANSFORMS = {
    "rfft": lambda x, size: torch.fft.rfft(x, size),
    "fft2": lambda x, size: torch.fft.fft2(torch.complex(x, x.flip(0)), (2, size), norm="ortho"),
    "ifft": lambda x, size: torch.fft.ifft(x, size, norm="forward"),
    "irfft": lambda x, size: torch.fft.irfft(x, size, norm="forward"),
    "stft": spectrogram,
    "stft of complex": lambda x, size: torch.stft(torch.complex(x, x.flip(0)), size),
    "istft": lambda x, size: (
        10 * torch.istft(torch.complex(x, x).view(-1, 2)[: size // 2 + 1], size)
    ),
}
each_transform = pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)


def has_float64(program):
    return any(node.outputs[0].dtype is ir.DataType.DOUBLE for node in program.model.graph)


class NoFloat64:
    def judge(self, node):
        return dispatch.Verdict("tensor(double)" not in (*node.inputs, *node.outputs), "no float64")


@each_transform
def test_any_length_keeps_float32_precision(transform):
    assert has_float64(export_right(lambda x: transform(x, 1000), torch.randn(2, 1200)))


@each_transform
def test_a_power_of_two_stays_in_float32(transform):
    assert not has_float64(export_right(lambda x: transform(x, 16), torch.randn(2, 40)))


@each_transform
def test_a_target_without_float64_gets_float32(transform):
    program = export_right(lambda x: transform(x, 6), torch.randn(2, 40), target=NoFloat64())
    assert not has_float64(program)


def test_a_dynamic_length_keeps_float32_precision():
    def there_and_back(x):
        spectrum = torch.fft.rfft(x)
        return spectrum, 10 * torch.fft.irfft(spectrum)

    shapes = [{1: torch.export.Dim.DYNAMIC}]
    program = export_right(there_and_back, torch.randn(2, 16), dynamic_shapes=shapes)
    assert difference(program, there_and_back, [torch.randn(2, 3001)]) is None


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_spectral_pipeline(dtype):
    def filtered(signal, window):
        spectrum = torch.stft(signal, 16, 4, window=window, return_complex=True)
        kept = torch.where(
            spectrum.isfinite() & ~(spectrum + 1j).isreal(), spectrum * (0.5 + 1j), 0
        )
        return torch.istft(kept.conj(), 16, 4, window=window)

    export_right(filtered, tensor(dtype, 2, 64), torch.hann_window(16, dtype=dtype))


@each_transform
def test_the_specification_alone_gets_float32(transform):
    program = export_right(lambda x: transform(x, 6), torch.randn(2, 40), target="spec")
    assert not has_float64(program)


def test_many_short_frames_of_an_awkward_length_are_multiplied_by_a_matrix():
    def transforms(target):
        program = export_right(lambda x: spectrogram(x, 60), torch.randn(2, 3000), target=target)
        return {"STFT", "DFT", "MatMul"} & set(op_types(program))

    assert transforms("onnxruntime") == {"MatMul"}
    assert transforms("spec") == {"STFT"}
