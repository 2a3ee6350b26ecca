"""`infinity answer`: answers a session's open prompts, or prints them."""

from contextlib import suppress
from functools import partial

import click

from infinity_daemon.client import Client
from infinity_daemon.client.types import Prompt
from infinity_daemon.errors import BadInput, NotFound
from infinity_daemon.frontends.cli.commands.options import json_option, session_argument
from infinity_daemon.frontends.cli.exits import Exit
from infinity_daemon.frontends.cli.keyboard import Keyboard
from infinity_daemon.frontends.cli.prompts import (
    denies,
    describe_answer,
    open_prompt_lines,
    parse_answer,
    prompt_lines,
    takes_answer,
)
from infinity_daemon.frontends.cli.terminal import stderr, stdout
from infinity_daemon.frontends.cli.text_input import typed_text


@click.command()
@session_argument
@click.argument("choice", required=False)
@click.option("--prompt", "prompt_id", metavar="ID", help="Which prompt, when several are open.")
@click.option("--reason", metavar="TEXT", help="Deny the call, and tell the agent why.")
@json_option
def answer(name: str, choice: str | None, prompt_id: str | None, reason: str | None, as_json: bool) -> Exit:
    """Answer a session's question, or approve a call.

    CHOICE is a number from 1, the start of a choice, or the text that a question asks for. Without it, the open prompts
    are asked on the terminal, or else printed.
    """
    client = Client()
    session, _ = client.find_thread(name)
    prompts = [prompt for prompt in session["prompts"] if prompt_id in (None, prompt["id"])]
    if not prompts:
        lacking = "such open prompt" if prompt_id else "open prompt"
        raise NotFound(f"Session {session['id']} has no {lacking}. See `infinity show`.")
    answerable = [prompt for prompt in prompts if takes_answer(prompt)]

    if answerable and (choice is not None or reason is not None):
        if len(answerable) > 1:
            raise BadInput(f"Several prompts are open. Add --prompt ID; `infinity show {session['id']}` lists them.")
        _answer_with(client, answerable[0], typed_text(choice or ""), reason, as_json)
        return Exit.OK
    if as_json:
        stdout.json({"prompts": prompts})
        return Exit.NEEDS_INPUT
    keyboard = Keyboard.find()
    if keyboard is None or not answerable:
        stdout.lines(open_prompt_lines(session))
        return Exit.NEEDS_INPUT
    for prompt in answerable:
        if not _is_open(client, session["id"], prompt):
            continue  # An earlier answer has settled it.
        stderr.lines(prompt_lines(prompt))
        with suppress(NotFound):
            given = keyboard.read_answer(prompt, partial(_is_open, client, session["id"], prompt))
            client.answer(prompt["id"], given.selected, reason=given.reason)
    return Exit.OK


def _is_open(client: Client, session_id: str, prompt: Prompt) -> bool:
    return prompt in client.session(session_id)["prompts"]


def _answer_with(client: Client, prompt: Prompt, choice: str, reason: str | None, as_json: bool) -> None:
    given = parse_answer(prompt, choice)
    if reason is not None:
        if not denies(prompt, given.selected):
            raise BadInput("Only the denial of a call takes a reason. Leave out --reason, or choose deny.")
        given = given._replace(reason=typed_text(reason))
    client.answer(prompt["id"], given.selected, reason=given.reason)
    if as_json:
        stdout.json({"id": prompt["id"], "selected": given.selected})
    else:
        stderr.line(f"Answered: {describe_answer(prompt, given)}")
