"""What rules need to know of well-known programs: which of them run their arguments, and which destroy things."""

import os
import re


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


INTERPRETERS = _names(
    """
    sh ash bash csh dash fish ksh mksh nu pwsh powershell rbash tcsh xonsh zsh busybox toybox eval source .
    python pythonw pypy ipython py node nodejs deno tsx ts-node perl ruby irb php lua luajit r rscript julia java jshell
    groovy scala kotlin elixir iex erl ghci runghc guile racket sbcl clojure swift tclsh wish expect osascript
    sqlite duckdb psql mysql mariadb mongosh redis-cli gdb lldb
    """
)
"""They run the text that they are given, as an argument or on their input."""

READ_CODE = INTERPRETERS | _names(
    """
    ssh su sudo doas runuser sg watch script parallel tmux screen flock env xargs find make just npx nix-shell
    awk gawk mawk nawk sed ed ex vi vim nvim emacs scp rsync test [ trap
    """
)
"""Some of their arguments are read again as code, in which quotes protect nothing."""

RUN_ARGUMENTS = READ_CODE | _names(
    """
    exec command builtin time timeout nice ionice nohup setsid stdbuf chrt taskset chroot unshare nsenter bwrap firejail
    pkexec setpriv prlimit fakeroot strace ltrace perf valgrind hyperfine entr watchexec nodemon at batch crontab
    systemd-run xvfb-run caffeinate unbuffer arch bunx pnpx uvx pipx corepack direnv dotenv cross-env concurrently
    coverage tox nox open xdg-open less more man fd rg sort split tar zip nc ncat netcat socat gcc g++ cc clang cmake
    """
)
"""They can be told to run any other program."""

CHANGE_THE_SHELL = _names(
    """
    alias bind builtin command compgen complete declare enable eval exec export fc getopts hash let local mapfile popd
    printf pushd read readarray readonly set shopt source . trap typeset ulimit umask unalias unset wait
    """
)
"""The shell's own commands that can change what the later parts of a line mean."""

DESTROY_OR_SEND = _names(
    """
    rm rmdir unlink shred srm trash trash-put mv cp ln install rename dd tee truncate patch unzip gzip gunzip
    chmod chown chgrp chattr setfacl kill pkill killall shutdown reboot halt poweroff mount umount mkfs wipefs fdisk
    parted diskutil dropdb userdel passwd iptables nft curl wget http https ftp sftp rclone mail sendmail infinity
    """
)


def program_name(word: str) -> str:
    """Return the name by which these lists know a program: `python` for `.venv/bin/python3.12`."""
    name = os.path.basename(word).lower()
    return re.sub(r"(?<=[a-z])-?\d[\d.]*[a-z]?$|(?<=^mkfs)\..*", "", name.removesuffix(".exe"))
