"""`prepare` sees to it that `infinity run` has a model: the user's own, or else a small one on this machine."""

import fcntl
import json
import os
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from string import Template
from tempfile import NamedTemporaryFile
from typing import IO, Any

import click
from platformdirs import user_cache_path

from infinity_daemon.errors import InfinityError
from infinity_daemon.frontends.cli.commands.talk import run
from infinity_daemon.models.known import KNOWN
from infinity_daemon.paths import Paths

HERE = Path(__file__).parent
PROGRAMS = Path(sys.executable).parent
MODEL = "local/granite-350m"
USE_A_KEY = "set a key such as ANTHROPIC_API_KEY or OPENAI_API_KEY"


@dataclass(frozen=True)
class Cache:
    """Where llama.cpp and the model are kept. Each of the two paths exists only once it is whole."""

    folder: Path
    fetcher: Sequence[str | Path] = (PROGRAMS / "uv", "run", "-q", "-p", sys.executable, "--script", HERE / "fetch.py")

    @classmethod
    def find(cls) -> "Cache":
        return cls(user_cache_path("infinity") / "local-model")

    @property
    def server(self) -> Path:
        return self.folder / "llama-server"

    @property
    def model(self) -> Path:
        return self.folder / "granite-4.0-350m-Q8_0.gguf"

    def fill(self, command: Sequence[str]) -> None:
        """Fetch what this command needs from the cache and does not find there."""
        for kind, target, title in (
            ("server", self.server, "llama.cpp from conda-forge (up to 200 MB)"),
            ("model", self.model, "Granite 4.0 350M from Hugging Face (710 MB)"),
        ):
            if str(target) in command and not target.exists():
                with self._lock() as lock:
                    if not target.exists():
                        self._fetch(kind, target, title, lock)

    def _fetch(self, kind: str, target: Path, title: str, lock: IO[str]) -> None:
        say(f"Fetching {title} into {self.folder} ...")
        fetched = subprocess.run(
            [*self.fetcher, kind, target],
            stdout=subprocess.PIPE,
            text=True,
            env={"HF_HUB_VERBOSITY": "error", "HF_HUB_DISABLE_TELEMETRY": "1", **os.environ},
            pass_fds=[lock.fileno()],  # Should the child outlive us, it keeps the lock.
        )
        if not target.exists():
            cause = " ".join(fetched.stdout.split()).rstrip(".") or f"its download ended with {fetched.returncode}"
            raise InfinityError(f"Could not fetch {title}: {cause}. Run this again to retry, or {USE_A_KEY}.")

    @contextmanager
    def _lock(self) -> Iterator[IO[str]]:
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                say("Waiting for another run's download ...")
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield lock


class Daemon:
    def status(self) -> dict[str, Any] | None:
        """None if it is not running."""
        asked = subprocess.run([PROGRAMS / "infinity", "status", "--json"], capture_output=True)
        return None if asked.returncode else dict(json.loads(asked.stdout))

    def shutdown(self) -> None:
        stopped = subprocess.run([PROGRAMS / "infinity", "shutdown"], capture_output=True, text=True)
        if stopped.returncode:
            raise InfinityError(stopped.stderr.strip())


def prepare(arguments: Sequence[str], environ: Mapping[str, str], settings: Path, cache: Cache, daemon: Daemon) -> None:
    if not arguments:
        return
    try:
        asked = run.make_context("run", list(arguments), help_option_names=[]).params
    except click.UsageError:
        return  # `infinity run` will show its help, or say what is wrong.
    keys = {name for known in KNOWN.values() for name in known.key_envs if environ.get(name)}
    status = daemon.status()
    if status and status["default_model"] in (None, MODEL) and (new := keys - set(status["keys"])):
        say(f"Restarting the daemon, which was started without {' and '.join(sorted(new))}.")
        daemon.shutdown()
        status = None

    chosen = asked["model"] or (status and status["default_model"])
    if chosen != MODEL and (chosen or keys):
        return
    if not settings.exists():
        say("Found no API key and no settings, so a small open model will run on this machine.")
        text = local_settings(shutil.which("llama-server", path=environ.get("PATH")) or cache.server, cache.model)
        cache.fill(tomllib.loads(text)["providers"]["local"]["command"])
        _write(settings, text)
        say(f"Wrote {settings}.")
    elif str(cache.model) in (command := _fallback_command(settings)):
        cache.fill(command)  # A cache may be emptied at any time.
    else:
        return
    say(f"{MODEL} is only a smoke test. For real work, {USE_A_KEY}.")


def local_settings(server: str | Path, model: Path) -> str:
    def quoted(path: str | Path) -> str:
        return json.dumps(os.path.abspath(path), ensure_ascii=False)

    return Template((HERE / "settings.toml").read_text("utf-8")).substitute(server=quoted(server), model=quoted(model))


def _fallback_command(settings: Path) -> list[str]:
    """The local provider's command, unless the settings prefer another model."""
    try:
        found = tomllib.loads(settings.read_text("utf-8"))
        return list(found["providers"]["local"]["command"]) if found.get("default_model", MODEL) == MODEL else []
    except (ValueError, KeyError, TypeError):
        return []  # The user's own settings. If they are wrong, the daemon says how.


def _write(file: Path, text: str) -> None:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with NamedTemporaryFile("w", encoding="utf-8", dir=file.parent, delete=False) as partial:
        partial.write(text)
    os.replace(partial.name, file)


def say(text: str) -> None:
    print(text, file=sys.stderr)


if __name__ == "__main__":
    try:
        prepare(sys.argv[1:], os.environ, Path(Paths.find().settings), Cache.find(), Daemon())
    except InfinityError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"Could not set up the local model: {error}. Put that right, or {USE_A_KEY}.")
    except KeyboardInterrupt:
        say("\nInterrupted. Run this again to go on.")
        sys.exit(130)
