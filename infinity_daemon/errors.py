"""Errors meant for a person: each message names the cause and the cure. Any other exception is a bug."""


class InfinityError(Exception):
    """The base of all errors that a person is shown. `code` and `status` are how the socket API reports one."""

    code = "error"
    status = 500


class BadInput(InfinityError):
    """A request, a setting or a file is wrong, and the same one would be refused again."""

    code = "bad_input"
    status = 400


class NotFound(InfinityError):
    """There is no such session, thread, prompt or file."""

    code = "not_found"
    status = 404


class Conflict(InfinityError):
    """Someone else got there first, or the thread is in no state for this."""

    code = "conflict"
    status = 409


class LimitExceeded(InfinityError):
    """A limit has been reached, such as that on a thread's queue. There may be room later."""

    code = "limit_exceeded"
    status = 429


class Damaged(InfinityError):
    """A stored file cannot be read. It is left as it is."""

    code = "damaged"


class NewerFormat(Damaged):
    """Stored data is from a later version, which this one cannot read."""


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
