"""The names that `infinity_daemon` exports."""

from infinity_daemon.content.attachment import Attachment
from infinity_daemon.core import inputs
from infinity_daemon.core.inputs import InputMessage, ToolResult, UserMessage
from infinity_daemon.core.messages import Call, Entry, ModelMessage
from infinity_daemon.core.records import Commit, Notice
from infinity_daemon.core.session_info import SessionInfo
from infinity_daemon.core.spend import Limits
from infinity_daemon.core.status import Prompt, SessionStatus, ThreadStatus
from infinity_daemon.core.thread import Thread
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
from infinity_daemon.features.channels.feature import Channels
from infinity_daemon.features.channels.host import ChannelHost
from infinity_daemon.features.channels.settings import ChannelsSettings
from infinity_daemon.features.history.feature import HistorySearch
from infinity_daemon.features.instructions.feature import Instructions
from infinity_daemon.features.jobs.feature import Jobs
from infinity_daemon.features.jobs.schemas import JobChanges
from infinity_daemon.features.memory.feature import Memory
from infinity_daemon.features.skills.feature import Skills
from infinity_daemon.features.tool_search.feature import ToolSearch
from infinity_daemon.features.web.feature import Web
from infinity_daemon.features.workspace.feature import Workspace
from infinity_daemon.features.workspace.schemas import ChangesQuery, UndoRequest
from infinity_daemon.mcp.host import McpServer
from infinity_daemon.mcp.oauth_client import OAuthClient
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
from infinity_daemon.net.routes import Route, route
from infinity_daemon.net.serving import add_routes, json_app
from infinity_daemon.processes.supervisor import Supervisor
from infinity_daemon.rap.callbacks import CallbackServer
from infinity_daemon.rap.client import RapNotifier, RapTool, ToolsetLoader
from infinity_daemon.rap.command import CommandServer
from infinity_daemon.rap.server import ToolServer, serve_tools
from infinity_daemon.stores.base import (
    BlobStore,
    Catalog,
    ConversationStore,
    Due,
    KeyValueStore,
    Listed,
    LogStore,
    SessionPart,
    StateStore,
    StepStore,
    StoredValue,
    WorkIndex,
    file_name,
)
from infinity_daemon.stores.checkpoints import decode_checkpoint, encode_checkpoint
from infinity_daemon.stores.files.stores import JsonStores
from infinity_daemon.stores.lines import decode_line, encode_line
from infinity_daemon.stores.memory import InMemoryConversationStore, InMemoryStateStore
from infinity_daemon.stores.usage import Charge, UsageStore
from infinity_daemon.stores.values import Values
from infinity_daemon.system.asking import NeedsInput
from infinity_daemon.system.base import System
from infinity_daemon.system.builder import AgentSystemBuilder
from infinity_daemon.system.clock import Clock
from infinity_daemon.system.event_reader import View
from infinity_daemon.system.events.bus import Discarded, Listener
from infinity_daemon.system.events.observers import ThreadObserver
from infinity_daemon.system.features import Check, Feature
from infinity_daemon.system.handle import ThreadHandle
from infinity_daemon.system.local.system import LocalAgentSystem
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
from infinity_daemon.tools.groups import ToolGroup
from infinity_daemon.tools.permissions import Permissions

__all__ = [
    "AccessRefused",
    "AgentSystem",
    "AgentSystemBuilder",
    "AnthropicProvider",
    "Approval",
    "Attachment",
    "BadInput",
    "BedrockProvider",
    "BlobStore",
    "BrokenReply",
    "BudgetSpent",
    "Call",
    "CallbackServer",
    "Catalog",
    "ChangesQuery",
    "ChannelHost",
    "Channels",
    "ChannelsSettings",
    "Charge",
    "Check",
    "Clock",
    "CommandServer",
    "Commit",
    "Conflict",
    "ContextOverflow",
    "ConversationStore",
    "Damaged",
    "Delta",
    "Discarded",
    "Due",
    "Entry",
    "Feature",
    "HistorySearch",
    "Image",
    "InMemoryConversationStore",
    "InMemoryStateStore",
    "InfinityError",
    "InputMessage",
    "InputSender",
    "Instructions",
    "JobChanges",
    "Jobs",
    "JsonStores",
    "KeyValueStore",
    "LimitExceeded",
    "Limits",
    "Listed",
    "Listener",
    "LocalAgentSystem",
    "LogStore",
    "McpServer",
    "Memory",
    "ModelInfo",
    "ModelMessage",
    "ModelProvider",
    "ModelRequest",
    "ModelSource",
    "NeedsInput",
    "NoAnswer",
    "NotFound",
    "Notice",
    "OAuthClient",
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
    "Route",
    "SessionInfo",
    "SessionPart",
    "SessionStatus",
    "SharedProvider",
    "Skills",
    "StateStore",
    "StaticModel",
    "StepStore",
    "StoredValue",
    "StreamEvent",
    "StreamTool",
    "Supervisor",
    "System",
    "Thread",
    "ThreadConfig",
    "ThreadConfigSource",
    "ThreadHandle",
    "ThreadObserver",
    "ThreadStatus",
    "Tool",
    "ToolContext",
    "ToolError",
    "ToolGroup",
    "ToolResult",
    "ToolSearch",
    "ToolServer",
    "ToolsetLoader",
    "Unavailable",
    "UndoRequest",
    "Usage",
    "UsageStore",
    "UserMessage",
    "Values",
    "View",
    "Web",
    "WorkIndex",
    "Workspace",
    "add_routes",
    "addressed",
    "decode_checkpoint",
    "decode_line",
    "encode_checkpoint",
    "encode_line",
    "file_name",
    "inputs",
    "json_app",
    "route",
    "serve_tools",
    "tool",
]
