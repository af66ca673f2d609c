"""Training curves: means over a few steps, kept for the report and written for TensorBoard."""

from pathlib import Path

import torch
from torch import Tensor


class Curves:
    def __init__(self, folder: Path | None, points: list[dict[str, float]]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self.points = points
        self.pending: list[dict[str, Tensor]] = []
        # A resumed run hides the points that the broken one wrote after its last save.
        resumed_at = int(points[-1]["step"]) + 1 if points else 0
        self.writer = SummaryWriter(str(folder), purge_step=resumed_at) if folder else None

    def add(self, values: dict[str, Tensor]) -> None:
        self.pending.append(values)

    def close_point(self, step: int, learning_rate: float) -> None:
        """The only place where the host reads values from the GPU."""
        names = list(self.pending[0])
        means = torch.stack([values[name].float() for values in self.pending for name in names]).view(-1, len(names))
        point = dict(zip(names, means.mean(0).tolist(), strict=True)) | {"learning_rate": learning_rate}
        self.pending = []
        self.points.append({"step": step, **point})
        if self.writer:
            for name, value in point.items():
                self.writer.add_scalar(name, value, step)

    def recent(self, count: int) -> dict[str, float]:
        points = self.points[-count:]
        return {name: sum(point[name] for point in points) / len(points) for name in points[-1]}

    def close(self) -> None:
        if self.writer:
            self.writer.close()
