"""The same agents on several machines: stores in PostgreSQL, and steps as procrastinate jobs."""

from infinity_daemon.errors import InfinityError

try:
    from infinity_daemon.postgres.stores import PostgresStores
    from infinity_daemon.postgres.system import PostgresAgentSystem
except ImportError as error:
    raise InfinityError(f"PostgreSQL needs an extra ({error}). Install infinity with `[postgres]`.") from None

__all__ = ["PostgresAgentSystem", "PostgresStores"]
