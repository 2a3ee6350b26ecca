"""A daemon and library for LLM agents that run for months."""

__version__ = "0.1.0"
