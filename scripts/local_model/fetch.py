# /// script
# dependencies = [
#     "gguf>=0.19,<0.20",
#     "huggingface-hub>=2.9,<3",
#     "ml-dtypes>=0.5",
#     "py-rattler>=0.30,<0.31",
#     "safetensors>=0.8,<0.9",
# ]
# ///
"""Usage: uv run fetch.py {server,model} TARGET. Downloads llama.cpp or the model.

TARGET appears whole or not at all. Progress goes to standard error, and the cause of a failure to standard output.
"""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import rattler
from convert import INPUTS, convert
from huggingface_hub import hf_hub_download

# The newest is the one that is tested. A range, because not every release is built for every platform.
LLAMA_CPP = "llama.cpp >=8606,<=9222"
REPOSITORY = "ibm-granite/granite-4.0-350m"
REVISION = "bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2"


def fetch_server(target: Path, downloads: Path) -> None:
    # Conda packages cannot be moved once installed, so a link to the program marks the install as complete.
    prefix = target.with_name("llama.cpp")
    shutil.rmtree(prefix, ignore_errors=True)
    asyncio.run(_install(prefix, downloads))
    program = prefix / "bin" / "llama-server"
    trial = subprocess.run([program, "--version"], capture_output=True, text=True, errors="replace")
    if trial.returncode:
        raise RuntimeError(f"it does not run on this machine (status {trial.returncode}) {trial.stderr}")
    os.sync()
    target.unlink(missing_ok=True)
    target.symlink_to(program)


async def _install(prefix: Path, downloads: Path) -> None:
    # Hiding CUDA rules out the builds that would bring gigabytes of it along.
    machine = [found for found in rattler.VirtualPackage.detect() if "cuda" not in found.into_generic().name.normalized]
    gateway = rattler.Gateway(cache_dir=downloads / "index", show_progress=True)
    packages = await rattler.solve(["conda-forge"], [LLAMA_CPP], gateway=gateway, virtual_packages=machine)
    await rattler.install(packages, prefix, cache_dir=downloads / "packages")


def fetch_model(target: Path, downloads: Path) -> None:
    for name in INPUTS:
        hf_hub_download(REPOSITORY, name, revision=REVISION, local_dir=downloads)
    print("Converting it for llama.cpp ...", file=sys.stderr)
    converted = downloads / target.name
    convert(downloads, converted)
    with converted.open("rb") as file:
        os.fsync(file)
    converted.replace(target)


def main(what: str, target: Path) -> int:
    downloads = target.with_name(f"{what}-downloads")  # Kept after a failure, for the next try.
    try:
        downloads.mkdir(exist_ok=True)
        {"server": fetch_server, "model": fetch_model}[what](target, downloads)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        print(error, flush=True)
        return 1
    shutil.rmtree(downloads)
    return 0


if __name__ == "__main__":
    os._exit(main(sys.argv[1], Path(sys.argv[2])))  # rattler's threads can crash the interpreter while it shuts down.
