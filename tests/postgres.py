"""A real PostgreSQL server in a scratch folder, and a real PgBouncer in front of it."""

import asyncio
import contextlib
import glob
import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
import pytest

from surecall.local.process import Child, listens, usable_port

_AS = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root


def _programs() -> Path:
    """The system's own, or else conda-forge's."""
    found = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb")) or [shutil.which("initdb")]
    if found[-1]:
        return Path(found[-1]).resolve().parent
    from filelock import FileLock
    from rattler import VirtualPackage, install, solve

    prefix = Path(tempfile.gettempdir()) / f"surecall-postgresql-{os.geteuid()}"

    async def fetch():
        records = await solve(["conda-forge"], ["postgresql"], virtual_packages=VirtualPackage.detect())
        await install(records, prefix, show_progress=False)

    with FileLock(f"{prefix}.lock"):
        if not (prefix / "bin/initdb").exists():
            asyncio.run(fetch())
    return prefix / "bin"


class Postgres:
    def __init__(self, options="-c max_connections=200", password=None):
        self._bin, self.port, self._options = _programs(), usable_port(0), options
        self._folder = Path(tempfile.mkdtemp(prefix="surecall-pg-"))
        if _AS:
            shutil.chown(self._folder, _AS["user"])
        login = ("-A", "trust")
        if password:
            (self._folder / "password").write_text(password, encoding="utf-8")
            login = ("-A", "scram-sha-256", "--pwfile", "password")
        self._run("initdb", "--no-sync", *login, "-U", "surecall", "-E", "UTF8", "--locale=C")

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' {self._options}"
        self._run("pg_ctl", "start", "-w", "-l", str(self._folder / "log"), "-o", options)

    def stop(self, mode="immediate"):
        """`immediate` is a crash: the next start recovers from the write-ahead log."""
        self._run("pg_ctl", "stop", "-w", "-m", mode)

    def new_database(self) -> str:
        name, server = f"test_{uuid.uuid4().hex}", f"postgresql://surecall@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def client(self, program, *arguments):
        """Runs one such as `pg_dump`."""
        done = subprocess.run(
            [self._bin / program, *arguments], capture_output=True, text=True, timeout=90, check=False
        )
        assert done.returncode == 0, done.stderr

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        if (self._folder / "data/postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self._folder)

    def _run(self, program, *arguments):
        command = [self._bin / program, "-D", self._folder / "data", *arguments]
        done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True, timeout=90, check=False, **_AS)
        assert done.returncode == 0, done.stdout + done.stderr


@contextlib.asynccontextmanager
async def pgbouncer(postgres, folder):
    """Gives its port. Each transaction gets the session that has been idle longest, so rarely the same one twice."""
    if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("PgBouncer is not installed")
    settings = {"listen_addr": "127.0.0.1", "listen_port": (port := usable_port(0)), "unix_socket_dir": "", **_AS}
    settings |= {"auth_type": "any", "pool_mode": "transaction", "default_pool_size": 3, "server_round_robin": 1}
    settings |= {"server_login_retry": 1}
    lines = ["[databases]", f"* = host=127.0.0.1 port={postgres.port} user=surecall", "[pgbouncer]"]
    lines += [f"{name} = {value}" for name, value in settings.items()]
    (file := folder / "pgbouncer.ini").write_text("\n".join(lines), encoding="utf-8")
    child = Child("PgBouncer", [program, file], folder / "pgbouncer.log", os.environ)
    try:
        await child.wait_until(lambda: listens(port), 30)
        yield port
    finally:
        child.stop()
