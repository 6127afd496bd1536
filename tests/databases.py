"""Databases for tests and benchmarks: an SQLite file, and a private PostgreSQL server on the loopback interface."""

import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import adbc_driver_postgresql.dbapi

PASSWORD = "Zq7xW@Kv93/Jm:Tp?r#Yd%zz"
ENCODED_PASSWORD = "Zq7xW%40Kv93%2FJm%3ATp%3Fr%23Yd%25zz"


@dataclass
class SQLiteClient:
    location: str

    def execute_script(self, script):
        with closing(sqlite3.connect(self.location)) as connection:
            connection.executescript(script)

    def fetch_rows(self, query):
        with closing(sqlite3.connect(self.location)) as connection:
            return connection.execute(query).fetchall()

    def list_tables(self):
        return sorted(name for (name,) in self.fetch_rows("SELECT name FROM sqlite_schema WHERE type = 'table'"))

    def get_column_types(self, table):
        return [row[1:3] for row in self.fetch_rows(f"PRAGMA table_xinfo({table})")]


@dataclass
class PostgreSQLClient:
    location: str

    @contextmanager
    def open_cursor(self):
        with adbc_driver_postgresql.dbapi.connect(self.location, autocommit=True) as connection:  # noqa: SIM117
            with connection.cursor() as cursor:
                yield cursor

    def execute_script(self, script):
        with self.open_cursor() as cursor:
            for statement in filter(str.strip, script.split(";\n")):
                cursor.executescript(statement)

    def fetch_rows(self, query):
        with self.open_cursor() as cursor:
            cursor.execute(query)
            return cursor.fetchall()

    def list_tables(self):
        return sorted(
            name for (name,) in self.fetch_rows("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        )

    def get_column_types(self, table):
        return self.fetch_rows(
            "SELECT attname::text, format_type(atttypid, atttypmod), attcollation::text FROM pg_attribute "
            f"WHERE attrelid = '{table}'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        )


def find_postgresql_directory():
    """Return the directory of the server's programs, or None. Debian does not put them on the PATH."""
    programs = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)]
    return next((Path(program).resolve().parent for program in programs if program), None)


@contextmanager
def start_postgresql(program_directory):
    """Yield the URI of a new server that requires `PASSWORD`. PostgreSQL does not run as root."""
    user = "nobody" if os.name == "posix" and os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as directory, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        (password_file := Path(directory, "password")).write_text(PASSWORD)
        for path in (directory, password_file) if user else ():
            shutil.chown(path, user)

        def run_program(name, *arguments):
            command = [program_directory / name, "-D", "data", *arguments]
            subprocess.run(command, cwd=directory, user=user, check=True, stdout=subprocess.DEVNULL)

        run_program(
            "initdb", "-U", "tester", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "--no-locale", "-N"
        )
        settings = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c fsync=off"
        run_program("pg_ctl", "start", "-l", "server.log", "-o", settings)
        try:
            yield f"postgresql://tester:{ENCODED_PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run_program("pg_ctl", "stop", "-m", "immediate")
