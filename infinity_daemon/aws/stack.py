"""`Stack`: the stores, the queues and the sender of one deployment."""

from typing import Self

from infinity_daemon.aws.bucket import Bucket
from infinity_daemon.aws.outputs import Outputs
from infinity_daemon.aws.queue import Queue
from infinity_daemon.aws.resources import Resources
from infinity_daemon.aws.sender import SqsSender
from infinity_daemon.aws.services import Aws
from infinity_daemon.aws.stores import DynamoConversationStore, DynamoStateStore
from infinity_daemon.aws.table import Table
from infinity_daemon.models.base import ModelSource
from infinity_daemon.system.builder import AgentSystemBuilder
from infinity_daemon.system.clock import Clock


class Stack:
    def __init__(self, resources: Resources, aws: Aws | None = None, clock: Clock | None = None) -> None:
        self.resources = resources
        self.aws = aws or Aws()
        self.clock = clock or Clock()
        bucket = Bucket(self.aws, resources.bucket)
        self.table = Table(self.aws, resources.table, bucket)
        self.conversations = DynamoConversationStore(self.table, bucket)
        self.state = DynamoStateStore(self.table)
        self.inputs = Queue(self.aws, resources.input_queue, bucket)
        self.timers = Queue(self.aws, resources.timer_queue, bucket)
        self.outputs = Queue(self.aws, resources.output_queue, bucket)
        self.tool_calls = Queue(self.aws, resources.tool_queue, bucket)
        self.sender = SqsSender(self.aws, resources, self.inputs, self.timers, self.clock)

    @classmethod
    def from_environment(cls) -> Self:
        """Return the stack that this Lambda function belongs to."""
        return cls(Resources.from_environment())

    @classmethod
    async def named(cls, name: str, session: object = None) -> Self:
        """Return the CloudFormation stack of that name. `session` is one of boto3's."""
        aws = Aws(session)
        return cls(await Resources.of_stack(aws, name), aws)

    def builder(self, model: ModelSource) -> AgentSystemBuilder:
        """Begin a system on this stack, whose outputs go to its queue."""
        builder = AgentSystemBuilder.new(self.conversations, self.state, model, self.sender).clock(self.clock)
        if self.resources.callback_url:
            builder.callback_url(self.resources.callback_url)
        return builder.feature(Outputs(self.outputs, self.conversations))
