"""Read a table from a file as people save it, and write it back with only the changed cells changed."""

from unmiss.files.document import Document, read
from unmiss.files.options import ReadOptions
from unmiss.files.output import write_frame
from unmiss.files.streaming import Stream, is_large, stream

__all__ = ["Document", "ReadOptions", "Stream", "is_large", "read", "stream", "write_frame"]
