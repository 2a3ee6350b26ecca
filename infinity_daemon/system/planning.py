"""From a call that a model asks for to what will become of it: an error, a question, a start, or another node."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from infinity_daemon.core.messages import EVENT_TOOL, Call
from infinity_daemon.core.outcomes import Plan, TakenUp
from infinity_daemon.core.thread import OpenCall
from infinity_daemon.core.values import clean, parse_json
from infinity_daemon.errors import BadInput, InfinityError
from infinity_daemon.models.base import RequestedCall
from infinity_daemon.system.consent import Consent, approval_question, exact_grant
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.toolbox import BuiltinTool, Toolbox, prepare
from infinity_daemon.tools.base import Approval, Arguments, Tool, describe_failure, new_id
from infinity_daemon.tools.calling import CallTool
from infinity_daemon.tools.command_spellings import spellings_of_command
from infinity_daemon.tools.config import ThreadConfig
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.tools.schema import alias

T = TypeVar("T")
COMMAND_TOOL = "run_command"
FORBIDDEN = "A rule of the user forbids this call. Do not try to get around that."


class Planner(NamedTuple):
    engine: Engine
    thread_id: str
    toolbox: Toolbox
    config: ThreadConfig

    async def plan(self, requested: RequestedCall) -> tuple[Call, Plan]:
        arguments = _parse_arguments(requested.arguments)
        call = Call(id=f"call_{new_id()}", name=alias(requested.name), arguments=arguments or {})
        tool = self.toolbox.tools.get(call.name)
        if tool is None:
            cure = "Events arrive by themselves." if call.name == EVENT_TOOL else "Use one that you were offered."
            return call, Plan(error=f"There is no tool named {call.name}. {cure}")
        if arguments is None:
            return call, Plan(error="The arguments were cut short or are not a JSON object, so the call was not run.")
        if isinstance(tool, CallTool):
            return await self._plan_real_call(call)
        return call, await self._plan_for(tool, call)

    async def _plan_real_call(self, outer: Call) -> tuple[Call, Plan]:
        """Plan the call that a call of `CallTool` stands for."""
        if not outer.arguments.get("name") or not outer.arguments.keys() <= {"name", "arguments"}:
            return outer, Plan(error="Invalid arguments. Give the tool's `name`, and all of its own in `arguments`.")
        name = alias(str(outer.arguments["name"]))
        tool = self.toolbox.tools.get(name)
        if tool is None or isinstance(tool, CallTool):
            return outer, Plan(error=f"There is no tool named {name}. Find its name with search_tools.")
        arguments = _parse_arguments(json.dumps(outer.arguments.get("arguments") or {}))
        if arguments is None:
            return outer, Plan(error="Invalid arguments. `arguments` must be a JSON object.")
        call = Call(id=outer.id, name=name, arguments=arguments, via=outer.name)
        return call, await self._plan_for(tool, call)

    async def _plan_for(self, tool: Tool, call: Call) -> Plan:
        checker = prepare(tool).checker
        mended = None
        if problem := checker.problem(call.arguments):
            mended = checker.mended(call.arguments)
            if mended is None:
                return Plan(error=f"Invalid arguments. {problem}")
        if isinstance(tool, BuiltinTool):
            if await self._rules_deny(tool, call.name, call.arguments, None):
                return Plan(error=FORBIDDEN)
            return await self._plan_builtin(tool, call, mended)
        node = await self.engine.node_for(tool, self.thread_id)
        if node not in (None, self.engine.node):
            return Plan(node=node, is_deferred=True)  # Only that node can tell whether the call needs consent.
        # In step mode no process holds a call, so none can be lost with one.
        durable = tool.durable or tool.is_passive or not self.engine.is_long_lived
        plan = Plan(passive=tool.is_passive, repeatable=tool.repeatable, durable=durable, arguments=mended, node=node)
        try:
            return await self._with_consent(plan, tool, call)
        except Exception as error:
            return Plan(error=describe_failure(call.name, error))

    async def plan_deferred(self, call: OpenCall) -> Plan:
        """Plan a call of a reply that another node has had."""
        tool = self.toolbox.tools.get(call.name)
        if call.by_program:
            tool = self.config.holder(call.id, call.name)
        if tool is None:
            return Plan(error=f"The tool {call.name} is no longer there.")
        return await self._plan_for(tool, Call(id=call.id, name=call.name, arguments=call.given_arguments))

    async def _plan_builtin(self, tool: BuiltinTool, call: Call, mended: Arguments | None) -> Plan:
        arguments = call.arguments if mended is None else mended
        if tool.name == "spawn_thread" and arguments.get("model"):
            return await self._plan_spawn_with_model(arguments)
        lacks_timezone = "timezone" in tool.parameters.get("properties", ()) and not arguments.get("timezone")
        if self.config.timezone and lacks_timezone:  # The decision would go by this node's clock.
            return Plan(builtin=True, arguments=arguments | {"timezone": self.config.timezone})
        return Plan(builtin=True, arguments=mended)

    async def _plan_spawn_with_model(self, arguments: Arguments) -> Plan:
        check = self.engine.dependencies.child_models
        if check is None:
            return Plan(error="There is no other model here. Leave `model` out.")
        try:
            model = await check(self.thread_id, arguments["model"])
        except BadInput as error:
            return Plan(error=str(error))
        return Plan(builtin=True, arguments=arguments | {"model": model})

    async def _with_consent(self, plan: Plan, tool: Tool, call: Call) -> Plan:
        """Return the plan with a question for the user, if the call needs one that no rule or grant answers."""
        arguments = call.arguments if plan.arguments is None else plan.arguments
        approval = await tool.approval_in(self.thread_id, arguments)
        if await self._rules_deny(tool, call.name, arguments, approval):
            return Plan(error=FORBIDDEN)
        if approval is None:
            return plan
        if approval.arguments is not None:
            arguments = clean(approval.arguments)
            plan = plan._replace(arguments=arguments)
        names = (tool.name, call.name)
        consent = await Consent.of(self.engine, self.thread_id, self.config)
        if await _judging(consent.allows, names, approval):
            return plan
        if consent.can_keep_rules and approval.is_command:  # An "always" may have come since this round began.
            consent = await Consent.of(self.engine, self.thread_id, await self.engine.config_of(self.thread_id))
            if await _judging(consent.allows, names, approval):
                return plan
        grant = exact_grant(call.name, approval)
        offer = await _judging(consent.offer, names, approval)
        question = approval_question(tool.name, arguments, approval, grant, offer)
        return plan._replace(question=question, grant=grant, offer=offer)

    async def _rules_deny(self, tool: Tool, alias: str, arguments: Arguments, approval: Approval | None) -> bool:
        permissions = self.config.permissions
        if not permissions.has_denials:
            return False
        names = [tool.name, alias, *tool.denied_with]
        subjects = await tool.subjects(arguments)
        if approval and approval.subject:
            subjects.append(approval.subject)
            if approval.is_command:
                names.append(COMMAND_TOOL)  # A command that is forbidden is so whichever tool would run it.
                subjects += spellings_of_command(approval.subject)
        return permissions.denies(names, subjects)


async def _judging(judge: Callable[[Sequence[str], Approval], T], names: Sequence[str], approval: Approval) -> T:
    if approval.accepts_stars:  # The tool's veto may look at files, on a mount that hangs.
        verdict: T = await call_without_blocking(judge, names, approval)
        return verdict
    return judge(names, approval)


def kept_together(plans: Sequence[Plan]) -> Sequence[Plan]:
    """Return a reply's plans. If one is deferred, so is each call that would hold the thread on this node meanwhile."""
    deferred = next((plan for plan in plans if plan.is_deferred), None)
    if deferred is None:
        return plans
    return [plan if plan.error or plan.builtin or plan.durable else deferred for plan in plans]


