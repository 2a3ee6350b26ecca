"""`Job`: one standing job, as a fold over the records of the thread that has its subscription."""

from dataclasses import dataclass, field

from infinity_daemon.core import records as r
from infinity_daemon.core.job_values import JobSettings, Trigger, TroubleSource, job_id
from infinity_daemon.core.spend import Tally

REMEMBERED_RUNS = 3


@dataclass(slots=True)
class Job:
    call: str
    """The id of its subscription."""
    since: float
    settings: JobSettings = field(default_factory=JobSettings)
    trigger: Trigger | None = None
    """None until its subscription has first been made."""
    is_paused: bool = False
    is_removed: bool = False
    """True for a named job that has been taken away. Its notes, runs and events are kept for its return."""
    grants: tuple[str, ...] = ()
    granted_rules: tuple[str, ...] = ()
    """This and `grants` are what the user has allowed for the job when a run asked. No edit of its settings ends it."""
    notes: str = ""
    notes_version: int = 0
    troubles: dict[TroubleSource, str] = field(default_factory=dict)
    recovered_at: float | None = None
    """When its runs last ceased to have trouble."""
    runs: int = 0
    """The number of runs that have ended."""
    last_runs: list[r.RunEnded] = field(default_factory=list)
    last_run_seq: int | None = None
    """The number of the latest `RunEnded`. Each names the one before, so runs are paged without a search."""
    failures: int = 0
    """The runs in a row that have failed."""
    dealt_with: str | None = None
    """The `mark` of the last event that a run has dealt with."""
    spend: Tally = field(default_factory=Tally)
    """What the runs that have ended have used."""

    @property
    def id(self) -> str:
        return job_id(self.call, self.settings)

    @property
    def is_named(self) -> bool:
        return self.settings.name is not None

    @property
    def starts_runs(self) -> bool:
        return not (self.is_paused or self.is_removed)

    @property
    def is_timed(self) -> bool:
        """True if the clock triggers it. It then has one run at a time, and each stands for any that has failed."""
        return self.trigger is not None and self.trigger.schedule is not None

    @property
    def error(self) -> str | None:
        return next(iter(self.troubles.values()), None)

    def apply_change(self, change: r.JobChanged, at: float) -> None:
        self.settings = change.settings or self.settings
        self.trigger = change.trigger or self.trigger
        if change.paused is not None:
            self.is_paused = change.paused
        if change.removed is not None:
            self.is_removed = change.removed
        if change.troubles is not None:
            if "run" in self.troubles and "run" not in change.troubles:
                self.recovered_at = at
            self.troubles = change.troubles
        if change.grants is not None:
            self.grants = change.grants
        if change.granted_rules is not None:
            self.granted_rules = change.granted_rules
        if change.notes is not None:
            self.notes = change.notes
            self.notes_version += 1

    def apply_ending(self, seq: int, run: r.RunEnded) -> None:
        self.runs += 1
        self.last_runs = [*self.last_runs, run][-REMEMBERED_RUNS:]
        self.last_run_seq = seq
        self.spend.add_spend(run.spend)
        if run.outcome == "failed":
            self.failures += 1
        else:
            self.failures = 0
            self.dealt_with = run.mark or self.dealt_with
