"""Frames that wait on disk, for a writer that needs them all or whose turn has not come."""

import tempfile
from pathlib import Path

import polars as pl


class Spool(tempfile.TemporaryDirectory[str]):
    """Kept beside the output where there is one: the temporary folder may be memory."""

    def __init__(self, output: str | Path) -> None:
        beside = Path(output).suffix and Path(output).parent.is_dir()
        super().__init__(prefix=".unmiss-", dir=str(Path(output).parent) if beside else None)
        self.parts: list[pl.LazyFrame] = []

    def add(self, frame: pl.DataFrame) -> None:
        path = Path(self.name, f"{len(self.parts)}.parquet").resolve()
        frame.write_parquet(path, compression="lz4", statistics=False)
        self.parts.append(pl.scan_parquet(path, glob=False, hive_partitioning=False))
