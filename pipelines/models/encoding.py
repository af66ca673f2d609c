"""The one loop that passes stored clips through an encoder. It writes embedding rows, window features, or both."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mvp.crops import evaluation_crop
from mvp.encoders.base import Encoder
from mvp.encoders.settings import EncoderSettings
from mvp.requests import CLIP_FRAMES, View
from pipelines.config.training import ComputeSettings
from pipelines.datasets.types import Sharded, StoredVideo
from pipelines.models.checkpoints import load_backbone
from pipelines.models.devices import free_devices, loader_workers
from pipelines.models.embedder import Embedder, first_frame
from pipelines.models.feature_plans import FeaturePlan
from pipelines.models.feeds import PixelFeed
from pipelines.models.lanes import in_lanes
from pipelines.models.packs import Packs, PackWriter
from pipelines.models.pooling import WindowPooler
from pipelines.models.windows import VideoWindows, distinct_rows


def batch_clips(compute: ComputeSettings, encoder: Encoder, device: torch.device) -> int:
    # A core takes four full-size frames at a time, which fit in its caches.
    pixels = (256 if device.type == "cuda" else 4) * 224 * 224
    return compute.feature_batch or max(pixels // (encoder.frames * encoder.size**2), 1)


@dataclass(frozen=True)
class VideoRequest:
    video_id: str
    video: StoredVideo
    needs_rows: bool
    windows: VideoWindows | None = None
    windows_key: str = ""

    @property
    def cost(self) -> int:
        """About as many inputs as will be encoded."""
        return max(self.needs_rows * self.video.clips, len(self.windows.inputs) if self.windows else 0)


def requests_for(data: Sharded, without_rows: list[str], plan: FeaturePlan | None = None) -> list[VideoRequest]:
    requests = {video_id: VideoRequest(video_id, data.shards.videos[video_id], True) for video_id in without_rows}
    for video_id in plan.missing() if plan else ():
        assert plan
        video, windows = data.shards.videos[video_id], plan.by_id[video_id]
        requests[video_id] = VideoRequest(video_id, video, video_id in requests, windows, plan.keys[video_id])
    return list(requests.values())


@dataclass(frozen=True)
class Encoding:
    """Picklable, so that another process or a node of a cluster can carry it out."""

    model: Path  # a checkpoint, or a stored frozen encoder
    encoder: EncoderSettings
    index: Path
    compute: ComputeSettings
    rows: Packs | None = None
    features: Packs | None = None

    @property
    def packs(self) -> Packs:
        packs = self.rows or self.features
        assert packs
        return packs

    def __call__(self, requests: list[VideoRequest]) -> int:
        """A task of a cluster. Returns its cost."""
        with free_devices(self.packs.store, self.compute, most=1) as (device,):
            self.run(requests, device, 1, lambda cost: None)
        return sum(request.cost for request in requests)

    def run(self, requests: list[VideoRequest], place: str, sharers: int, advance: Callable[[float], None]) -> None:
        """`sharers` processes share this machine's cores. A batch runs on from one video into the next."""
        device = torch.device(place)
        embedder = Embedder(load_backbone(self.model, self.encoder.name), self.encoder.grid, device)
        under_way: deque[_Video] = deque()

        def views() -> Iterator[View]:
            for number, request in enumerate(requests):
                under_way.append(video := _Video(request, embedder))
                yield from video.views(number)

        stream, size = views(), batch_clips(self.compute, embedder.encoder, device)
        batches = iter(lambda: list(islice(stream, size)), [])
        feed = PixelFeed(self.index, [request.video_id for request in requests])
        with (
            (self.rows or self.packs).writing() as rows,
            (self.features or self.packs).writing() as features,
            closing(feed(batches, embedder.encoder, device, loader_workers(self.compute, device, sharers))) as inputs,
            closing(in_lanes(embedder.maps, inputs, device)) as encoded,
        ):
            for maps in encoded:
                while len(maps):
                    video = under_way[0]
                    own, maps = maps[: video.left], maps[video.left :]
                    video.take(own, rows)
                    advance(video.request.cost * len(own) / len(video.inputs))
                    if not video.left:
                        under_way.popleft().finish(rows, features)


class _Video:
    """The distinct inputs that a video's rows and windows need, in order of time, and where their maps go."""

    def __init__(self, request: VideoRequest, embedder: Embedder) -> None:
        self.request, self.embedder, windows = request, embedder, request.windows
        clips = np.arange(request.video.clips * request.needs_rows)
        of_rows = np.stack([first_frame(clips, embedder.encoder.frames), np.ones_like(clips), np.zeros_like(clips)], 1)
        self.inputs, places = distinct_rows(np.concatenate([of_rows, windows.inputs]) if windows else of_rows)
        self.for_rows, self.for_windows = np.zeros((2, len(self.inputs)), bool)
        self.for_rows[places[: len(clips)]] = self.for_windows[places[len(clips) :]] = True
        self.pooler = windows and WindowPooler(windows, embedder.backbone, embedder.device)
        self.left = len(self.inputs)

    def views(self, number: int) -> Iterator[View]:
        """An input that reaches past either end of the video repeats the frame there."""
        video, encoder = self.request.video, self.embedder.encoder
        for first, stride, crop in self.inputs:
            frames = (first + stride * np.arange(encoder.frames)).clip(0, video.clips * CLIP_FRAMES - 1)
            yield View(number, frames, evaluation_crop((video.width, video.height), int(crop), encoder.centre_share))

    def take(self, maps: Tensor, rows: PackWriter) -> None:
        first = len(self.inputs) - self.left
        self.left -= len(maps)
        if (chosen := self.for_rows[first : first + len(maps)]).any():
            rows.append(self.embedder.rows(maps[torch.from_numpy(chosen)]))
        if self.pooler and (chosen := self.for_windows[first : first + len(maps)]).any():
            self.pooler.take(maps[torch.from_numpy(chosen)])

    def finish(self, rows: PackWriter, features: PackWriter) -> None:
        request = self.request
        if self.pooler:
            features.append(self.pooler.vectors.cpu().numpy())
            features.end_video(request.windows_key, request.video_id)
        if request.needs_rows:
            rows.end_video(request.video.content, request.video_id)
