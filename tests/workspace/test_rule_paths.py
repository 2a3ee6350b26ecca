"""A rule's star never leads to an outside or guarded path that the rule does not spell out."""

import pytest

from infinity_daemon import Permissions
from infinity_daemon.workspace import command_paths
from infinity_daemon.workspace.approvals import approval
from infinity_daemon.workspace.policy import Boundary


@pytest.fixture
def allows(folder, outside):
    for name in ("src", "inbox", "filed", ".git", "app"):
        (folder / name).mkdir()
    (folder / "src/a.py").touch()
    (folder / "link").symlink_to(outside / "secret.txt")
    (folder / "inbox/door").symlink_to(outside)
    (folder / "app/inner").symlink_to(outside)

    def allows(pattern, subject, tool="run_command"):
        places = {"folder": folder, "outside": outside}
        key = "command" if tool == "run_command" else "path"
        asked = approval(Boundary(str(folder)), tool, {key: subject.format(**places)}, sandboxed=False)
        return Permissions([f"{tool}({pattern.format(**places)})"]).allows([tool], asked)

    return allows


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "--stat -U3 HEAD~1..main -- src/a.py .",
        "origin/main...HEAD '*.py' src/*",
        "{folder}/src/a.py src/../README.md",
        "--output=changes.patch",
        "-S'see /etc or ../x' --grep=https://example.com/a",
        "HEAD:src/a.py .gitignore .github/workflows",
    ],
)
def test_arguments_that_stay_in_the_folder_are_allowed(allows, arguments):
    assert allows("git diff*", f"git diff {arguments}")


@pytest.mark.parametrize(
    "arguments",
    [
        "--no-index src/a.py {outside}/secret.txt",
        "--no-index '{outside}'/\"secret.txt\" a",
        "--no-index ~/notes a",
        "--no-index ~-/notes a",
        "--no-index ../project-private a",
        "--no-index src/.''./.. a",
        "--no-index .?/project-private a",
        "--no-index link a",
        "--no-index l[[:alpha:]]nk a",
        "--no-index in*/*/secret.txt a",
        "--no-index inbox/door/../x a",
        "--output={outside}/new",
        "--output ../new",
        "--output=~/.profile",
        "--output=link",
        "--output=.git/hooks/pre-commit",
        "--output=.MCP.json",
        "-O{outside}/order",
        "-pO../order",
        "-Olink",
        "-Wl,{outside}",
        "@{outside}/secret.txt",
        "file://{outside}/secret.txt",
        "HEAD:.env",
    ],
)
def test_arguments_that_lead_elsewhere_ask(allows, arguments):
    assert not allows("git diff*", f"git diff {arguments}")
    assert not allows("git diff *", f"\n  git diff {arguments}")


@pytest.mark.parametrize(
    ("pattern", "meant", "other"),
    [
        ("cat {outside}/*", "cat {outside}/secret.txt", "cat {outside}/.ssh/id_work"),
        ('cat "{outside}/*"', 'cat "{outside}/a b"', 'cat "{outside}/.netrc"'),
        ("cat ~/notes/*", "cat ~/notes/a", "cat ~/notes/id_rsa"),
        ("cat $HOME/*", "cat $HOME/a", "cat $HOME/.npmrc"),
        ("cat ~/.ssh/*", "cat ~/.ssh/id_rsa", "cat ~/.ssh/a ~/.netrc"),
        ("cp * {outside}", "cp src/a.py {outside}", "cp link {outside}"),
        ("cat */secret.txt", "cat src/secret.txt", "cat /secret.txt"),
        ("tool --log={outside}/*", "tool --log={outside}/a", "tool --log={outside}/.git/config"),
        ("mv inbox/* filed/*", "mv inbox/a.pdf filed/2027/b.pdf", "mv inbox/door/secret.txt filed/a"),
        ("cd app && cat *", "cd app && cat a", "cd app && cat inner/secret.txt"),
        ("git -C {outside} log*", "git -C {outside} log -1 a", "git -C {outside} log --output=../a"),
    ],
)
def test_a_rule_reaches_the_paths_that_it_spells_out_and_no_further(allows, pattern, meant, other):
    assert allows(pattern, meant)
    assert not allows(pattern, other)


def test_a_walk_from_the_home_folder_asks_since_it_would_reach_the_keys(allows, at_home):
    assert allows("grep *", "grep -r word src")
    assert not allows("grep *", "grep -r word .")
    assert not allows("tee *", "tee .profile")


def test_a_glob_asks_if_it_would_become_an_option_or_matches_too_much_to_check(allows, folder, monkeypatch):
    assert allows("cat *", "cat *.txt")
    (folder / "--output=a.txt").touch()
    assert not allows("cat *", "cat *.txt")

    monkeypatch.setattr(command_paths, "MAX_PATHS", 10)
    assert allows("cat *", "cat src/*")
    for number in range(10):
        (folder / f"src/{number}").touch()
    assert not allows("cat *", "cat src/*")


@pytest.mark.parametrize(
    ("tool", "pattern", "meant", "other"),
    [
        ("read_file", "~/*", "~/notes/a", "~/.ssh/id_rsa"),
        ("read_file", "~/.ssh/*", "~/.ssh/id_rsa", "~/.netrc"),
        ("write_file", "~/*", "~/notes/a", "~/.bashrc"),
        ("write_file", "~/.config/*", "~/.config/tool/a", "~/.config/autostart/a"),
        ("write_file", "{outside}/*", "{outside}/a", "{outside}/.git/config"),
        ("write_file", "{folder}/.git/info/*", ".git/info/exclude", ".git/config"),
    ],
)
def test_a_rule_for_a_folder_covers_a_guarded_path_only_by_naming_it(allows, tool, pattern, meant, other):
    assert allows(pattern, meant, tool)
    assert not allows(pattern, other, tool)
