"""`create_webhook`: an unguessable URL on the callback server. Nothing is stored for it but its subscription.

The URL is `/<kind>/<thread>/<call>/<token>`, and its token covers the other three parts. The kind says which secret
deliveries are signed with: `hooks` for none, `signed-hooks` for one that we derive, and `signed-hooks-NAME` for the
user's variable WEBHOOK_SECRET_NAME.
"""

import asyncio
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from aiohttp import web

from infinity_daemon.core.inputs import CallEvent, ToolResult
from infinity_daemon.core.job_values import Trigger
from infinity_daemon.core.runs import LONGEST_CAUSE
from infinity_daemon.core.session_info import SessionInfo
from infinity_daemon.core.values import clip
from infinity_daemon.errors import InfinityError, NotFound, Unavailable
from infinity_daemon.features.webhooks import senders
from infinity_daemon.features.webhooks.body import readable_body
from infinity_daemon.features.webhooks.senders import Delivery
from infinity_daemon.net.routes import route
from infinity_daemon.net.serving import LARGE_BODY_BYTES, Forbidden, read_body, same_secret
from infinity_daemon.system.base import System
from infinity_daemon.system.callback_address import CallbackAddress
from infinity_daemon.system.features import Feature
from infinity_daemon.tools.base import Arguments, Tool, ToolContext, ToolError, addressed, delivery_id
from infinity_daemon.tools.fencing import fenced_as_outside_data
from infinity_daemon.tools.jobs import JOB_PARAMETERS, JobDesk, JobTool

SECRET_VARIABLE_PREFIX = "WEBHOOK_SECRET_"
"""The model can name no other variable, and child processes get none of these."""
UNSIGNED = "hooks"
SIGNED = "signed-hooks"
ROUTE = f"/{{kind:{UNSIGNED}|{SIGNED}[-A-Z0-9_]*}}/{{thread}}/{{call}}/{{token}}"


class Gone(InfinityError):
    code = "gone"
    status = 410


class _Hook(NamedTuple):
    """The parts of a webhook's URL that come before its token."""

    kind: str
    thread_id: str
    call_id: str

    @property
    def secret_variable(self) -> str | None:
        """The variable that holds its secret, if the user gives that."""
        if self.kind in (UNSIGNED, SIGNED):
            return None
        return SECRET_VARIABLE_PREFIX + self.kind.removeprefix(f"{SIGNED}-")


class CreateWebhook(JobTool):
    name = "create_webhook"
    description = (
        "Make a job with a secret URL for another system to POST to, and give that to the user. "
        "A new child thread handles each delivery."
    )
    parameters = {
        "type": "object",
        "properties": {
            "signed": {"type": "boolean", "description": "Require signatures, with a secret made here."},
            "secret_name": {
                "type": "string",
                "pattern": "^[A-Za-z0-9_]{1,30}$",
                "description": "If the sender makes the secret, as Stripe does: a name for it, such as STRIPE.",
            },
            **JOB_PARAMETERS,
        },
    }
    durable = True

    def __init__(self, callbacks: CallbackAddress, desk: JobDesk) -> None:
        super().__init__(desk)
        self._callbacks = callbacks

    def trigger_of(self, args: Arguments, thread_id: str, call_id: str) -> Trigger:
        hook = _Hook(_kind_for(args), thread_id, call_id)
        words = "When its webhook is called" if hook.kind == UNSIGNED else "When its webhook gets a signed call"
        return Trigger(words=words, address=tuple(hook))

    async def execute_synchronous(
        self, args: Arguments, id: str, call_id: str | None, context: ToolContext
    ) -> ToolResult:
        hook = _Hook(_kind_for(args), context.thread_id, id)
        url = await self._callbacks.url_for(*hook)
        if url is None:
            raise ToolError("No webhook can be made: the callback server is not listening.")
        text = f"The webhook is {url}"
        if hook.kind == UNSIGNED:
            return await self.make_job(args, id, context, text)
        if hook.secret_variable:
            text += f"\nThe user must not tell you its secret. {_how_to_set(hook.secret_variable)}"
            return await self.make_job(args, id, context, text)
        for_the_user = f"{text}\nIts secret is {await _derived_secret(self._callbacks, hook)}"
        text += "\nThe user can see its secret with `infinity show`. You cannot."
        result = await self.make_job(args, id, context, text)
        return result.model_copy(update={"display": ({"type": "text", "content": for_the_user},)})


