"""A daemon and library for LLM agents that run for months.

The names below are imported on first use, so that the command line starts quickly.
"""

from infinity_daemon.version import __version__ as __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from infinity_daemon.public import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        from importlib import import_module
        from importlib.util import find_spec

        if name == "__all__" or not (name.startswith("_") or find_spec(f"{__name__}.{name}")):
            return getattr(import_module(f"{__name__}.public"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")
