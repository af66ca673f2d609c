"""Recognition, retrieval and fine-tuning on videos like UCF101's, beside the encoder alone on as many views."""

from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.footage import X264, ffmpeg, footage
from benchmarks.harness import Row, medians
from benchmarks.shards import scratch
from mvp.encoders import build_encoder
from mvp.encoders.settings import EncoderSettings
from pipelines.api import run

CLASSES, VIEWS, BATCH = 4, 10, 8
ENCODER = EncoderSettings(name="r3d-18", frames=16, size=128)


def rows(data: Path, quick: bool) -> Iterator[Row]:
    videos, steps = (8, 2) if quick else (32, 20)
    words = (
        *(f"encoder.{key}={getattr(ENCODER, key)}" for key in ("name", "frames", "size")),
        *("data.kind=folder", "pretrain.method=none", "protocol.spatial_views=1", "finetune.tasks=recognition"),
        *(f"protocol.temporal_views={VIEWS}", f"finetune.steps={steps}", f"finetune.batch_size={BATCH}"),
    )
    source = footage(data, "320p30 H.264", 10)
    with scratch() as folder:
        _write_classes(source, folder / "videos", videos)
        stages = run("ucf101", *words, f"data.root={folder / 'videos'}", workspace=folder / "workspace").stages

    def longest(name: str) -> float:
        return max(stage.seconds for stage in stages if stage.name == name)

    encoder, clips = build_encoder(ENCODER), torch.randn(BATCH, 3, ENCODER.frames, ENCODER.size, ENCODER.size)
    (training,) = medians(lambda: encoder.train()(clips).square().mean().backward())
    with torch.inference_mode():
        (encoding,) = medians(lambda: encoder.eval()(clips))
    work, floor = f"{videos} videos of 7 s, R3D-18 at 16 x 128 x 128", encoding / BATCH * videos * VIEWS
    yield Row(f"Features for recognition and retrieval, {work}", "the encoder alone", longest("features"), floor)
    yield Row("Their probes and scores", "the encoder alone", longest("probe") + longest("evaluate"), floor)
    yield Row(
        f"Fine-tuning, {steps} steps of {BATCH} clips", "the encoder alone", longest("finetune"), training * steps
    )


def _write_classes(source: Path, root: Path, count: int) -> None:
    """Each has its own hue, since a copy of a training video would be left out of the scores."""
    for number in range(count):
        path = root / f"class{number % CLASSES}" / f"{number}.mp4"
        path.parent.mkdir(parents=True, exist_ok=True)
        ffmpeg("-i", source, "-t", 7, "-vf", f"scale=320:240,setsar=1,fps=25,hue=h={number}", *X264.split(), path)
