"""`Copies`: the two tools behind `spawn_thread(isolated=true)`, which make a child's copy and merge it back."""

from collections.abc import Awaitable, Callable
from functools import partial

from infinity_daemon.core.ids import parent_of, session_of
from infinity_daemon.core.values import clip
from infinity_daemon.tools.base import Tool, ToolContext, ToolError
from infinity_daemon.tools.blocking import run_in_thread
from infinity_daemon.tools.function import tool
from infinity_daemon.workspace.changes.applying import Applied, Applying, Series, is_outside, net_change
from infinity_daemon.workspace.changes.copying import copy_folder
from infinity_daemon.workspace.changes.reading import describe, describe_some, patch_for, worth_showing
from infinity_daemon.workspace.changes.record import FolderRecord
from infinity_daemon.workspace.changes.records import ChangeRecords
from infinity_daemon.workspace.changes.values import GIT_HISTORY, IGNORED, Change, Selection, Step
from infinity_daemon.workspace.own_changes import OwnChanges
from infinity_daemon.workspace.policy import Boundary, PathJudge

NAMED_CHANGES = 30
LONGEST_DIFFS = 12_000
NEVER_MERGED = (IGNORED, GIT_HISTORY)
MERGED = 0
"""What a copy's record has in `undone_by` for a change that the parent has got."""


class Copies:
    def __init__(
        self,
        records: ChangeRecords | None,
        own_changes: OwnChanges,
        boundary_of: Callable[[str], Awaitable[Boundary | None]],
    ) -> None:
        """`boundary_of` returns what a thread may write, or None if it has no folder."""
        self._given_records = records
        self._own_changes = own_changes
        self._boundary_of = boundary_of
        self._tools: dict[str, Tool] = {"copy_folder": self.copy_folder, "merge_copy": self.merge_copy}
        for made in self._tools.values():
            made.is_local = True

    def holder(self, call_id: str, name: str) -> Tool | None:
        """Return one of the tools, for the one call that the core makes of it. No model can make that."""
        return self._tools.get(name) if call_id == name else None

    @property
    def _records(self) -> ChangeRecords:
        if self._given_records is None:
            raise ToolError("This workspace has no place for copies. Do without `isolated`.")
        return self._given_records

    async def _places(self, child_id: str) -> tuple[Boundary, str, str]:
        """Return the parent's boundary, its real folder, and the path of the copy."""
        records = self._records
        parent = await self._boundary_of(parent_of(child_id) or "")
        child = await self._boundary_of(child_id)
        if parent is None or child is None:
            raise ToolError("The session has no folder. Do without `isolated`.")
        folder, copy = await run_in_thread(lambda: (parent.folder, child.folder))
        assert copy.startswith(records.path)
        return parent, folder, copy

    @tool(idempotent=True)
    async def copy_folder(self, call: ToolContext) -> str:
        """Make the calling child's copy."""
        parent, folder, copy = await self._places(call.thread_id)

        def make(record: FolderRecord) -> list[str]:
            with record.held():  # No file tool writes meanwhile.
                return copy_folder(folder, copy, {*parent.hidden, self._records.path})

        linked = await self._records.use(folder, make)
        text = (
            f"Your file tools and commands now work in {copy}, a private copy of {folder}. Use relative paths. "
            "The files that you change are merged into your parent's when you close; commits and ignored files are not."
        )
        if linked:
            text += f" These are shared with your parent, so leave them as they are: {clip(', '.join(linked), 500)}."
        return text

    @tool(idempotent=True)
    async def merge_copy(self, call: ToolContext, has_finished: bool) -> str:
        """Bring the calling child's changes into its parent's folder, or keep its copy."""
        parent, folder, copy = await self._places(call.thread_id)
        records = self._records
        merge = _Merge(call.thread_id, parent, records.of(folder), self._own_changes)
        text, is_needed = await records.use(copy, partial(merge.run, has_finished))
        if not is_needed:
            await records.remove_copy(copy)
            return text
        await records.keep_copy(copy)
        return f"{text}\nIts copy is kept in {copy}"


