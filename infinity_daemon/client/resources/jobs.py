"""The requests that list, make, change and steer jobs."""

from collections.abc import Iterator
from typing import Any, cast

from infinity_daemon.client.resources.base import Resource, without_none
from infinity_daemon.client.types import Job, JobPage, RunPage

PAGE_JOBS = 200


class JobsResource(Resource):
    # Reading

    def jobs(self, limit: int | None = None, cursor: str | None = None) -> JobPage:
        """Return a page of jobs, by default 50, in the order of their ids. `cursor` is the page before's `next`."""
        return cast(JobPage, self._request("GET /v1/jobs", query={"limit": limit, "cursor": cursor}))

    def all_jobs(self) -> Iterator[Job]:
        """Yield every job, in the order of their ids."""
        cursor = None
        while True:
            page = self.jobs(PAGE_JOBS, cursor)
            yield from page["jobs"]
            cursor = page["next"]
            if cursor is None:
                return

    def job(self, job: str) -> Job:
        """Return the job with exactly that id."""
        return cast(Job, self._request("GET /v1/jobs/{id}", id=job))

    def runs(self, job: str, limit: int | None = None, cursor: str | None = None) -> RunPage:
        """Return a page of a job's runs, by default 50, newest first. A job that has been removed keeps its own."""
        return cast(RunPage, self._request("GET /v1/jobs/{id}/runs", id=job, query={"limit": limit, "cursor": cursor}))

    # Making and changing

    def create_job(self, name: str, definition: dict[str, Any]) -> Job:
        """Write the file of a new job, with the keys of `definition`. Its `folder` must be a whole path."""
        return cast(Job, self._request("POST /v1/jobs", body={"name": name, "definition": definition}))

    def change_job(
        self,
        job: str,
        *,
        task: str | None = None,
        model: str | None = None,
        schedule: str | None = None,
        every: str | None = None,
        timezone: str | None = None,
        notes: str | None = None,
    ) -> Job:
        """Change a job, and its file if it has one. An empty `model` or `timezone` goes back to the default."""
        changes = {
            "task": task,
            "model": model,
            "schedule": schedule,
            "every": every,
            "timezone": timezone,
            "notes": notes,
        }
        return cast(Job, self._request("PATCH /v1/jobs/{id}", id=job, body=without_none(changes)))

    def save_job(self, job: str, name: str, task: str | None = None) -> Job:
        """Write a conversation's job as a file. `name` is then its id. A job that has no task must be given one."""
        body = without_none({"name": name, "task": task})
        return cast(Job, self._request("POST /v1/jobs/{id}/save", id=job, body=body))

    def remove_job(self, job: str) -> None:
        """Stop a job and its runs. Its file, if it has one, gets `.removed` after its name."""
        self._request("DELETE /v1/jobs/{id}", id=job)

    # Steering

    def run_job(self, job: str) -> Job:
        """Start a run now, even if the job is paused. This waits for the job's check, and not for the run."""
        return cast(Job, self._request("POST /v1/jobs/{id}/run", id=job, is_slow=True))

    def retry_job(self, job: str) -> Job:
        """Run again the events whose runs have failed."""
        return cast(Job, self._request("POST /v1/jobs/{id}/retry", id=job))

    def revoke_job(self, job: str) -> Job:
        """Take back all that was allowed for the job when its runs asked."""
        return cast(Job, self._request("POST /v1/jobs/{id}/revoke", id=job))

    def pause_job(self, job: str) -> Job:
        """Start no more runs. Events are kept, and the times that pass meanwhile are skipped."""
        return cast(Job, self._request("POST /v1/jobs/{id}/pause", id=job))

    def resume_job(self, job: str) -> Job:
        """Let a paused job start runs again, first for the events that it has kept."""
        return cast(Job, self._request("POST /v1/jobs/{id}/resume", id=job))
