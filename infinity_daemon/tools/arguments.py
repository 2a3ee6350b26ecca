"""`ArgumentChecker`: holds a call's arguments against its tool's schema, and mends slips whose meaning is plain."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import islice
from typing import Any

from infinity_daemon.core.values import clip, parse_json
from infinity_daemon.tools.base import Arguments
from infinity_daemon.tools.schema import MAX_SCHEMA_NODES, expanded_size

SHOWN_PROBLEMS = 5
MOST_SLIPS = 100
MENDING_PASSES = 3
"""JSON text can hold values that need mending themselves."""


class ArgumentChecker:
    def __init__(self, schema: dict[str, Any]) -> None:
        """Raises ValueError if the schema is invalid."""
        import jsonschema_rs  # Several megabytes, which an idle daemon can do without.

        if expanded_size(schema) > MAX_SCHEMA_NODES:
            raise ValueError(f"its schema is too complex: it has over {MAX_SCHEMA_NODES:,} parts, references included")
        try:
            # Without `offline`, a reference in a schema would be fetched from the network or the disk.
            self._validator = jsonschema_rs.validator_for(schema, offline=True)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise ValueError(f"its schema is invalid: {clip(str(error).splitlines()[0], 300)}") from None

    def problem(self, arguments: Any) -> str | None:
        """Return what is wrong with the arguments, if anything."""
        if self._validator.is_valid(arguments):
            return None
        problems = []
        for error in islice(self._validator.iter_errors(arguments), SHOWN_PROBLEMS):
            where = ".".join(map(str, error.instance_path)) or "arguments"
            problems.append(f"{where}: {clip(error.message, 300)}")
        return "; ".join(problems)

    def mended(self, arguments: Arguments) -> Arguments | None:
        """Return invalid arguments as they were plainly meant, or None if that would not make them valid.

        Only a value that the schema refuses is touched, so a text that looks like a number stays a text where one fits.
        """
        mended = deepcopy(arguments)
        for _ in range(MENDING_PASSES):
            errors = islice(self._validator.iter_errors(mended), MOST_SLIPS)
            for path in {tuple(error.instance_path) for error in errors if error.instance_path}:
                _mend(mended, path)
            if self._validator.is_valid(mended):
                return mended
        return None


def _mend(arguments: Arguments, path: Sequence[str | int]) -> None:
    """Leave out a null, or read a text as the JSON that it holds."""
    *above, key = path
    container: Any = arguments
    try:
        for step in above:
            container = container[step]
        value = container[key]
        if value is None and isinstance(container, dict):
            del container[key]
        elif isinstance(value, str):
            container[key] = parse_json(value.lower() if value in ("True", "False") else value)
    except (ValueError, LookupError, TypeError):
        pass  # It is not JSON, or an earlier change has moved it.
