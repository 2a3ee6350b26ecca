"""`Resources`: the names of what config/aws/template.yaml has made."""

import os
from dataclasses import dataclass, fields
from typing import Self

from infinity_daemon.aws.services import Aws
from infinity_daemon.errors import BadInput


@dataclass(frozen=True, slots=True, kw_only=True)
class Resources:
    """Each is an output of the stack, such as `InputQueue`, and a variable, such as `INFINITY_INPUT_QUEUE`."""

    table: str
    bucket: str
    input_queue: str
    timer_queue: str
    output_queue: str
    tool_queue: str
    timer_queue_arn: str
    dead_timers_arn: str
    schedule_group: str
    scheduler_role: str
    callback_url: str = ""
    """Only the function that runs steps has this, since no function can be given its own URL."""

    @classmethod
    def from_environment(cls) -> Self:
        variables = {field.name: f"INFINITY_{field.name.upper()}" for field in fields(cls)}
        missing = [name for name in variables.values() if name not in os.environ and name != variables["callback_url"]]
        if missing:
            raise BadInput(f"{missing[0]} is not set. The template sets it on Lambda. Elsewhere, use Stack.named.")
        return cls(**{field: os.environ.get(name, "") for field, name in variables.items()})

    @classmethod
    async def of_stack(cls, aws: Aws, name: str) -> Self:
        (stack,) = (await aws.call("cloudformation", "describe_stacks", StackName=name))["Stacks"]
        outputs = {output["OutputKey"]: output["OutputValue"] for output in stack.get("Outputs", ())}
        try:
            return cls(**{field.name: outputs[field.name.title().replace("_", "")] for field in fields(cls)})
        except KeyError as error:
            raise BadInput(f"The stack {name} has no output {error}. Deploy it from the template.") from None
