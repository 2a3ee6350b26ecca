"""Errors meant for a person: each message names the cause and the cure. Any other exception is a bug."""


class InfinityError(Exception):
    """`code` and `status` are how the socket API reports it."""

    code = "error"
    status = 500


class BadInput(InfinityError):
    code = "bad_input"
    status = 400


class NotFound(InfinityError):
    code = "not_found"
    status = 404


class Conflict(InfinityError):
    """Someone else got there first, or the thread is in no state for this."""

    code = "conflict"
    status = 409


class LimitExceeded(InfinityError):
    code = "limit_exceeded"
    status = 429


class Damaged(InfinityError):
    """A stored file cannot be read. It is left as it is."""

    code = "damaged"


class NewerFormat(Damaged):
    """A later version wrote it."""


class Unavailable(InfinityError):
    """Nothing was stored, and the same request may work later: the disk is full, or the system is stopping."""

    code = "unavailable"
    status = 503


class Locked(Unavailable):
    """Another program holds one thread's log. Other threads are not affected."""


class NoAnswer(InfinityError):
    """A thread failed, paused or was stopped before it answered."""

    code = "no_answer"


def as_infinity_error(error: Exception) -> InfinityError:
    """Return an error that a person can be shown. For a bug, the log has the traceback."""
    if isinstance(error, InfinityError):
        return error
    return InfinityError(f"That is a bug in infinity: {ascii(error)[:500]}. The log has the details.")
