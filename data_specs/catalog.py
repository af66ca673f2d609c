"""The common form that every reader turns its dataset into."""

from dataclasses import dataclass, field

import pyarrow as pa

from data_specs import schemas


@dataclass(frozen=True)
class Catalog:
    videos: pa.Table
    segments: pa.Table = field(default_factory=schemas.SEGMENTS.empty_table)
    summaries: pa.Table = field(default_factory=schemas.SUMMARIES.empty_table)
    classes: pa.Table = field(default_factory=schemas.CLASSES.empty_table)
    notes: tuple[str, ...] = ()  # what the user should hear about this download
