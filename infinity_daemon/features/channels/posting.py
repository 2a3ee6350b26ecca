"""What sessions have for a channel, turned into messages in its outbox. This runs on whichever node has the thread."""

from collections.abc import Sequence
from contextlib import suppress

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.messages import Assistant, Entry, Result, User
from infinity_daemon.core.records import Notice
from infinity_daemon.errors import Damaged, NotFound
from infinity_daemon.features.channels.host import ChannelHost
from infinity_daemon.features.channels.settings import ChannelSettings
from infinity_daemon.features.channels.state import Binding, ChannelState, Owed, Subject, binding_of
from infinity_daemon.features.notifications.titles import notice_title
from infinity_daemon.system.base import System
from infinity_daemon.tools.jobs import JOB_HEADING

RECENT_MESSAGES = 20
MESSAGE_ID_PREFIX = "channel "
"""The start of the id of each message that has come through a channel."""


async def _is_muted(system: System, session_id: str) -> bool:
    """Return whether a session has last been written to from elsewhere. Others may read the chat."""
    return await system.values("channels", session_id, private=True).get("muted") is not None


def _is_from_elsewhere(message: User) -> bool:
    return not (message.id or "").startswith(MESSAGE_ID_PREFIX)


async def _is_muted_for(system: System, session_id: str, notice: Notice) -> bool:
    """Return the same for a notice. That can overtake the messages before it, so the latest of those decide."""
    reply_seq = int(notice.id.rpartition("@")[2]) if notice.about == "finished" else None
    root = await system.thread(session_id)
    for entry in reversed(await root.history(RECENT_MESSAGES, before=reply_seq)):
        if isinstance(entry.message, User):
            return _is_from_elsewhere(entry.message)
    return await _is_muted(system, session_id)


async def post_replies(
    system: System, state: ChannelState, binding: Binding, session_id: str, entries: Sequence[Entry]
) -> None:
    was_muted = await _is_muted(system, session_id)
    is_muted = was_muted
    for entry in entries:
        message = entry.message
        if isinstance(message, User):
            is_muted = _is_from_elsewhere(message)
        elif not is_muted and (text := _text_for_people(entry)):
            owed = Owed(
                id=f"reply {session_id} {entry.seq}",
                user=binding.user,
                place=binding.place,
                text=text,
                is_markdown=isinstance(message, Assistant),
                subject=Subject(thread_id=session_id, at=entry.at),
                at=entry.at,
            )
            await state.owe(owed)
    if is_muted != was_muted:
        values = system.values("channels", session_id, private=True)
        await (values.set("muted", b"yes") if is_muted else values.delete("muted"))


def _text_for_people(entry: Entry) -> str:
    if isinstance(entry.message, Result) and entry.text.startswith(JOB_HEADING):
        return entry.text.partition("\n")[0]  # A slip in a job's trigger has to be seen.
    if not isinstance(entry.message, Assistant):
        return ""
    return entry.text.strip() + ("\n\n(Interrupted.)" if entry.message.interrupted else "")


async def post_notice(
    system: System,
    host: ChannelHost,
    state: ChannelState,
    settings: ChannelSettings,
    thread_id: str | None,
    notice: Notice,
) -> None:
    """Owe a notice to the place of its session, or else to everyone. A chat hears all of its own session."""
    is_wanted = notice.about == "message" or notice.about in settings.on
    now = system.clock.now()
    owed = Owed(id=f"notice {notice.id}", text=notice.text, is_markdown=notice.about in ("finished", "message"), at=now)
    if thread_id is None:
        if is_wanted:
            await state.owe(owed.model_copy(update={"title": await notice_title(system, "", notice)}))
        return
    session_id = session_of(thread_id)
    with suppress(NotFound, Damaged):  # It has just been deleted.
        binding = await binding_of(system, session_id).get(session_id)
        is_in_chat = (
            binding is not None
            and binding.channel == state.name
            and await state.admits(settings.users, binding.user)
            and not await _is_muted_for(system, session_id, notice)
        )
        if is_in_chat and notice.about == "finished":
            return  # The reply itself is on its way.
        if not (is_wanted or is_in_chat):
            return
        changes: dict[str, object] = {"link": host.link_to(thread_id) or ""}
        if binding and is_in_chat and (binding.is_own or thread_id == session_id):
            changes |= {"user": binding.user, "place": binding.place}
        if not is_in_chat or thread_id != session_id:
            changes["title"] = await notice_title(system, session_id, notice)
        subject = Subject(thread_id=thread_id, notice=notice.text, at=now)
        if notice.about == "needs_input":
            # A notice has only the start of the question, and an approval must show all that will run.
            prompt = next((it for it in (await system.status(session_id)).prompts if it.id == notice.id), None)
            if prompt is None:
                return
            changes |= {"prompt": prompt, "text": ""}
            subject = Subject(thread_id=prompt.thread_id, prompt_id=prompt.id, at=now)
        await state.owe(owed.model_copy(update=changes | {"subject": subject}))
