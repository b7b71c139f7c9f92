"""Nodes that reduce, normalise, multiply, transform and sample."""

import numpy as np
import torch

from tests.legalising.cases import Case, edges, normal

X, IMAGE, CHANNELS = normal(3, 4, 5), normal(2, 3, 4, 5), normal(4)
# Rows with an infinity, only -inf, a NaN, and numbers whose exponentials overflow.
ROWS = np.float32([[1, np.inf, 2], [-np.inf] * 3, [np.nan, 0, 1], [200, 100, -np.inf]])
LABELS = np.array([[0, 3, 1, 1, 2]] * 3)
SUMS = {"signed_zeros": False}


def eager(function, *arguments):
    return lambda x, *_: function(torch.from_numpy(x), *arguments).numpy()


def einsum(equation, *shapes):
    operands = [normal(*shape) / 3 for shape in shapes]
    return Case(
        "Einsum",
        *operands,
        equation=equation,
        opset=11,
        truth=lambda *each: np.einsum(equation, *each),
    )


def transform(x, function, length=None, **attributes):
    """ONNX Runtime's own transform loses digits, so NumPy's in float64 is the truth."""

    def truth(x, _=None):
        signal = x.astype(np.float64) @ np.array([1, 1j])[: x.shape[-1]]
        result = function(signal.real if function is np.fft.rfft else signal, length, axis=1)
        parts = [result.real, result.imag] if np.iscomplexobj(result) else [result]
        return np.stack(parts, -1).astype(x.dtype)

    inputs = [x] if length is None else [x, length]
    return Case("DFT", *inputs, truth=truth, **SUMS, **attributes)


def sampling(x, grid, mode, padding, corners):
    def truth(*arrays):
        name = mode if mode == "nearest" else f"bi{mode}"
        tensors = map(torch.from_numpy, arrays)
        return torch.nn.functional.grid_sample(*tensors, name, padding, bool(corners)).numpy()

    attributes = {"mode": mode, "padding_mode": padding, "align_corners": corners}
    return Case("GridSample", x, grid, written=20, opset=11, truth=truth, **SUMS, **attributes)


