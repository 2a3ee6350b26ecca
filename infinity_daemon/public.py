"""The names that `infinity_daemon` exports."""

from infinity_daemon.core import inputs
from infinity_daemon.core.inputs import InputMessage, ToolResult, UserMessage
from infinity_daemon.core.messages import Call, Entry, ModelMessage
from infinity_daemon.core.spend import Limits
from infinity_daemon.core.status import Prompt, SessionStatus, ThreadStatus
from infinity_daemon.core.values import Image, Usage
from infinity_daemon.errors import (
    BadInput,
    Conflict,
    Damaged,
    InfinityError,
    LimitExceeded,
    NoAnswer,
    NotFound,
    Unavailable,
)
from infinity_daemon.hosts.supervisor import Supervisor
from infinity_daemon.mcp.host import McpServer
from infinity_daemon.models.anthropic import AnthropicProvider, BedrockProvider
from infinity_daemon.models.base import (
    AccessRefused,
    BrokenReply,
    BudgetSpent,
    ContextOverflow,
    Delta,
    ModelInfo,
    ModelProvider,
    ModelRequest,
    ModelSource,
    ProviderError,
    ProviderUnavailable,
    Reply,
    RequestedCall,
    RequestRejected,
    ResolvedModel,
    StaticModel,
)
from infinity_daemon.models.concurrency_limit import SharedProvider
from infinity_daemon.models.openai_chat import OpenAIProvider
from infinity_daemon.models.openai_responses import OpenAIResponsesProvider
from infinity_daemon.rap.callbacks import CallbackServer
from infinity_daemon.rap.client import RapNotifier, RapTool, ToolsetLoader
from infinity_daemon.rap.command import CommandServer
from infinity_daemon.rap.server import ToolServer, serve_tools
from infinity_daemon.stores.base import ConversationStore, StateStore
from infinity_daemon.stores.json_files import JsonStores
from infinity_daemon.stores.memory import InMemoryConversationStore, InMemoryStateStore
from infinity_daemon.system.builder import AgentSystemBuilder
from infinity_daemon.system.clock import Clock
from infinity_daemon.system.feed import View
from infinity_daemon.system.handle import ThreadHandle
from infinity_daemon.system.hub import Discarded
from infinity_daemon.system.local import LocalAgentSystem
from infinity_daemon.system.observers import ThreadObserver
from infinity_daemon.system.step_mode import AgentSystem
from infinity_daemon.tools.base import (
    Approval,
    InputSender,
    OutcomeUnknown,
    StreamEvent,
    StreamTool,
    Tool,
    ToolContext,
    ToolError,
    addressed,
)
from infinity_daemon.tools.config import ThreadConfig, ThreadConfigSource
from infinity_daemon.tools.function import tool
from infinity_daemon.tools.permissions import Permissions

__all__ = [
    "AccessRefused",
    "AgentSystem",
    "AgentSystemBuilder",
    "AnthropicProvider",
    "Approval",
    "BadInput",
    "BedrockProvider",
    "BrokenReply",
    "BudgetSpent",
    "Call",
    "CallbackServer",
    "Clock",
    "CommandServer",
    "Conflict",
    "ContextOverflow",
    "ConversationStore",
    "Damaged",
    "Delta",
    "Discarded",
    "Entry",
    "Image",
    "InMemoryConversationStore",
    "InMemoryStateStore",
    "InfinityError",
    "InputMessage",
    "InputSender",
    "JsonStores",
    "LimitExceeded",
    "Limits",
    "LocalAgentSystem",
    "McpServer",
    "ModelInfo",
    "ModelMessage",
    "ModelProvider",
    "ModelRequest",
    "ModelSource",
    "NoAnswer",
    "NotFound",
    "OpenAIProvider",
    "OpenAIResponsesProvider",
    "OutcomeUnknown",
    "Permissions",
    "Prompt",
    "ProviderError",
    "ProviderUnavailable",
    "RapNotifier",
    "RapTool",
    "Reply",
    "RequestRejected",
    "RequestedCall",
    "ResolvedModel",
    "SessionStatus",
    "SharedProvider",
    "StateStore",
    "StaticModel",
    "StreamEvent",
    "StreamTool",
    "Supervisor",
    "ThreadConfig",
    "ThreadConfigSource",
    "ThreadHandle",
    "ThreadObserver",
    "ThreadStatus",
    "Tool",
    "ToolContext",
    "ToolError",
    "ToolResult",
    "ToolServer",
    "ToolsetLoader",
    "Unavailable",
    "Usage",
    "UserMessage",
    "View",
    "addressed",
    "inputs",
    "serve_tools",
    "tool",
]
