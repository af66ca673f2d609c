"""Reads a dataset's download into tables, and records them."""

import hashlib
import io
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from data_specs.catalog import Catalog
from data_specs.readers import read_catalog
from data_specs.settings import DataSettings
from pipelines.context import Context
from pipelines.jobs import Job, artifact_job
from pipelines.sources import file_checksum
from pipelines.store import Spec, Store

READER_VERSION = 1


@dataclass(frozen=True)
class Dataset:
    name: str  # with its fold, where it has several
    settings: DataSettings
    catalog: Catalog

    def labelled_ids(self, *, summaries: bool) -> set[str]:
        videos = self.catalog.videos
        classified = videos.filter(pc.is_valid(videos["class_id"]))
        tables = [self.catalog.segments, classified, *[self.catalog.summaries] * summaries]
        return {video_id for table in tables for video_id in pc.unique(table["video_id"]).to_pylist()}

    def videos_to_shard(self, *, pretrains: bool, summaries: bool) -> pa.Table:
        videos = self.catalog.videos.filter(pc.field("split") != "unused")
        return (
            videos
            if pretrains
            else videos.filter(
                pc.field("video_id").isin(pa.array(list(self.labelled_ids(summaries=summaries)), "string"))
            )
        )


def read_dataset(store: Store, name: str, settings: DataSettings, fold: int | None) -> Dataset:
    catalog = read_catalog(settings, fold, remember=partial(_remembered, store))
    return Dataset(name, settings, catalog)


def catalog_job(context: Context, dataset: Dataset) -> Job[Dataset]:
    catalog = dataset.catalog
    tables = {
        "videos": catalog.videos.drop_columns("path"),  # so that moving a dataset changes nothing
        "segments": catalog.segments,
        "summaries": catalog.summaries,
        "classes": catalog.classes,
    }
    files = {name: _parquet_bytes(table) for name, table in tables.items()}

    def write(folder: Path) -> dict[str, Any]:
        for name, content in files.items():
            (folder / f"{name}.parquet").write_bytes(content)
        return {name: table.num_rows for name, table in tables.items()}

    inputs = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    job = artifact_job(context.store, Spec("catalog", 1, {}, inputs), write, force="catalog" in context.force)
    return replace(job.then(lambda _: dataset), preview=dataset)


def _parquet_bytes(table: pa.Table) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(table.combine_chunks(), buffer)
    return buffer.getvalue()


def _remembered(store: Store, path: Path, parse: Callable[[Path], pa.Table]) -> pa.Table:
    """A large annotation file is parsed once."""

    def write(folder: Path) -> dict[str, Any]:
        pq.write_table(parse(path), folder / "table.parquet")
        return {"file": path.name}

    spec = Spec("annotations", READER_VERSION, {"parser": parse.__name__}, {"file": file_checksum(store, path)})
    return pq.ParquetFile((store.find(spec) or store.build(spec, write)).path / "table.parquet").read()
