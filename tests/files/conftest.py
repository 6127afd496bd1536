import pytest

from unmiss.files import ReadOptions, read


@pytest.fixture
def opened(tmp_path):
    """Save text as a file and read it."""

    def opened(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(path, ReadOptions(**options))

    return opened


@pytest.fixture
def written(tmp_path):
    """The text that a document writes for a frame."""

    def written(document, frame=None, name="out.csv"):
        document.write(document.frame if frame is None else frame, tmp_path / name)
        return (tmp_path / name).read_bytes().decode()

    return written