class _Merge:
    """One merge. It blocks."""

    def __init__(self, child_id: str, boundary: Boundary, parent: FolderRecord, own_changes: OwnChanges) -> None:
        self._child_id = child_id
        self._boundary = boundary
        self._parent = parent
        self._own_changes = own_changes

    def run(self, has_finished: bool, copy: FolderRecord) -> tuple[str, bool]:
        """Return what to tell the parent, and whether the copy holds anything that the parent has not got."""
        with copy.opened() as store:
            recorded = list(store.changes(Selection()))[::-1]
            changes = [change for change in recorded if not change.is_undone and not is_outside(change)]
            if has_finished:
                left_out = [change for change in changes if change.gap in NEVER_MERGED]
                applied = self._apply(copy, [change for change in changes if change.gap not in NEVER_MERGED])
                return self._report(copy, applied, left_out), bool(applied.left or left_out)
        unmerged = [net_change(series) for series in worth_showing(changes)]
        if not unmerged:
            return "It changed no files.", False
        return f"It did not finish, so its changes were not merged:\n{describe_some(unmerged, NAMED_CHANGES)}", True

    def _apply(self, copy: FolderRecord, changes: list[Change]) -> Applied:
        parent = self._parent
        with copy.opened() as source, parent.opened() as store, parent.apart_from_commands():

            def settle(series: Series) -> None:
                with source.transaction():
                    source.set_undone(series, MERGED)

            with store.transaction():
                step = store.add_step(Step(self._child_id, "merge", "merge", parent.now()))
            applying = Applying(
                record=parent,
                step=step,
                content_of=source.content,
                objection_to=partial(self._objection_to, PathJudge(self._boundary, writing=True)),
                announce=partial(self._own_changes.will_make, session_of(self._child_id), parent.folder),
                settle=settle,
            )
            applied = applying.run(changes)
            with store.transaction():
                store.end_step(step)
        return applied

    def _objection_to(self, judge: PathJudge, change: Change) -> str | None:
        """Refuse what the parent itself would have to ask for. In the copy, such a path may have looked harmless."""
        for path in change.paths:
            if objection := judge.judge(self._parent.real(path), follows_last_link=False).objection:
                return f"it {objection}, so it needs the user's approval"
        if change.after and change.after.kind == "link" and judge.contains_protected(self._parent.real(change.path)):
            return "a link there could make programs run, so it needs the user's approval"
        if change.origin is None:
            return None
        origin = self._parent.real(change.origin)
        verdicts = [judge.judge_below(origin, self._parent.real(path)) for path in change.paths]
        return next((f"{it.real_path} {it.objection}" for it in verdicts if it.objection), None)

    def _report(self, copy: FolderRecord, applied: Applied, left_out: list[Change]) -> str:
        with self._parent.opened() as store:
            # From the record, which also has what was merged before a crash.
            recorded = list(store.changes(Selection(self._child_id)))[::-1]
        merged = [net_change(series) for series in worth_showing(recorded)]
        if not (merged or applied.left or left_out):
            return "It changed no files."
        parts = []
        if merged:
            parts.append(f"Merged into your files:\n{describe_some(merged, NAMED_CHANGES)}")
        if left_out:
            named = describe_some(list({change.path: change for change in left_out}.values()), NAMED_CHANGES)
            parts.append(f"Not merged, being ignored files or git's history:\n{named}")
        if applied.left:
            with copy.opened() as source:
                conflicts = [
                    f"- {describe(change)}: {reason}\n{patch_for(source, change)}".strip()
                    for change, reason in applied.left[:NAMED_CHANGES]
                ]
            heading = (
                f"CONFLICT: {len(applied.left):,} of its changes could not be merged. Your versions are untouched."
            )
            parts.append(clip("\n".join([heading, *conflicts]), LONGEST_DIFFS))
        return "\n".join(parts)
