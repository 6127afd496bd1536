import pytest
from databases import PostgreSQLClient, SQLiteClient, find_postgresql_directory, start_postgresql


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def postgresql_uri():
    if not (program_directory := find_postgresql_directory()):
        pytest.skip("PostgreSQL is not installed")
    with start_postgresql(program_directory) as uri:
        yield uri


@pytest.fixture
def postgresql(postgresql_uri):
    client = PostgreSQLClient(postgresql_uri)
    client.execute_script("DROP SCHEMA IF EXISTS public, sales CASCADE;\nCREATE SCHEMA public")
    return client


@pytest.fixture
def sqlite(tmp_path):
    return SQLiteClient(str(tmp_path / "shop #1?.sqlite"))


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["in_memory", "streamed"])
def read_mode(request, monkeypatch):
    """Use many batches, and stream them in one of the two modes."""
    for dialect in "sqlite", "postgresql":
        monkeypatch.setattr(f"unmiss.files.formats.database.{dialect}.BATCH_BYTES", 8_000)
    if request.param == "streamed":
        monkeypatch.setattr("unmiss.files.streaming.LARGE_BYTES", 1)
