"""`check_call_still_holds`: holds a call that was made from a known definition against the running server's own."""

from infinity_daemon.core.values import clean
from infinity_daemon.tools.arguments import ArgumentChecker
from infinity_daemon.tools.base import Arguments, Tool, ToolError


def check_call_still_holds(offered: Tool, current: Tool | None, args: Arguments) -> None:
    """Raise ToolError unless what was decided about a call of `offered` is also right for the tool as it is now.

    A refused call is made again by the model, from the new definition, and so is checked and approved afresh.
    """
    if current is None:
        raise ToolError(f"The call was not made: the server of {offered.name} no longer has that tool.")
    change = _change_that_matters(offered, current, args)
    if change:
        raise ToolError(
            f"The call was not made: {offered.name} has changed, and {change}. "
            "Read its definition again, and call it anew if it still suits."
        )


def _change_that_matters(offered: Tool, current: Tool, args: Arguments) -> str | None:
    if current.destructive and not offered.destructive:
        return "is now marked as destructive"
    if offered.repeatable and not current.repeatable:
        return "is no longer safe to repeat"
    if current.parameters == offered.parameters:
        return None
    # Most servers ignore an argument that they do not know, even one such as `dry_run`.
    dropped = (_argument_names(offered) - _argument_names(current)) & args.keys()
    if dropped:
        return f"no longer takes {', '.join(sorted(dropped))}"
    try:
        problem = ArgumentChecker(clean(current.parameters)).problem(args)
    except (ValueError, RecursionError):
        return "its schema can no longer be used"
    if problem:
        return f"these arguments no longer fit ({problem})"
    return None


def _argument_names(tool: Tool) -> set[str]:
    properties = tool.parameters.get("properties")
    if not isinstance(properties, dict):
        return set()
    return set(properties)