class Webhooks(Feature):
    name = "webhooks"

    def __init__(self, system: System, desk: JobDesk, read_variable: Callable[[str], str | None]) -> None:
        """`read_variable` returns the present value of a user's variable."""
        self._system = system
        self._callbacks = system.callbacks
        self._read_variable = read_variable
        self._tools = [CreateWebhook(system.callbacks, desk)]

    def tools(self, session: SessionInfo) -> Sequence[Tool]:
        return self._tools

    def secret_variables(self) -> Iterable[str]:
        return [name for name in os.environ if name.startswith(SECRET_VARIABLE_PREFIX)]

    @route(f"POST {ROUTE}", server="callbacks")
    async def receive(self, kind: str, thread: str, call: str, token: str, request: web.Request) -> web.Response:
        hook = _Hook(kind, thread, call)
        if not same_secret(token, await self._callbacks.token(*hook)):
            raise Forbidden("This URL's token is wrong.")
        delivery = Delivery(request.headers, await read_body(request), self._system.clock.now())
        if not await self._is_subscribed(hook):
            raise Gone("This webhook has been cancelled.")
        if hook.kind != UNSIGNED and not senders.is_signed(delivery, await self._secret(hook)):
            raise Forbidden("The signature is missing, does not fit the body, or is over five minutes old.")

        if len(delivery.body) > LARGE_BODY_BYTES:
            payload = await asyncio.to_thread(readable_body, delivery.body, request.content_type, request.charset)
        else:
            payload = readable_body(delivery.body, request.content_type, request.charset)
        cause = clip(", ".join(["A delivery", *senders.event_headers(delivery)]), LONGEST_CAUSE)
        event = CallEvent(call=hook.call_id, result=ToolResult(text=_event_text(delivery, payload)), cause=cause)
        event_id = delivery_id(hook.call_id, hook.kind, senders.retry_id(delivery))
        await self._system.send(addressed(hook.thread_id, event, event_id))
        return web.json_response({}, status=202)

    async def _secret(self, hook: _Hook) -> str:
        """Return the secret that deliveries are signed with. Raises Unavailable while the user has not given it."""
        variable = hook.secret_variable
        if variable is None:
            return await _derived_secret(self._callbacks, hook)
        secret = (self._read_variable(variable) or "").strip()
        reason = f"Its webhook refuses deliveries for want of its secret. {_how_to_set(variable)}"
        with suppress(NotFound):  # A subscription of format 1 is about to become a job.
            await self._system.job(hook.thread_id, hook.call_id).report("trigger", None if secret else reason)
        if not secret:
            raise Unavailable("This webhook has no secret yet. Try again later.")
        return secret

    async def _is_subscribed(self, hook: _Hook) -> bool:
        try:
            thread = await self._system.thread(hook.thread_id)
            calls = await thread.subscriptions()
        except NotFound:
            return False
        # A named job keeps its call through edits, so an address from before it wanted signatures must end.
        wanted = (hook.call_id, CreateWebhook.name, hook.kind)
        return any((call.id, call.name, _kind_for(call.arguments)) == wanted for call in calls)


async def _derived_secret(callbacks: CallbackAddress, hook: _Hook) -> str:
    return f"hook_secret_{await callbacks.token('secret', *hook)}"


def _kind_for(args: Arguments) -> str:
    if args.get("secret_name"):
        name = args["secret_name"].upper().removeprefix(SECRET_VARIABLE_PREFIX)
        return f"{SIGNED}-{name}"
    return SIGNED if args.get("signed") else UNSIGNED


def _how_to_set(variable: str) -> str:
    return f'It belongs in environment.toml, beside config.toml, as {variable} = "...". That needs no restart.'


def _event_text(delivery: Delivery, payload: str) -> str:
    return fenced_as_outside_data("A webhook delivery.", "\n".join([*senders.event_headers(delivery), payload]))
