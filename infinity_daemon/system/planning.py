"""From a call that a model asks for to what will become of it: an error, a question for the user, or a start."""

import json
import secrets
from dataclasses import dataclass, replace

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.inputs import Question
from infinity_daemon.core.messages import EVENT_TOOL, Call
from infinity_daemon.core.outcomes import Plan
from infinity_daemon.core.values import clean, clip, parse_json
from infinity_daemon.models.base import (
    RequestedCall,
)
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.toolbox import BuiltinTool, Toolbox, prepare
from infinity_daemon.tools.base import Arguments, Tool, describe_failure
from infinity_daemon.tools.config import ThreadConfig
from infinity_daemon.tools.schema import alias


@dataclass(frozen=True, slots=True)
class Planner:
    engine: Engine
    thread_id: str
    box: Toolbox
    config: ThreadConfig

    async def plan(self, requested: RequestedCall) -> tuple[Call, Plan]:
        name, error = alias(requested.name), None
        try:
            arguments = parse_json(requested.arguments.strip() or "{}")
        except ValueError:
            arguments = None
        if not isinstance(arguments, dict):
            arguments, error = {}, "The arguments were cut short or are not a JSON object, so the call was not run."
        call = Call(id=f"call_{secrets.token_hex(8)}", name=name, arguments=arguments)
        if (tool := self.box.tools.get(name)) is None:
            cure = "Events arrive by themselves." if name == EVENT_TOOL else "Use one that you were offered."
            return call, Plan(error=f"There is no tool named {name}. {cure}")
        if isinstance(tool, BuiltinTool):
            arguments = {key: value for key, value in arguments.items() if value is not None}
        if not error and (problem := prepare(tool).check(arguments)):
            error = f"Invalid arguments. {problem}"
        if error or isinstance(tool, BuiltinTool):
            return call, Plan(error=error, builtin=not error)
        try:
            return call, await self._consent(tool, name, arguments)
        except Exception as failure:
            return call, Plan(error=describe_failure(name, failure))

    async def _consent(self, tool: Tool, name: str, arguments: Arguments) -> Plan:
        durable = tool.durable or tool.is_passive or not self.engine.lasts
        plan = Plan(passive=tool.is_passive, repeatable=tool.repeatable, durable=durable)
        if (approval := await tool.approval(arguments)) is None:
            return plan
        plan = replace(plan, arguments=clean(approval.arguments))
        grant = name if approval.subject is None else clean(f"{name}({approval.subject})")
        root = await self.engine.threads.state(session_of(self.thread_id))
        if grant in root.grants or self.config.permissions.allows((tool.name, name), approval):
            return plan
        shown = f"{tool.name} with {json.dumps(arguments, ensure_ascii=False, indent=2)}"
        if approval.is_command and list(arguments.values()) == [approval.subject]:
            shown = f"this command:\n{approval.subject}"
        text = f"Run {shown}\n{approval.reason}".strip()
        choices = ("Allow once", f"Allow {clip(grant, 80)} for this session", "Deny")
        return replace(plan, question=Question(kind="approval", text=text, choices=choices, default=2), grant=grant)
