"""Stored clips to embeddings with DINOv2-small, beside a script on torchcodec and stock transformers."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import torch
import transformers
from torchcodec.decoders import VideoDecoder

from benchmarks.footage import ffmpeg, footage
from benchmarks.harness import Row, medians
from data_specs.schemas import VIDEOS
from mvp.augmentation import prepare
from mvp.encoders import check_encoder
from mvp.encoders.settings import EncoderSettings
from mvp.processor import cpu_has_bfloat16
from mvp.requests import CLIP_FRAMES
from pipelines.config.recipe_files import load_recipe
from pipelines.config.shards import ShardSettings
from pipelines.config.training import ComputeSettings
from pipelines.loading.reader import ClipReader
from pipelines.models.checkpoints import load_backbone
from pipelines.models.embedder import Embedder
from pipelines.models.encoding import Encoding, VideoRequest
from pipelines.models.hub import local_model
from pipelines.models.packs import Packs
from pipelines.models.starts import FrozenEncoder
from pipelines.stages.shards import look_up_shards
from pipelines.store.artifacts import Spec, Store
from pipelines.store.context import Context

MODEL = "facebook/dinov2-small"
BATCH, CHECKED_CLIPS = 8, 8


def rows(data: Path, quick: bool) -> Iterator[Row]:
    model, video = local_model(MODEL, "mvp fetch folder"), footage(data, "540p30 H.264", 10 if quick else 120)
    settings = check_encoder(EncoderSettings(name="hf", weights=MODEL, frozen=True))
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch:
        store, recipe = Store(Path(scratch)), load_recipe("folder").model_copy(update={"encoder": settings})
        table = pa.Table.from_pylist([{"video_id": "v", "path": str(video)}], VIDEOS)
        shards, _ = look_up_shards(store, table, ShardSettings()).run()
        stored, encoder = shards.videos["v"], FrozenEncoder(Context(recipe, store, "", 0, models={MODEL: model}), True)
        packs = Packs(store, Spec("embeddings", 1, {}, {}), since=1)  # which rewrites them each time
        encoding = Encoding(encoder.stored().path, settings, shards.index, ComputeSettings(gpus=0), rows=packs)
        small = Path(scratch, "small.mp4")  # the script too starts from pictures of the shards' rate and size
        ffmpeg("-i", video, "-vf", "fps=10:round=up,scale=-2:280", "-tune", "fastdecode", "-bf", 0, "-crf", 18, small)
        theirs = []

        @torch.inference_mode()
        def script() -> None:
            network, decoder = transformers.AutoModel.from_pretrained(model, use_kernels=False), VideoDecoder(small)
            processor, parts = transformers.AutoImageProcessor.from_pretrained(model), []
            for clips in torch.arange(stored.clips).split(BATCH):
                frames = decoder.get_frames_at(((clips + 1) * CLIP_FRAMES - 1).tolist()).data
                parts.append(_regions(network(**processor(frames, return_tensors="pt")).last_hidden_state))
            theirs.append(torch.cat(parts).half())

        def encode() -> None:
            encoding([VideoRequest("v", stored, True)])

        def encode_with_the_scripts_kernels() -> None:
            """As on an Intel processor without bfloat16, where we have least to gain."""
            with (
                patch("pipelines.models.embedder.cpu_has_bfloat16", return_value=False),
                patch("mvp.encoders.kernels.cpu_is_intel", return_value=True),
            ):
                encode()

        plain_sec, *seconds = medians(encode_with_the_scripts_kernels, encode, script, rounds=1 if quick else 3)
        ours = torch.from_numpy(packs.require([stored.content])[stored.content].read().astype(np.float32))
        embedder, reader = Embedder(load_backbone(encoding.model)), ClipReader(shards.index, ["v"])
        views = [embedder.view(clip, (stored.width, stored.height)) for clip in range(CHECKED_CLIPS)]
        pixels = torch.from_numpy(np.stack([reader.read(view, 224) for view in views]))
    with torch.inference_mode():
        same_pixels = prepare(pixels, None, embedder.encoder.mean, embedder.encoder.std)[:, :, 0]
        exact = _regions(
            transformers.AutoModel.from_pretrained(model, use_kernels=False)(same_pixels).last_hidden_state
        )
    if (cosine := torch.cosine_similarity(ours[:CHECKED_CLIPS], exact, dim=2).min()) < 0.999:
        raise AssertionError(f"A region's cosine to float32 is {cosine:.4f}")
    to_script = torch.cosine_similarity(ours.mean(1), theirs[-1].float().mean(1)).mean()
    yield Row(
        f"Embeddings of {stored.clips} clips, DINOv2-small at 224, {'bfloat16' if cpu_has_bfloat16() else 'float32'}",
        "torchcodec and stock transformers in float32, on the same frames",
        *seconds,
        target="2x" if cpu_has_bfloat16() else "1x",
        note=f"least cosine of a region to float32 {cosine:.4f}; to the script's pixels {to_script:.3f}",
    )
    yield Row("The same in float32, with the script's matrix products", "the same", plain_sec, seconds[1], target="1x")


def _regions(tokens: torch.Tensor) -> torch.Tensor:
    return tokens[:, 1:].reshape(-1, 4, 4, 4, 4, tokens.shape[2]).mean((2, 4)).flatten(1, 2)