CASES = {
    "mean_by_sum": [
        Case("ReduceMean", X, [0, -1], keepdims=0),
        Case("ReduceMean", X),
        Case("ReduceMean", normal(3, 0), [1], keepdims=0, truth=eager(torch.mean, 1)),
    ],
    "sum_of_magnitudes": [Case("ReduceL1", ROWS, [1])],
    "sum_of_squares": [Case(name, ROWS, [1]) for name in ("ReduceL2", "ReduceSumSquare")],
    "logarithm_of_sum": [Case("ReduceLogSum", abs(X), [1], keepdims=0)],
    "logarithm_of_summed_exponentials": [
        Case("ReduceLogSumExp", ROWS, [1], keepdims=0, truth=eager(torch.logsumexp, 1))
    ],
    "mirrored_extreme": [
        Case("ReduceMin", X, [1]),
        Case("ReduceMax", edges(np.int32), keepdims=0),
        Case("ReduceMin", edges(np.uint8), keepdims=0),
    ],
    "mirrored_index": [Case("ArgMin", edges(np.int32)), Case("ArgMax", X.round(), axis=1)],
    "global_pooling_by_reduction": [Case("GlobalAveragePool", IMAGE), Case("GlobalMaxPool", X)],
    "layer_normalisation": [
        Case("LayerNormalization", X, normal(4, 5), normal(4, 5), axis=1, outputs=3, opset=11),
        Case("LayerNormalization", X.astype(np.float16), normal(5, dtype=np.float16), opset=16),
    ],
    "root_mean_square_normalisation": [Case("RMSNormalization", X, normal(5), written=23)],
    "group_normalisation": [
        Case("GroupNormalization", X, CHANNELS, -CHANNELS, num_groups=2, written=21),
    ],
    "instance_normalisation": [Case("InstanceNormalization", X, CHANNELS, -CHANNELS)],
    "batch_normalisation": [
        Case("BatchNormalization", X, CHANNELS, -CHANNELS, CHANNELS / 2, abs(CHANNELS), **more)
        for more in ({}, {"training_mode": 1, "outputs": 3, "opset": 11, "truth": "reference"})
    ],
    "division_by_norm": [Case("LpNormalization", X * (X > 3), p=p, **SUMS) for p in (1, 2)],
    "softmax_by_exponentials": [Case("Softmax", ROWS, truth=eager(torch.softmax, 1))],
    "log_softmax_by_exponentials": [Case("LogSoftmax", ROWS, truth=eager(torch.log_softmax, 1))],
    "scaled_product": [
        Case(
            "Gemm", normal(4, 3), normal(5, 4), normal(5), alpha=0.5, beta=2.0, transA=1, transB=1
        ),
        Case("Gemm", normal(4, 3), normal(3, 3), ROWS, beta=0.0),
    ],
    "einstein_sum": [
        einsum("bij,bjk->bki", (3, 4, 5), (3, 5, 6)),
        einsum("...ij,...j", (2, 1, 4, 5), (1, 3, 5)),
        einsum("iij,k,jl->lk", (3, 3, 4), (5,), (4, 6)),
        einsum("ij,jk", (3, 1), (4, 5)),
        einsum("i,i", (3,), (3,)),
        einsum("ii", (3, 3)),
        einsum(",Ba", (), (3, 4)),
    ],
    "negative_log_likelihood": [
        Case(
            "NegativeLogLikelihoodLoss",
            X,
            LABELS,
            *weight,
            reduction=reduction,
            opset=11,
            **SUMS,
            **more,
        )
        for reduction in ("none", "sum", "mean")
        for weight, more in (([], {}), ([abs(CHANNELS)], {"ignore_index": 1}))
    ],
    "cross_entropy": [Case("SoftmaxCrossEntropyLoss", X, LABELS, outputs=2, opset=11)],
    "transform_by_product": [
        transform(normal(2, 7, 3, 2), np.fft.fft, opset=11),
        transform(normal(2, 7, 2), np.fft.ifft, 9, inverse=1),
        transform(normal(2, 7, 1), np.fft.rfft, 6, onesided=1),
        transform(normal(2, 5, 2), np.fft.irfft, inverse=1, onesided=1),
        transform(normal(2, 5, 2), np.fft.irfft, 7, inverse=1, onesided=1),
        transform(normal(2, 1031, 2) / 30, np.fft.fft),
        transform(normal(1, 600, 1, dtype=np.float64), np.fft.rfft, onesided=1),
    ],
    "transform_of_frames": [
        Case("STFT", normal(2, 30, 1), 3, normal(8) / 3, opset=11, **SUMS),
        Case("STFT", normal(2, 30, 1), 5, None, 8, onesided=0, **SUMS),
    ],
    "window_by_cosines": [
        Case(name, np.array(9), periodic=periodic, opset=11, **SUMS)
        for name in ("HannWindow", "HammingWindow", "BlackmanWindow")
        for periodic in (0, 1)
    ],
    "sampling_by_gathering": [
        *(
            sampling(IMAGE, normal(2, 6, 7, 2) / 2, mode, padding, corners)
            for mode in ("nearest", "linear", "cubic")
            for padding, corners in (
                ("zeros", 0),
                ("border", 1),
                ("reflection", 0),
                ("reflection", 1),
            )
        ),
        sampling(normal(2, 3, 4, 1, 5), normal(2, 3, 4, 5, 3) / 3, "linear", "zeros", 0),
    ],
    "pooling_by_convolution": [
        Case(
            "AveragePool",
            IMAGE,
            kernel_shape=[2, 2],
            dilations=[2, 1],
            pads=[1] * 4,
            count_include_pad=count,
            written=19,
        )
        for count in (0, 1)
    ],
}
