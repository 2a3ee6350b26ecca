"""`read_line`: a shell line as the simple commands in it. All that reads a command starts here.

tree-sitter finds the words and operators. It is made for editors, and differs from bash in places: it drops an escaped
space, and joins some lines. So a line is *plain* only if each word, and all that lies between the words, is also what
bash takes it for. Only a plain line is fit to allow by. Any other is read as well as may be, which is fit to refuse by.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from infinity_daemon.tools.shell_words import Word, read_word

if TYPE_CHECKING:
    from tree_sitter import Language, Node

LONGEST_PARSED_LINE = 10_000
"""The parser's time can grow with the square of a line's length."""
KEYWORDS = frozenset(
    {"!", "{", "}", "[[", "]]", "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for", "function", "if"}
    | {"in", "select", "then", "time", "until", "while"}
)

_JOINERS = ("&&", "||", ";", "|", "|&")
_WORD_NODES = ("concatenation", "string", "simple_expansion", "expansion", "variable_assignment", "brace_expression")
_SUBSTITUTION_NODES = ("command_substitution", "process_substitution")
_OPERATOR = re.compile(r"[;&|()`]+|\$\(+|[<>]\(")
_REDIRECTION = re.compile(r"&?[<>]+[&|]?")
_HARMLESS_REDIRECTION = re.compile(r"[12]?>&[12]|(?:[12&]?>>?|<)/dev/null")
_BLANKS = re.compile(r"(?:[ \t\n]|(?<=[ \t])\\\n)*+")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_ROUGH_TOKEN = re.compile(r"(?P<operator>[;&|()`\n])|(?P<redirection>[<>]+)|(?P<word>[^\s;&|()`<>]+)")


class Redirection(NamedTuple):
    operator: str
    """The operator as written, with any descriptor's number in front, as in `2>>`."""
    target: Word


@dataclass(slots=True)
class Command:
    """A simple command: one part of a list or a pipeline."""

    joiner: str
    """The operator in front of it. A line's start and a line's end count as `;`."""
    words: list[Word] = field(default_factory=list)
    redirections: list[Redirection] = field(default_factory=list)
    """Less those that only join or discard streams, such as `2>&1` and `>/dev/null`."""

    @property
    def arguments(self) -> list[str]:
        """The program and its arguments, without the assignments and keywords in front."""
        for index, word in enumerate(self.words):
            if not _may_precede_program(word):
                return [word.text for word in self.words[index:]]
        return []

    @property
    def words_and_targets(self) -> list[Word]:
        return [*self.words, *(redirection.target for redirection in self.redirections)]


class ShellLine(NamedTuple):
    commands: tuple[Command, ...]
    """In a line that is not plain, these include whatever may be one, such as the lines of a here-document."""
    is_plain: bool
    """True if it is simple commands, joined by `&&`, `||`, `;`, `|` or line ends, and all its words are plain."""


class _Token(NamedTuple):
    kind: str
    """One of "word", "operator", "redirection" and "comment"."""
    start: int
    end: int


def read_line(line: str) -> ShellLine:
    """Return the commands in a line. They are shared between callers, so do not change them."""
    if len(line) > LONGEST_PARSED_LINE:
        return ShellLine(tuple(_rough_commands(line)), is_plain=False)
    return _read_with_parser(line)


def plain_commands(line: str) -> tuple[Command, ...]:
    """Return the commands in a line, or none if it is not plain."""
    if len(line) > LONGEST_PARSED_LINE:
        return ()
    commands, is_plain = _read_with_parser(line)
    return commands if is_plain else ()


@lru_cache(16)  # One call's line is read by its rules, its tool and its offer.
def _read_with_parser(line: str) -> ShellLine:
    root = _parse(line)
    nodes = [root]
    reader = _Reader(line)
    for node in nodes:  # It grows by the substitutions that are found.
        reader.read(_tokens(node, nodes))
    commands = reader.commands
    if root.has_error or not reader.agrees_with_parser:
        commands += _rough_commands(line)
    is_sound = not root.has_error and not _CONTROL_CHARACTER.search(line)
    is_plain = is_sound and len(nodes) == 1 and reader.agrees_with_parser and reader.is_simple
    return ShellLine(tuple(commands), is_plain and bool(commands) and all(map(_is_plain, commands)))


def _may_precede_program(word: Word) -> bool:
    return word.is_assignment or word.code in KEYWORDS


def _is_plain(command: Command) -> bool:
    if not command.words or command.words[0].text in KEYWORDS:
        return False
    if any(redirection.operator.endswith("&") for redirection in command.redirections):
        return False  # Bash expands the target of `>&` twice.
    return all(word.is_plain for word in command.words_and_targets)


# The parser


@cache
def _bash() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def _parse(line: str) -> "Node":
    from tree_sitter import Parser

    # Its scanner is C that some characters beyond ASCII can crash, and that keeps here-documents in a small buffer.
    # So it is shown neither. A byte then also has the index of its character.
    shown = re.sub(r"[^\x01-\x7f]", "%", line).replace("<<<", "<  ").replace("<<", "< ")
    return Parser(_bash()).parse(shown.encode()).root_node


