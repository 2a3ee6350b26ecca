"""The three functions of an agent: one runs steps, one passes timers on, and one takes RAP callbacks."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from infinity_daemon.aws.events import Handler, UrlRequest, respond, take_batch
from infinity_daemon.aws.queue import LONGEST_DELAY_SECONDS
from infinity_daemon.aws.services import Json
from infinity_daemon.aws.stack import Stack
from infinity_daemon.core.inputs import InputMessage, Wake
from infinity_daemon.errors import LimitExceeded, NotFound
from infinity_daemon.rap.callbacks import CallbackPath
from infinity_daemon.system.builder import AgentSystemBuilder
from infinity_daemon.system.callback_address import CallbackAddress
from infinity_daemon.system.step_mode import AgentSystem

logger = logging.getLogger(__name__)
STEP_SECONDS = 60
"""How long a step begins new rounds. No input reaches its thread meanwhile, not even a stop, so this is short."""


class QueueHandler(Handler):
    """Runs the steps for a batch of the input queue."""

    def __init__(self, stack: Stack, agent: Callable[[Stack], Awaitable[AgentSystemBuilder]]) -> None:
        """`agent` is called at the first batch, and starts from `stack.builder`."""
        self._stack = stack
        self._agent = agent
        self._system: AgentSystem | None = None
        self._building = asyncio.Lock()

    async def handle(self, event: Json, seconds_left: float) -> Json:
        step = partial(self._step, min(STEP_SECONDS, seconds_left / 2))
        return await take_batch(self._stack.inputs, event, seconds_left, step)

    async def _step(self, seconds: float, messages: list[str | bytes]) -> None:
        async with self._building:
            if self._system is None:
                self._system = (await self._agent(self._stack)).build()
        inputs = list(map(InputMessage.model_validate_json, messages))
        try:
            await self._system.step(inputs, seconds=seconds)
        except LimitExceeded as error:
            # What would make room, such as an answer or a resume, may be behind them. So they step aside.
            logger.warning("Inputs are put off: %s", error)
            for message in inputs:
                await self._stack.timers.send_later(message.model_dump(mode="json"), LONGEST_DELAY_SECONDS)


class TimerHandler(Handler):
    """Moves timers, and inputs that were put off, from the delay queue to the input queue once they are due."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack

    async def handle(self, event: Json, seconds_left: float) -> Json:
        return await take_batch(self._stack.timers, event, seconds_left, self._pass_on)

    async def _pass_on(self, messages: list[str | bytes]) -> None:
        for message in map(InputMessage.model_validate_json, messages):
            await self._stack.sender.send(message, message.content.at if isinstance(message.content, Wake) else None)


class CallbackHandler(Handler):
    """Takes RAP callbacks at a Function URL, and says 200 once one is on the input queue."""

    def __init__(self, stack: Stack) -> None:
        self._sender = stack.sender
        self._address = CallbackAddress(stack.conversations, None, None)

    async def handle(self, event: Json, seconds_left: float) -> Json:
        return await respond(self._receive(UrlRequest.of(event)))

    async def _receive(self, request: UrlRequest) -> Json:
        parts = request.path.split("/")[1:]
        if request.method != "POST" or len(parts) != len(CallbackPath._fields):
            raise NotFound("This address takes only RAP callbacks.")
        path = CallbackPath(*parts)
        await path.check(self._address)
        await self._sender.send(path.message_of(request.body, request.headers.get("idempotency-key")))
        return {}
