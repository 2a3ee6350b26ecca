"""`SqsSender`: the way into a stack's threads, now or at a time."""

import json
import math
from datetime import UTC, datetime

from infinity_daemon.aws.queue import LONGEST_DELAY_SECONDS, Queue
from infinity_daemon.aws.resources import Resources
from infinity_daemon.aws.services import Aws, Refused
from infinity_daemon.core.inputs import InputMessage, Later, Wake
from infinity_daemon.stores.base import file_name
from infinity_daemon.system.clock import Clock

SCHEDULE_EARLY_SECONDS = 600
"""Scheduler keeps time only to the minute. So it hands a timer to the delay queue, which keeps it to the second."""


class SqsSender:
    def __init__(self, aws: Aws, resources: Resources, inputs: Queue, timers: Queue, clock: Clock) -> None:
        self._aws = aws
        self._resources = resources
        self._inputs = inputs
        self._timers = timers
        self._clock = clock

    async def send(self, message: InputMessage, at: float | None = None) -> None:
        if at is not None and at > self._clock.now():
            if isinstance(message.content, Wake):
                await self._set_timer(message.model_copy(update={"content": Wake(at=at)}), at)
                return
            # The thread keeps it, and asks for a wake. So timers are small, and none holds a user's data.
            later_id = message.id and file_name(f"later {message.id}".encode())
            message = InputMessage(thread_id=message.thread_id, content=Later(at=at, message=message), id=later_id)
        await self._inputs.send(message.model_dump(mode="json"), group=message.thread_id)

    async def _set_timer(self, wake: InputMessage, at: float) -> None:
        seconds = math.ceil(at - self._clock.now())
        if seconds <= LONGEST_DELAY_SECONDS:
            await self._timers.send_later(wake.model_dump(mode="json"), max(seconds, 0))
            return
        resources = self._resources
        when = datetime.fromtimestamp(at - SCHEDULE_EARLY_SECONDS, UTC)
        try:
            await self._aws.call(
                "scheduler",
                "create_schedule",
                Name=file_name(f"{wake.thread_id} {at}".encode()),
                GroupName=resources.schedule_group,
                ScheduleExpression=f"at({when:%Y-%m-%dT%H:%M:%S})",
                FlexibleTimeWindow={"Mode": "OFF"},
                ActionAfterCompletion="DELETE",
                Target={
                    "Arn": resources.timer_queue_arn,
                    "RoleArn": resources.scheduler_role,
                    "Input": json.dumps(wake.model_dump(mode="json")),
                    "DeadLetterConfig": {"Arn": resources.dead_timers_arn},
                },
            )
        except Refused as error:
            if "ConflictException" not in error.reasons:  # With that, this very timer has been set already.
                raise