def _tokens(top: "Node", substitutions: list["Node"]) -> Iterator[_Token]:
    """Yield the tokens below a node, in order. Substitutions within its words are added to the list."""
    pending = top.children[::-1]
    while pending:
        node = pending.pop()
        if node.type in _WORD_NODES or node.type in _SUBSTITUTION_NODES:
            substitutions += _outermost_substitutions(node)
            yield _Token("word", node.start_byte, node.end_byte)
        elif node.child_count:
            pending += node.children[::-1]
        elif node.end_byte > node.start_byte:
            yield _token_of_leaf(node)


def _token_of_leaf(node: "Node") -> _Token:
    text = (node.text or b"").decode()
    if node.type == "comment":
        return _Token("comment", node.start_byte, node.end_byte)
    if _OPERATOR.fullmatch(text):
        return _Token("operator", node.start_byte, node.end_byte)
    return _Token("redirection" if _REDIRECTION.fullmatch(text) else "word", node.start_byte, node.end_byte)


def _outermost_substitutions(word: "Node") -> Iterator["Node"]:
    pending = [word]
    while pending:
        node = pending.pop()
        if node.type in _SUBSTITUTION_NODES:
            yield node
        else:
            pending += node.children


def _rough_commands(line: str) -> list[Command]:
    """Return what may be commands in a line that the parser cannot be trusted with. Quotes hide nothing here."""
    line = re.sub(r"""\\\n|['"\\]""", "", line)
    reader = _Reader(line)
    reader.read(_Token(found.lastgroup or "", *found.span()) for found in _ROUGH_TOKEN.finditer(line))
    return reader.commands


# From tokens to commands


class _Reader:
    """Groups tokens into commands. The parser's own groups will not do: it gives a redirection the words after it."""

    def __init__(self, line: str) -> None:
        self._line = line
        self._commands: list[Command] = []
        self._redirection = ""
        """The operator that waits for its target."""
        self.agrees_with_parser = True
        """False once the shell may split the line elsewhere than the parser has."""
        self.is_simple = True
        """False once there is an operator that does more than join two commands."""

    @property
    def commands(self) -> list[Command]:
        return [command for command in self._commands if command.words or command.redirections]

    def read(self, tokens: Iterator[_Token]) -> None:
        is_whole_line = not self._commands
        self._commands.append(Command(";"))
        end = 0 if is_whole_line else None
        for token in self._joined(tokens):
            self._take_gap(token.start if end is None else end, token.start)
            self._take(token)
            end = token.end
        if is_whole_line:
            self._take_gap(end or 0, len(self._line))
        self._end_command(";")

    def _joined(self, tokens: Iterator[_Token]) -> list[_Token]:
        """Join the words that touch, and give each redirection the number that touches it."""
        joined: list[_Token] = []
        for token in tokens:
            self.agrees_with_parser &= self._line[token.start] not in " \t\n"
            last = joined[-1] if joined else None
            if last and last.kind == "word" and last.end == token.start:
                is_descriptor = token.kind == "redirection" and self._is_descriptor(last, token)
                if token.kind == "word" or is_descriptor:
                    token = token._replace(start=joined.pop().start)
            joined.append(token)
        return joined

    def _is_descriptor(self, word: _Token, redirection: _Token) -> bool:
        number = self._line[word.start : word.end]
        return bool(re.fullmatch(r"[0-9]+|\{.*\}", number)) and self._line[redirection.start] != "&"

    def _take_gap(self, start: int, end: int) -> None:
        gap = self._line[start:end]
        self.agrees_with_parser &= bool(_BLANKS.fullmatch(gap.replace("<", " ")))
        self.is_simple &= "<" not in gap  # It is the rest of a `<<`, which the parser was not shown.
        if "\n" in gap.replace("\\\n", "") and (self._commands[-1].words_and_targets or self._redirection):
            self._end_command(";")

    def _take(self, token: _Token) -> None:
        text = self._line[token.start : token.end]
        command = self._commands[-1]
        match token.kind:
            case "comment":
                self.agrees_with_parser &= token.start == 0 or self._line[token.start - 1] in " \t\n"
            case "operator":
                self.is_simple &= text in _JOINERS and bool(command.words)
                self._end_command(text)
            case "redirection":
                self.is_simple &= not self._redirection
                self._redirection = text
            case "word":
                self._take_word(command, token)

    def _take_word(self, command: Command, token: _Token) -> None:
        may_assign = not self._redirection and all(map(_may_precede_program, reversed(command.words)))
        word = read_word(self._line, token.start, token.end, may_assign=may_assign)
        self.agrees_with_parser &= self._line[token.start] != "#"
        if not self._redirection:
            command.words.append(word)
        elif not _HARMLESS_REDIRECTION.fullmatch(self._redirection + word.code):
            command.redirections.append(Redirection(self._redirection, word))
        self._redirection = ""

    def _end_command(self, joiner: str) -> None:
        self.is_simple &= not self._redirection
        self._redirection = ""
        self._commands.append(Command(joiner))
