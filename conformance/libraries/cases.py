"""How a model is described: its module, its inputs at any sizes, and its dynamic axes."""

import copy
import dataclasses
import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree

from conformance import shrinking

R = torch.randn
B, BT = {0: "batch"}, {0: "batch", 1: "length"}


class Lazy:
    """A library that is imported only for its own models."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        return getattr(importlib.import_module(self._name), attribute)


transformers, timm, diffusers = Lazy("transformers"), Lazy("timm"), Lazy("diffusers")
monai, smp = Lazy("monai.networks.nets"), Lazy("segmentation_models_pytorch")
vision, detection = Lazy("torchvision.models"), Lazy("torchvision.models.detection")
kornia, geometric = Lazy("kornia"), Lazy("torch_geometric.nn")
audio, audio_transforms = Lazy("torchaudio.models"), Lazy("torchaudio.transforms")


class Flat(torch.nn.Module):
    """Takes and returns plain tensors, which all three exporters can."""

    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *tensors):
        leaves = _pytree.tree_leaves(self.call(self.model, *tensors))
        return tuple(leaf for leaf in leaves if isinstance(leaf, torch.Tensor))


@dataclasses.dataclass
class Case:
    """`inputs` takes each entry of `sizes`. The first is the example's."""

    model: torch.nn.Module
    inputs: Callable[..., tuple]
    axes: tuple
    sizes: list
    call: Callable[..., Any] = lambda model, *tensors: model(*tensors)

    def __post_init__(self):
        # Libraries start some layers at zero, behind which a fault would not show.
        self.model.eval().requires_grad_(False)
        for weight in self.model.parameters():
            if weight.is_floating_point() and weight.ndim > 1 and weight.numel():
                weight.normal_(std=weight[0].numel() ** -0.5)
            elif weight.is_floating_point():
                weight.add_(torch.randn_like(weight), alpha=0.1)

    def module(self):
        """Return a copy, so that no table that eager has cached reaches the exporter."""
        return Flat(copy.deepcopy(self.model), self.call).eval()


def image(model, *sides, call=Case.call, channels=3, batches=(2, 1, 3)):
    """A model of images or volumes. Without `batches`, the batch is 1."""
    sides = sides or ((64, 96), (96, 64), (128, 128))
    axes = {axis: f"side_{axis}" for axis in range(2, 2 + len(sides[0]))} if sides[1:] else {}
    batches = batches or (1,)
    count = max(len(sides), len(batches))
    sizes = [(batches[i % len(batches)], channels, *sides[i % len(sides)]) for i in range(count)]
    axes |= B if batches[1:] else {}
    return Case(model, lambda *shape: (torch.rand(shape),), (axes,), sizes, call)


def wave(model, *lengths, call=Case.call, channels=None):
    """A model of signals, whose last axis is time."""
    middle = (channels,) if channels else ()
    sizes = [(batch, *middle, n) for batch, n in zip((2, 1, 3), lengths, strict=True)]
    return Case(model, lambda *shape: (R(shape),), (B | {len(middle) + 1: "length"},), sizes, call)


def frames(model, width, *lengths, call=None):
    """A model of padded sequences of features, with their lengths."""

    def inputs(batch, length):
        return R(batch, length, width), (length - 3 * torch.arange(batch)).clamp(min=1)

    sizes = [*zip((2, 1, 3), lengths or (12, 7, 30), strict=True)]
    return Case(model, inputs, (BT, B), sizes, call or Case.call)


def graph(model, call=Case.call, width=8):
    """A model of node features and edges. Its `call` may take positions and graph numbers too."""

    def inputs(nodes, edges, graphs):
        given = R(nodes, width), torch.randint(nodes, (2, edges)), R(nodes, 3)
        return (*given, torch.arange(nodes) * graphs // nodes)[: call.__code__.co_argcount - 1 or 2]

    axes = ({0: "nodes"}, {1: "edges"}, {0: "nodes"}, {0: "nodes"})
    count = call.__code__.co_argcount - 1 or 2
    return Case(model, inputs, axes[:count], [(10, 24, 2), (17, 40, 3), (6, 9, 1)], call)


def built(kind, model_type, **fields):
    """A model of transformers, shrunk from its default configuration."""
    default = transformers.AutoConfig.for_model(model_type)
    config = type(default)(**shrinking.shrunk(default) | fields)
    return (
        getattr(transformers, kind).from_config(config)
        if "Auto" in kind
        else getattr(transformers, kind)(config)
    )


def text(model_type, kind="AutoModelForCausalLM", lengths=(7, 3, 21), **fields):
    """A model of transformers that takes padded tokens."""
    model = built(kind, model_type, **fields)
    options = {"use_cache": False} if hasattr(model.config, "use_cache") else {}

    def inputs(batch, length):
        mask = torch.ones(batch, length, dtype=torch.long)
        mask[1:, -2:] = 0
        return torch.randint(3, shrinking.VOCABULARY, (batch, length)), mask

    def call(model, tokens, mask):
        more = {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
        return model(tokens, attention_mask=mask, **options, **more)[0]

    return Case(model, inputs, (BT, BT), [*zip((2, 1, 3), lengths, strict=True)], call)


def first(model, *tensors):
    """Call a model of transformers or diffusers for its main result."""
    return model(*tensors)[0]


def small_backbone():
    """The configuration of a ResNet with four stages."""
    stages = [f"stage{number}" for number in range(1, 5)]
    return transformers.ResNetConfig(
        embedding_size=8,
        hidden_sizes=[8, 8, 16, 16],
        depths=[1] * 4,
        layer_type="basic",
        out_features=stages,
    )


def pyramid(width=16):
    """A backbone for torchvision's detectors."""
    body = vision.ResNet(vision.resnet.BasicBlock, [1] * 4)
    layers = {"layer2": "0", "layer3": "1"}
    return detection.backbone_utils.BackboneWithFPN(body, layers, [128, 256], width)


def detector(model):
    """torchvision's detectors take a list of images."""
    sizes = [(3, 64, 96), (3, 90, 60), (3, 50, 50)]
    axes = ({1: "height", 2: "width"},)
    return Case(model, lambda *shape: (torch.rand(shape),), axes, sizes, lambda m, x: m([x]))


def yolo(kind, name):
    """A model of Ultralytics, after the call with which it is built has cached its anchors."""
    return image(getattr(Lazy("ultralytics.nn.tasks"), kind)(name, verbose=False), call=first)


def denoiser(model, channels, *sides, context=None):
    """A model of diffusers that takes a time step, and perhaps a text's features."""

    def inputs(batch, *shape):
        given = R(batch, channels, *shape), torch.randint(1000, (batch,))
        return (*given, R(batch, 3 + batch, context)) if context else given

    axes = (B | {axis: f"side_{axis}" for axis in range(2, 2 + len(sides[0]))}, B, BT)
    sizes = [(batch, *side) for batch, side in zip((2, 1, 3), sides, strict=True)]
    return Case(model, inputs, axes[: 3 if context else 2], sizes, first)
