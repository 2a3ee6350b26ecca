"""The API's routes for jobs."""

from infinity_daemon.features.jobs.schemas import JobChanges, JobList, JobStatus, NewJob, PageQuery, RunList, Saving
from infinity_daemon.features.jobs.steering import JobSteering
from infinity_daemon.net.routes import Done, route


class JobRoutes:
    def __init__(self, jobs: JobSteering) -> None:
        self._jobs = jobs

    @route("GET /v1/jobs")
    async def list_jobs(self, query: PageQuery) -> JobList:
        return await self._jobs.page(query.limit, query.cursor)

    @route("POST /v1/jobs", 201)
    async def create_job(self, body: NewJob) -> JobStatus:
        return await self._jobs.create_file(body.name, body.definition)

    @route("GET /v1/jobs/{id}")
    async def get_job(self, id: str) -> JobStatus:
        return await self._jobs.get(id)

    @route("PATCH /v1/jobs/{id}")
    async def change_job(self, id: str, body: JobChanges) -> JobStatus:
        return await self._jobs.change(id, body)

    @route("DELETE /v1/jobs/{id}")
    async def remove_job(self, id: str) -> Done:
        await self._jobs.remove(id)
        return Done()

    @route("GET /v1/jobs/{id}/runs")
    async def list_runs(self, id: str, query: PageQuery) -> RunList:
        return await self._jobs.runs(id, query.limit, query.cursor)

    @route("POST /v1/jobs/{id}/save")
    async def save_job(self, id: str, body: Saving) -> JobStatus:
        return await self._jobs.save(id, body.name, body.task)

    @route("POST /v1/jobs/{id}/run")
    async def run_job(self, id: str) -> JobStatus:
        await self._jobs.run(id)
        return await self._jobs.get(id)

    @route("POST /v1/jobs/{id}/retry")
    async def retry_job(self, id: str) -> JobStatus:
        await self._jobs.retry(id)
        return await self._jobs.get(id)

    @route("POST /v1/jobs/{id}/pause")
    async def pause_job(self, id: str) -> JobStatus:
        await self._jobs.pause(id)
        return await self._jobs.get(id)

    @route("POST /v1/jobs/{id}/resume")
    async def resume_job(self, id: str) -> JobStatus:
        await self._jobs.resume(id)
        return await self._jobs.get(id)

    @route("POST /v1/jobs/{id}/revoke")
    async def revoke_job(self, id: str) -> JobStatus:
        await self._jobs.revoke(id)
        return await self._jobs.get(id)
