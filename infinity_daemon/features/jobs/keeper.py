"""`JobKeeper`: brings a named job in line with its definition. Doing so again changes nothing."""

import json
import os
from contextlib import suppress
from difflib import get_close_matches
from itertools import count

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.job_values import Trigger
from infinity_daemon.core.session_info import session_metadata
from infinity_daemon.errors import BadInput, Conflict, NotFound
from infinity_daemon.features.jobs.definition import JobDefinition, ToolCall
from infinity_daemon.features.jobs.directory import Entry, JobDirectory, slug_of
from infinity_daemon.features.skills.feature import Skills
from infinity_daemon.system.base import System
from infinity_daemon.system.handle import call_id_for
from infinity_daemon.tools.base import ToolError
from infinity_daemon.tools.config import TOOLS_OF_EVERY_RUN
from infinity_daemon.tools.permissions import Permissions

LONGEST_NAME = 100


def check_name(name: str) -> None:
    is_plain = name.isprintable() and name == name.strip() and not name.startswith(".") and "/" not in name
    if not is_plain or not 1 <= len(name) <= LONGEST_NAME:
        raise BadInput(f"A job's name has 1 to {LONGEST_NAME} characters, no slash, and no dot or space at its start.")


class JobKeeper:
    def __init__(self, system: System, directory: JobDirectory) -> None:
        self._system = system
        self._directory = directory

    async def put(self, name: str, definition: JobDefinition, *, has_file: bool) -> str | None:
        """Make or change a job, and return why it cannot work, if so. It is then `failing`, and wants another try."""
        check_name(name)
        trigger = definition.trigger(self._system.clock.timezone)
        entry = await self._entry_for(name, definition)
        entry = await self._directory.with_check(entry, trigger.check if isinstance(trigger, Trigger) else None)
        entry = entry.model_copy(update={"has_file": has_file, "is_removed": False})
        await self._directory.store(entry)
        job = self._directory.handle(entry)
        if isinstance(trigger, Trigger):
            await job.configure(definition.settings(name), trigger)
            await self._directory.store(entry)  # Its checker may have looked before the job was there.
            problem = await self._problem_with(entry, definition)
        else:
            await job.configure(definition.settings(name))
            # A webhook takes deliveries, and keeps them, even while no run could deal with them.
            refusal = await self._subscribe(entry, trigger, definition)
            problem = await self._problem_with(entry, definition) or refusal
        await job.report("setup", problem)
        return problem

    async def remove(self, entry: Entry) -> None:
        """Stop a named job. Its session stays, so that it has its notes and runs again if it comes back."""
        if await self._directory.view(entry):
            with suppress(NotFound):
                await self._directory.handle(entry).control("remove")
        await self._directory.store(entry.model_copy(update={"is_removed": True, "subscribed": None}))

    async def rename(self, old_name: str, name: str, definition: JobDefinition) -> bool:
        """Have the next `put` of this name take over the job `old_name`, if that has the same settings."""
        entry = await self._directory.get(old_name)
        job = entry and await self._directory.view(entry)
        if not entry or not job or job.settings != definition.settings(old_name):
            return False
        if (await (await self._system.thread(entry.thread)).session()).folder != definition.real_folder:
            return False
        await self._directory.store(entry.model_copy(update={"id": name}))
        await self._directory.drop(entry)
        return True

    async def _entry_for(self, name: str, definition: JobDefinition) -> Entry:
        """Return where the job is or is to be, with that session made and in the job's folder."""
        system = self._system
        entry = await self._directory.get(name)
        if entry and entry.node != system.node and not entry.is_removed:
            raise Conflict(f"The node {entry.node} has a job {name} already. Rename this one, or remove that.")
        metadata = system.metadata_for(definition.real_folder)
        if entry is None or not await self._is_open(entry.thread):
            session_id = await self._session_for(name)
            await system.launch(metadata | session_metadata(title=f"Job {name}"), id=session_id)
            entry = Entry(id=name, thread=session_id, call=call_id_for(session_id, "job"))
        root = await system.thread(session_of(entry.thread))
        stored = await root.metadata()
        folder = (await root.session()).folder
        if folder != definition.real_folder and entry.call != call_id_for(root.id, "job"):
            raise BadInput(
                f"The job was made in a conversation, and shares its folder, {folder}. "
                "For another folder, copy the file under a new name and remove this one."
            )
        if any(stored.get(key) != value for key, value in metadata.items()):
            await root.set_metadata(**metadata)
        return entry.model_copy(update={"node": system.node})

    async def _session_for(self, name: str) -> str:
        """Return the id of a new job's session. A job that has been renamed keeps the one of its old name."""
        session_id = f"job-{slug_of(name)}"
        for number in count(2):
            try:
                jobs = await (await self._system.thread(session_id)).jobs()
            except NotFound:
                break
            if all(job.settings.name in (name, None) for job in jobs):
                break
            session_id = f"job-{slug_of(name)}-{number}"
        return session_id

    async def _is_open(self, thread_id: str) -> bool:
        with suppress(NotFound):
            status = await (await self._system.thread(thread_id)).status()
            return any(thread.id == thread_id and thread.status != "closed" for thread in status.threads)
        return False

    async def _subscribe(self, entry: Entry, call: ToolCall, definition: JobDefinition) -> str | None:
        """Make the job's subscription, unless it has that. Returns why it cannot be made, if so."""
        wanted = json.dumps(call, sort_keys=True)
        job = await self._directory.handle(entry).view()
        if job.tool == call.tool and entry.subscribed == wanted:
            return None
        if definition.watched_path and not os.path.exists(definition.watched_path):
            return f"{definition.watched_path} does not exist. Make it, or correct watch."
        thread = await self._system.thread(entry.thread)
        try:
            await thread.subscribe(call.tool, call.arguments, call_id=entry.call)
        except ToolError as error:
            return str(error)
        except BadInput as error:
            return f"{error} Its trigger needs tools.bundled."
        await self._directory.store(entry.model_copy(update={"subscribed": wanted}))
        return None

    async def _problem_with(self, entry: Entry, definition: JobDefinition) -> str | None:
        if not os.path.isdir(definition.real_folder):
            return missing_folder(definition.real_folder)
        try:
            await self._directory.check_model(definition.model)
        except BadInput as error:
            return str(error)
        return await self.problem_with_skills(definition) or await self._unknown_tool(entry, definition)

    async def problem_with_skills(self, definition: JobDefinition) -> str | None:
        """Say why a job's runs cannot have the skills that it names, if so."""
        if not definition.skills:
            return None
        for feature in self._system.features:
            if isinstance(feature, Skills):
                return await feature.problem_with_job(definition.real_folder, definition.skills)
        return "The job names skills, and this system has none. Add the feature Skills."

    async def _unknown_tool(self, entry: Entry, definition: JobDefinition) -> str | None:
        """Say which name in the job's tools and rules is no tool's. A slip there would allow or forbid nothing."""
        patterns = [*(definition.tools or ()), *Permissions(definition.allow, definition.deny).tool_patterns]
        names = [pattern for pattern in patterns if "*" not in pattern and pattern not in TOOLS_OF_EVERY_RUN]
        known = await (await self._system.thread(entry.thread)).tool_names() if names else []
        for name in names:
            if name not in known:
                hints = [f" Did you mean {close}?" for close in get_close_matches(name, known, n=1)]
                return f"Its tools or rules name {name}, and there is no such tool.{''.join(hints)}"
        return None


def missing_folder(folder: str) -> str:
    return f"The job's folder, {folder}, does not exist. Make it, or correct folder."
