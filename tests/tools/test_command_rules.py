"""Rules read a line as bash does, and judge each part of it."""

import random
import subprocess

import pytest

from infinity_daemon import Approval, Permissions
from infinity_daemon.tools.command_spellings import spellings_of_command
from infinity_daemon.tools.prefixes import prefixes_of
from infinity_daemon.tools.shell import read_line

PATTERNS = ["pytest *", "tail *", "cd *", "mv inbox/* filed/", "rm -rf build", "export *", "sh", "ssh box ls *"]
RULES = Permissions([f"run({pattern})" for pattern in [*PATTERNS, "printf *", "echo * > *.log"]])


@pytest.mark.parametrize(
    "line",
    [
        'mv "inbox/scan 001.pdf" filed/',
        r"mv inbox/Müller\ \(1\)\ {😀}.pdf 'filed/'",
        'pytest -k "a or (b)" 2>&1 | tail -5',
        "pytest >/dev/null || tail 'a;b'; rm -rf build\npytest \\\n  -q # again",
        "cd app && pytest",
        "cd /work && rm -rf build",
        "echo a b >out.log",
    ],
)
def test_a_line_runs_if_each_part_has_a_rule(line):
    assert RULES.allows(["run"], Approval(line, is_command=True, folder="/work"))


@pytest.mark.parametrize(
    "line",
    [
        *("pytest | other", "pytest &", "pytest > a", "pytest >&a", "pytest <<a", "pytest <<< a", "pytest $A"),
        *('pytest "$(other)"', "pytest {a,b}", "A=1 pytest", "PATH=.; pytest", "export PATH=. && pytest"),
        *("pytest\\\nother", "pytest\n\\other", "pytest \rother", "pytest 'a", "rm -rf build 2>&1 src"),
        *("cd app && rm -rf build", "cd && pytest", "cd - && pytest", "tail a | sh", "ssh box ls 'a; other'"),
        *("printf -v 'a[$(other)]' b", "echo a > b c.log", "pytest " + "a" * 10_000),
    ],
)
def test_whatever_has_no_rule_or_is_not_understood_asks(line):
    assert not RULES.allows(["run"], Approval(line, is_command=True, folder="/work"))


def test_bash_gives_programs_the_words_that_were_read_from_a_plain_line(tmp_path):
    pieces = [*" \t'\"\\\n#=$!{}()<>&`%-é2", *" " * 6, "''", '""', "b", "b", "\\\n", "; a ", " && a ", "2>&1", "\na "]
    seeded = random.Random(1)
    lines = {"a " + "".join(seeded.choices(pieces, k=seeded.randint(1, 7))) for _ in range(6_000)}
    script = "a() { printf '<%s>' \"$@\" . >&9; }; exec 9>&1\n"
    expected = []
    for line in sorted(lines):
        commands, is_plain = read_line(line)
        is_only_a = all(part.words[0].text == "a" and not part.redirections for part in commands if is_plain)
        if is_plain and is_only_a and all(w.code == w.text for part in commands for w in part.words):
            script += "eval '" + line.replace("'", "'\\''") + "'; printf '\\0'\n"
            expected.append((line, "".join(f"<{word}>" for part in commands for word in [*part.arguments[1:], "."])))
    ran = subprocess.run(["bash"], input=script, capture_output=True, text=True, cwd=tmp_path)
    assert len(expected) > 500
    assert [pair for pair, got in zip(expected, ran.stdout.split("\0"), strict=False) if pair[1] != got] == []
    assert ran.stderr == ""


@pytest.mark.parametrize(
    "line",
    [
        *("ls && git  'push'", "A=1 /usr/bin/git push -f", "git -C app push", "sudo -u me git push", "x `git push`"),
        *('x "$(git push)"', "sh -c 'ls; git push'", "if a; then git push; fi", "sh <<E\nit's\ngit push\nE"),
        *("git pu\\\nsh", "ls\n\\git push", "git >/dev/null push"),
    ],
)
def test_a_denial_finds_its_command_anywhere_in_a_line(line):
    rules = Permissions(deny=["run(git push *)"])
    assert rules.denies(["run"], spellings_of_command(line))
    assert not rules.denies(["run"], spellings_of_command("git commit -m 'git push it'"))


def test_a_denial_holds_however_it_and_the_command_are_quoted():
    assert Permissions(deny=['run(cat  "my notes"*)']).denies(["run"], spellings_of_command(r"cat my\ notes.txt"))


def test_a_prefix_is_offered_only_where_other_arguments_are_as_harmless():
    line = "pytest -k a | tail -3; git status -s && npm run test -- a; uv run pytest a"
    assert prefixes_of(line) == ["pytest *", "tail *", "git status *", "npm run test *", "uv run pytest *"]
    never = "bash a; python3.12 a; /bin/sh a; sudo ls; env ls; xargs ls; npx a; ssh a; find .; rm a; git push; git -c a"
    assert prefixes_of(f"{never}; uv run python a; docker run a; npm run deploy; ./tool delete a; mkfs.ext4 a") == []
