"""Stands in for systemctl, loginctl, launchctl and sudo. Usage: manager.py FOLDER PROGRAM [ARGUMENT...]

It notes each call in FOLDER/calls, fails those that hold a word of FOLDER/refuse, and runs the daemon as the installed
file says, with no other variables. As launchd does, it lists a job for a while after `bootout`, and then still refuses
to load it.
"""

import os
import plistlib
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil

folder, program, words = Path(sys.argv[1]), sys.argv[2], sys.argv[3:]
pid_file, refuse = folder / "pid", folder / "refuse"


def job():
    if program == "launchctl":
        found = plistlib.loads((Path.home() / "Library/LaunchAgents/infinity-daemon.plist").read_bytes())
        return found["ProgramArguments"], found["EnvironmentVariables"]
    unit = (Path.home() / ".config/systemd/user/infinity.service").read_text().replace("%%", "%")
    lines = [line.partition("=") for line in unit.split("\n")]
    (command,) = [shlex.split(value.replace("$$", "$")) for key, _, value in lines if key == "ExecStart"]
    return command, dict(shlex.split(value)[0].split("=", 1) for key, _, value in lines if key == "Environment")


def running():
    try:
        process = psutil.Process(int(pid_file.read_text()))
        return process.pid if process.status() != psutil.STATUS_ZOMBIE else 0
    except (FileNotFoundError, psutil.NoSuchProcess):
        return 0


with open(folder / "calls", "a") as calls:
    print(program, *words, file=calls)
if refuse.exists() and refuse.read_text() in words:
    sys.exit("Failed to connect to bus")
unloading = folder / "unloading"
if program == "launchctl" and unloading.exists():
    steps_left = int(unloading.read_text())
    unloading.write_text(str(steps_left - 1))
    if steps_left == 1:
        unloading.unlink()
    if "print" not in words:
        sys.exit("Bootstrap failed: 5: Input/output error")
    if steps_left > 3:
        print("job = {\n\tstate = SIGTERMed\n}")
        sys.exit()
if program in ("sudo", "loginctl"):
    print("Linger=yes" if (folder / "lingers").exists() else "Linger=no")
elif {"start", "bootstrap", "kickstart"} & set(words) and not running():
    command, environment = job()
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    pid_file.write_text(str(subprocess.Popen(command, env=environment, cwd="/", start_new_session=True, **quiet).pid))
elif {"stop", "bootout"} & set(words):
    if pid := running():
        os.kill(pid, 15)
    while running():
        time.sleep(0.02)
    pid_file.unlink(missing_ok=True)
    if program == "launchctl":
        unloading.write_text("5")
elif "show" in words:
    pid = running()
    print(f"MainPID={pid}\nActiveState={'active' if pid else 'inactive'}\nSubState={'running' if pid else 'dead'}")
elif "print" in words:
    if not pid_file.exists():
        sys.exit("Could not find service")
    print(
        f"job = {{\n\tstate = running\n\tpid = {pid}\n}}" if (pid := running()) else "job = {\n\tstate = not running\n}"
    )
