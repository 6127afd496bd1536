"""Name a binary file by its first bytes, for the error that follows a failure to read it."""

import re
import zlib
from contextlib import suppress
from pathlib import Path

from unmiss.files.formats.registry import format_of

_SIGNATURE_BYTES = 1024
_GZIP = b"\x1f\x8b"
_SUPPORTED = {
    rb"PK\x03\x04": "an Excel workbook (.xlsx) or a zip archive",
    rb"\xd0\xcf\x11\xe0": "an old Excel workbook (.xls), or one locked by a password",
    rb"PAR1\x15": "a Parquet file (.parquet)",
    rb"ARROW1\0|FEA1\0": "an Arrow file (.arrow)",
    rb"\$FL[23]@": "an SPSS file (.sav)",
    rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01\0": "a Stata file (.dta)",
    rb"HEADER RECORD\*{7}LIB": "a SAS transport file (.xpt)",
    rb"\0{12}\xc2\xea\x81\x60": "a SAS data set (.sas7bdat)",
    rb"\x93NUMPY": "a NumPy array (.npy)",
    _GZIP: "a gzipped file (.gz)",
}
_UNSUPPORTED = {
    rb"SQLite format 3\0": "a compressed SQLite database",
    rb".{8}DUCK.\0{7}": "a DuckDB database",
    rb"\0\x01\0\0Standard (?:Jet|ACE) DB": "an Access database",
    rb"\*\*COMPRESSED\*\*": "a SAS CPORT file",
    rb"RD[AXB][23]\n|X\n\0\0\0": "an R data file",
    rb"MATLAB \d\.\d MAT-file": "a MATLAB file",
    rb"\x89HDF": "an HDF5 file",
    rb"CDF[\x01\x02\x05]": "a NetCDF file",
    rb"ORC[\0-\x08\x0a-\x1f].*\0": "an ORC file",
    rb"Obj\x01": "an Avro file",
    rb"\x80[\x04\x05]\x95": "a Python pickle",
    rb"unmiss model\n.\0": "an unmiss model",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]": "an archive",
    rb"\x89PNG|\xff\xd8\xff": "an image",
    rb"%PDF-": "a PDF document",
}


def describe_signature(path: Path) -> str:
    """Return a sentence, after a space, on the format of a file that its extension does not state; or ""."""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        start = content = file.read(_SIGNATURE_BYTES)
    if start.startswith(_GZIP):
        with suppress(zlib.error):
            content = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(start, _SIGNATURE_BYTES)
    for pattern, description in _UNSUPPORTED.items():
        if re.match(pattern, content, re.DOTALL):
            return f" It is {description}, a binary format that unmiss cannot read: export its table as CSV or Parquet."
    form = format_of(path)
    for pattern, description in _SUPPORTED.items():
        is_stated = form.gzipped if pattern == _GZIP else f"({form.suffix})" in description
        if re.match(pattern, start) and not is_stated:
            return f" It looks like {description}: give it that extension, or export its table as CSV."
    return ""
