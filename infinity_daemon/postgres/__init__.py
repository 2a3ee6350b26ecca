"""The same agents on several machines, which share nothing but one PostgreSQL database.

Theory of operation
-------------------

Each process is a *node* (system.py). Any node takes any input, and any node with slots runs any thread.

1. An input is checked, stored in its thread's *inbox*, and acknowledged (sender.py). Unless the thread has a *ticket*,
   the same transaction makes one. A ticket is the right to run one thread, and waits in procrastinate's queue.
2. A node with a free slot fetches the ticket (worker.py), claims the thread, and hands its inbox to the ordinary step
   (tickets.py). Each commit removes its inputs from the inbox in the same transaction (stores.py).
3. When the thread must wait, the node releases it and the ticket is gone. A deadline gets a delayed ticket once it is
   near.

A thread has at most one ticket, which its row names, and each commit must name that ticket and the record that it
follows. So to take a thread from a node, it is enough to replace the ticket: whatever that node still tries fails.
This is done to a node whose heartbeat has stopped (membership.py), and to its threads it is a crash like any other.

A call that needs the session's folder is deferred, and its thread is released to the node that has that. What a prompt
needs from the folder, that node stores for the others (folders.py).

Nodes also broadcast what their clients need to see at once (broadcast.py). That may be lost, so a node never relies on
it: a thread that it has in memory is compared with its log before each use (threads.py).

A statement costs more than the rows in it, so the work of many threads shares one (batching.py). The rules that must
hold within a transaction are functions in schema/. There, as in procrastinate, a ticket is called a `job`.
"""

from infinity_daemon.errors import InfinityError

try:
    from infinity_daemon.postgres.stores import PostgresStores
    from infinity_daemon.postgres.system import PostgresAgentSystem
except ImportError as error:
    raise InfinityError(f"PostgreSQL needs an extra ({error}). Install infinity with `[postgres]`.") from None

__all__ = ["PostgresAgentSystem", "PostgresStores"]
