"""An agent on Bedrock, with one tool in its own function and one behind a RAP server. template.yaml deploys it."""

import os

from infinity_daemon import AgentSystemBuilder, BedrockProvider, StaticModel, ToolsetLoader, tool
from infinity_daemon.aws import CallbackHandler, QueueHandler, SigV4, Stack, TimerHandler, ToolHandler


@tool(read_only=True)
def lookup(order: str) -> str:
    """Where an order is now."""
    return f"Order {order} left the warehouse on Monday."


@tool(destructive=True)
def refund(order: str) -> str:
    """Pay an order's price back."""
    return f"Order {order} is refunded."


async def agent(stack: Stack) -> AgentSystemBuilder:
    tools_url = os.environ["TOOLS_URL"]
    loader = ToolsetLoader(middlewares=[SigV4(stack, tools_url)])
    model = await StaticModel.create(BedrockProvider(), os.environ["MODEL"])
    return stack.builder(model).tool(lookup).tools(await loader.load(tools_url)).with_sleep_tools()


stack = Stack.from_environment()
steps = QueueHandler(stack, agent)
timers = TimerHandler(stack)
callbacks = CallbackHandler(stack)
tools = ToolHandler(stack, "shop", [refund])
