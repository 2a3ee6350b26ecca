"""Test an agent with no provider and no waiting: a scripted model and a fake clock."""

from infinity_daemon.testing.clock import FakeClock
from infinity_daemon.testing.model import ScriptedModel, calls, says

__all__ = ["FakeClock", "ScriptedModel", "calls", "says"]
