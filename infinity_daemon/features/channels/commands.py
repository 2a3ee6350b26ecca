"""The commands of a chat. To add one, write its method and list it in `HELP`."""

import re
from collections.abc import Awaitable, Callable

from infinity_daemon.core.session_info import session_metadata
from infinity_daemon.core.values import clip
from infinity_daemon.errors import BadInput
from infinity_daemon.features.channels.context import ChannelContext
from infinity_daemon.features.channels.conversations import Conversations
from infinity_daemon.features.channels.service import Update

HELP = {
    "new": "start a new session",
    "stop": "cancel all that this session is doing",
    "status": "what it is doing, and what needs you",
    "jobs": "list the standing jobs",
    "model": "list the models, or name one to change to",
    "help": "this list",
}
LISTED_JOBS = 30
NO_SESSION = "There is no session here yet. Your next message starts one."


class Commands:
    def __init__(self, channel: ChannelContext, conversations: Conversations) -> None:
        self._channel = channel
        self._conversations = conversations

    async def take(self, update: Update) -> bool:
        """Run the command in a message, and return whether there was one. Any other text is for the agent."""
        found = re.fullmatch(r"[/!]([a-z]+)(?:@\w+)?(?:\s+(\S+))?", update.text.strip(), re.IGNORECASE)
        name = found[1].lower().replace("start", "help") if found else ""
        if found is None or name not in HELP or update.files:
            return False
        command: Callable[[Update, str], Awaitable[str]] = getattr(self, f"_{name}")
        await self._channel.tell(update, await command(update, found[2] or ""))
        return True

    def help(self) -> str:
        prefix = self._channel.service.command_prefix
        lines = [f"{prefix}{name}: {text}" for name, text in HELP.items()]
        return "\n".join(
            ["Write to me, or send a photo or a document. Reply to a notification to ask about it.", *lines]
        )

    async def _help(self, update: Update, _: str) -> str:
        return self.help()

    async def _new(self, update: Update, _: str) -> str:
        await self._conversations.begin(update)
        return "This is a new session. The last one keeps its jobs."

    async def _stop(self, update: Update, _: str) -> str:
        session = await self._conversations.find(update)
        if session is None:
            return NO_SESSION
        await session.stop()
        return "Stopped. A message resumes it."

    async def _status(self, update: Update, _: str) -> str:
        lines = [NO_SESSION]
        if session := await self._conversations.find(update):
            status = await session.status()
            lines = [f"{status.info.title or 'This session'} ({status.id}): {status.status.replace('_', ' ')}."]
            lines += [status.error] if status.error else []
            lines.append(f"Model: {status.info.model}" if status.info.model else "")
        asking = await self._channel.system.sessions_with_prompts()
        lines += [f"Needs an answer: {clip(status.info.title, 60)} ({status.id})" for status in asking[:10]]
        return "\n".join(filter(None, [*lines, *self._channel.system.warnings()]))

    async def _jobs(self, update: Update, _: str) -> str:
        steering = self._channel.host.jobs
        page = await steering.page(LISTED_JOBS) if steering else None
        if page is None or not (page.jobs or page.problems):
            return "There are no jobs. Ask for one, as in: brief me at 07:30 on weekdays."
        lines = [
            f"{job.id}: {job.status.replace('_', ' ')}. {job.trigger}. {job.error or ''}".strip() for job in page.jobs
        ]
        return "\n".join([*lines, *page.problems, *(["`infinity jobs` lists the rest."] if page.next else [])])

    async def _model(self, update: Update, name: str) -> str:
        models = self._channel.host.models
        if models is None:
            raise BadInput("There is only one model here.")
        session = await self._conversations.find(update)
        if name:
            await models.check(name)
            session = session or await self._conversations.begin(update)
            await session.set_metadata(**session_metadata(model=name))
            return f"Using {name} from the next round."
        current = (session and (await session.session()).model) or models.default()
        names = dict.fromkeys([*models.names(), current])
        return "\n".join(f"{'▸' if choice == current else '•'} {choice}" for choice in names)
