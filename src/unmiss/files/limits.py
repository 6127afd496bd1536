"""Sizes past which a file is refused. docs/files.md states them."""

from collections.abc import Iterable

import polars as pl

from unmiss.errors import InputError

COLUMNS = 200_000
CELL_BYTES = 1 << 20
LINE_BYTES = 32 << 20
EMPTY_BYTES = 128 << 20  # of empty rows, held while a stream waits to see whether data follows
UNPACKED_BYTES = 2 << 30
CELLS = 500_000_000
WORKBOOK_CELLS = 50_000_000
SHEET_ROWS, SHEET_COLUMNS = 1_048_575, 16_384  # Excel's own, below a header

_REMEDY = "Larger CSV and Parquet files work with fill, fit and describe, which read a named file in pieces."


def check_columns(count: int) -> None:
    if count > COLUMNS:
        raise InputError(f"The table has {count:,} columns, and the limit is {COLUMNS:,}.")


def check_unpacked(size: int) -> None:
    if size > UNPACKED_BYTES:
        raise InputError(f"The file holds over {UNPACKED_BYTES >> 20:,} MiB, the limit for reading at once. {_REMEDY}")


def check_cells(rows: int, columns: int, most: int = CELLS) -> None:
    check_columns(columns)
    if rows * columns > most:
        raise InputError(f"The table spans {rows:,} rows x {columns:,} columns; the limit is {most:,} cells. {_REMEDY}")


def check_sheet_size(row_count: int, column_count: int) -> None:
    if row_count > SHEET_ROWS or column_count > SHEET_COLUMNS:
        raise InputError(
            f"A sheet holds {SHEET_ROWS:,} rows and {SHEET_COLUMNS:,} columns, and the table has {row_count:,} and "
            f"{column_count:,}. Use .csv or .parquet."
        )


def gathered(frames: Iterable[pl.DataFrame], most: int = WORKBOOK_CELLS) -> pl.DataFrame:
    """Batches as one frame, for a format that cannot be written in pieces."""
    parts, cells = [], 0
    for frame in frames:
        parts.append(frame)
        cells += frame.height * frame.width
        if cells > most and len(parts) > 1:
            raise InputError(f"This format is written at once, up to {most:,} cells. Use .csv or .parquet.")
    return pl.concat(parts, how="vertical_relaxed")
