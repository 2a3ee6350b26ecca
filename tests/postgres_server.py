"""A real PostgreSQL server in a scratch folder, on loopback."""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from functools import cache
from pathlib import Path

import psycopg

PASSWORD = "dummy-database-password"


@cache
def find_programs():
    """The folder of the server's programs, or "" if there is none."""
    script = Path(__file__).parents[1] / "scripts" / "postgres"
    return subprocess.run([script, "--find"], capture_output=True, text=True, check=True).stdout.strip()


class PostgresServer:
    def __init__(self, under=None, **settings):
        self.settings, self._under, self._numbers, self._process = settings, under, itertools.count(1), None
        nobody = pwd.getpwnam("nobody")  # PostgreSQL refuses to run as root.
        self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []} if os.getuid() == 0 else {}

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="postgres-", dir=self._under))
        (self.folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self.folder, self._user["user"])
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        options = ["--username=infinity", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale"]
        assert self._run("initdb", "--pgdata=data", "--no-sync", *options).wait() == 0, self.log
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)

    @property
    def pid(self):
        return self._process.pid

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def url(self, database="postgres"):
        return f"postgresql://infinity:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """Returns its URL."""
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"create database {(name := f'test{next(self._numbers)}')}")
        return self.url(name)

    def start(self):
        settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""} | self.settings
        self._process = self._run("postgres", "-D", "data", *(f"--{name}={value}" for name, value in settings.items()))
        while psycopg.pq.PGconn.ping(self.url().encode()) != psycopg.pq.Ping.OK:
            assert self._process.poll() is None, self.log
            time.sleep(0.02)

    def crash(self):
        """It writes nothing more, and has to recover from its log when it next starts."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def _run(self, program, *arguments):
        with (self.folder / "log").open("ab") as log:
            command = [f"{find_programs()}/{program}", *arguments]
            return subprocess.Popen(command, cwd=self.folder, env={}, stdout=log, stderr=log, **self._user)