async def take_up(engine: Engine, thread_id: str, call: OpenCall) -> TakenUp:
    """Plan a call that has been deferred to this node, unless it has its plan."""
    if not call.state.unplanned and not call.state.keeps_rules:
        return TakenUp(call.id, plan=None)
    try:
        if call.state.keeps_rules:
            return TakenUp(call.id, await _keep_rules(engine, thread_id, call))
        plan = await engine.retry(partial(_plan_deferred, engine, thread_id, call))
    except Exception as error:
        plan = Plan(error=describe_failure(call.name, error))
    return TakenUp(call.id, plan)


async def _keep_rules(engine: Engine, thread_id: str, call: OpenCall) -> Plan | None:
    """Store the rules that the user has allowed always. If that fails, return a plan that says so and asks again."""
    config = await engine.retry(partial(engine.config_of, thread_id))
    problem = "This session has no place for it."
    if config.keep_rules and call.state.offer:
        try:
            await config.keep_rules(call.state.offer.rules)
            return None
        except InfinityError as error:
            problem = str(error)
    planner = Planner(engine, thread_id, engine.dependencies.toolbox(config), replace(config, keep_rules=None))
    plan = await engine.retry(partial(planner.plan_deferred, call))
    if plan.question is None:
        return plan
    text = clean(f"{plan.question.text}\nThe rule was not stored, so nothing has run. {problem}")
    return plan._replace(question=plan.question.model_copy(update={"text": text}))


async def _plan_deferred(engine: Engine, thread_id: str, call: OpenCall) -> Plan:
    config = await engine.config_of(thread_id)
    planner = Planner(engine, thread_id, engine.dependencies.toolbox(config), config)
    return await planner.plan_deferred(call)


def _parse_arguments(text: str) -> Arguments | None:
    try:
        arguments = parse_json(text.strip() or "{}")
        if isinstance(arguments, str):  # Some models encode the object twice.
            arguments = parse_json(arguments)
    except ValueError:
        return None
    if arguments is None:
        return {}
    return arguments if isinstance(arguments, dict) else None
