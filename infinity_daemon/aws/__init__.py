"""Agents on AWS Lambda: step mode on DynamoDB, S3, SQS and Scheduler. This needs the extra `aws`. See docs/aws.md."""

from infinity_daemon.aws.client import AwsClient
from infinity_daemon.aws.handlers import CallbackHandler, QueueHandler, TimerHandler
from infinity_daemon.aws.outputs import Output
from infinity_daemon.aws.signing import SigV4
from infinity_daemon.aws.stack import Stack
from infinity_daemon.aws.tool_handler import ToolHandler

__all__ = ["AwsClient", "CallbackHandler", "Output", "QueueHandler", "SigV4", "Stack", "TimerHandler", "ToolHandler"]
