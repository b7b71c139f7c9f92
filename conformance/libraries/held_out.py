"""Models that were chosen after the work, and not worked from."""

import torch

from conformance.libraries.cases import (
    B,
    Case,
    Lazy,
    R,
    audio,
    audio_transforms,
    built,
    denoiser,
    detection,
    detector,
    diffusers,
    first,
    frames,
    geometric,
    graph,
    image,
    kornia,
    monai,
    pyramid,
    small_backbone,
    smp,
    text,
    timm,
    wave,
)
from conformance.libraries.development import (
    DETECTING,
    ODD,
    SPEECH,
    VOLUMES,
    WAVES,
    boxes,
    fields,
    pair,
    series,
)


def with_batch(model, x, edges, positions, batch):
    return model(x, batch)


def fcos():
    anchors = detection.anchor_utils.AnchorGenerator(((8,), (16,), (32,)), ((1.0,),) * 3)
    head = detection.fcos.FCOSHead(32, 1, 3, num_convs=0)
    return detection.FCOS(
        pyramid(32),
        anchor_generator=anchors,
        head=head,
        score_thresh=0.01,
        detections_per_img=5,
        **DETECTING,
    )


MODELS = {
    # Detection.
    "torchvision/fcos": lambda: detector(fcos()),
    "transformers/conditional_detr": lambda: image(
        built(
            "AutoModelForObjectDetection",
            "conditional_detr",
            backbone_config=small_backbone(),
            num_queries=5,
        ),
        *ODD,
        call=boxes,
    ),
    "transformers/table_transformer": lambda: image(
        built(
            "AutoModelForObjectDetection",
            "table-transformer",
            backbone_config=small_backbone(),
            num_queries=5,
        ),
        *ODD,
        call=boxes,
    ),
    # Segmentation.
    "smp/linknet": lambda: image(smp.Linknet("resnet18", 3, None)),
    "smp/deeplab_v3": lambda: image(smp.DeepLabV3("resnet18", 3, None, decoder_channels=8)),
    "monai/dyn_unet": lambda: image(
        monai.DynUNet(2, 3, 2, [3, 3, 3], [1, 2, 2], [2, 2], filters=[4, 4, 8])
    ),
    "monai/autoencoder": lambda: image(
        monai.AutoEncoder(3, 1, 1, (4, 8), (2, 2)), *VOLUMES, channels=1
    ),
    # Backbones.
    "timm/convnext": lambda: image(timm.create_model("test_convnext"), *ODD),
    "timm/mambaout": lambda: image(timm.create_model("test_mambaout"), *ODD),
    "transformers/focalnet": lambda: image(
        built("AutoModel", "focalnet", depths=[1, 1], embed_dim=8), *ODD, call=first
    ),
    "transformers/vitdet": lambda: image(built("AutoModel", "vitdet"), call=first),
    # Image processing.
    "kornia/sobel": lambda: image(kornia.filters.Sobel(), *ODD),
    "kornia/median_blur": lambda: image(
        kornia.filters.MedianBlur((3, 3)), (20, 24), (17, 31), (32, 16)
    ),
    "kornia/lab": lambda: image(kornia.color.RgbToLab(), *ODD),
    "kornia/soft_argmax": lambda: image(kornia.geometry.subpix.SpatialSoftArgmax2d(), *ODD),
    "kornia/psnr": lambda: pair(kornia.losses.PSNRLoss(1.0)),
    # Speech and audio.
    "transformers/unispeech": lambda: wave(
        built("AutoModelForCTC", "unispeech", **SPEECH), *WAVES, call=first
    ),
    "transformers/hifigan": lambda: Case(
        Lazy("transformers").SpeechT5HifiGan(
            Lazy("transformers").SpeechT5HifiGanConfig(
                model_in_dim=8,
                upsample_initial_channel=8,
                upsample_rates=[2],
                upsample_kernel_sizes=[4],
                resblock_kernel_sizes=[3],
                resblock_dilation_sizes=[[1]],
            )
        ),
        lambda b, t: (R(b, t, 8),),
        (B | {1: "length"},),
        [(2, 9), (1, 4), (3, 20)],
    ),
    "torchaudio/wav2vec2": lambda: wave(
        audio.wav2vec2_model(
            "group_norm",
            [(8, 10, 5), (8, 3, 2)],
            False,
            16,
            0.0,
            4,
            2,
            1,
            2,
            0.0,
            16,
            0.0,
            0.0,
            False,
            0.0,
            None,
        ),
        *WAVES,
    ),
    "torchaudio/spectrogram_and_back": lambda: wave(
        torch.nn.Sequential(
            audio_transforms.Spectrogram(32, power=None), audio_transforms.InverseSpectrogram(32)
        ),
        *WAVES,
    ),
    "torchaudio/sliding_cmn": lambda: frames(
        audio_transforms.SlidingWindowCmn(6, 2), 4, call=lambda m, x, n: m(x) * n[:, None, None]
    ),
    "torchaudio/deltas": lambda: wave(audio_transforms.ComputeDeltas(), 40, 17, 66, channels=4),
    # Diffusion.
    "diffusers/autoencoder_tiny": lambda: image(
        diffusers.AutoencoderTiny(
            encoder_block_out_channels=(8, 8),
            decoder_block_out_channels=(8, 8),
            num_encoder_blocks=(1, 1),
            num_decoder_blocks=(1, 1),
        ),
        (16, 24),
        (8, 8),
        (20, 12),
        call=first,
    ),
    "diffusers/transformer_2d": lambda: Case(
        diffusers.Transformer2DModel(2, 4, 8, norm_num_groups=4),
        lambda *s: (R(s),),
        (B | {2: "height", 3: "width"},),
        [(2, 8, 4, 6), (1, 8, 5, 3), (3, 8, 8, 8)],
        first,
    ),
    "diffusers/unet_1d": lambda: denoiser(
        diffusers.UNet1DModel(
            in_channels=4,
            out_channels=4,
            block_out_channels=(8, 16),
            down_block_types=("DownResnetBlock1D",) * 2,
            up_block_types=("UpResnetBlock1D",),
            mid_block_type="MidResTemporalBlock1D",
            out_block_type="OutConv1DBlock",
            time_embedding_type="positional",
            use_timestep_embedding=True,
            act_fn="mish",
        ),
        4,
        (16,),
        (8,),
        (40,),
    ),
    # Graphs.
    "geometric/gat_v2": lambda: graph(geometric.GATv2Conv(8, 4, heads=2)),
    "geometric/transformer_conv": lambda: graph(geometric.TransformerConv(8, 4, heads=2)),
    "geometric/appnp": lambda: graph(geometric.APPNP(3, 0.1)),
    "geometric/gated_graph": lambda: graph(geometric.GatedGraphConv(8, 2)),
    "geometric/sag_pooling": lambda: graph(
        geometric.SAGPooling(8), lambda m, x, edges, _, batch: m(x, edges, batch=batch)
    ),
    "geometric/lstm_aggregation": lambda: graph(geometric.aggr.LSTMAggregation(8, 4), with_batch),
    "geometric/graph_norm": lambda: graph(geometric.GraphNorm(8), with_batch),
    # Time series.
    "transformers/patchtst_classifier": lambda: series(
        built(
            "PatchTSTForClassification",
            "patchtst",
            num_input_channels=2,
            context_length=16,
            patch_length=4,
            patch_stride=4,
            num_targets=3,
        ),
        16,
    ),
    # Recommendation.
    "torchfm/deep_cross": lambda: fields("dcn", "DeepCrossNetworkModel", 4, 2, (8,), 0.1),
    "torchfm/field_aware": lambda: fields("ffm", "FieldAwareFactorizationMachineModel", 4),
    "torchfm/product_network": lambda: fields(
        "pnn", "ProductNeuralNetworkModel", 4, (8,), 0.1, "outer"
    ),
    # Language.
    "transformers/falcon_mamba": lambda: text("falcon_mamba"),
    "transformers/aria": lambda: text("aria_text", moe_num_shared_experts=1),
    "transformers/nystromformer": lambda: text("nystromformer", "AutoModel"),
    "transformers/xglm": lambda: text("xglm", attention_heads=4),
    "transformers/long_t5": lambda: text("longt5", "AutoModel", local_radius=3),
    "transformers/ctrl": lambda: text("ctrl", dff=32),
}
