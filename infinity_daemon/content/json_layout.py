"""`lay_out`: JSON in one layout, whatever layout and order of keys it came in."""

import json

LONGEST_LINE = 300


def lay_out(value: object, indent: str = "") -> str:
    """Return JSON with sorted keys. What fits a line stays on one, so a changed line shows the whole of its record."""
    line = _on_one_line(value)
    if len(line) <= LONGEST_LINE or not isinstance(value, dict | list):
        return line
    inner = f"{indent}  "
    if isinstance(value, list):
        lines = [inner + lay_out(item, inner) for item in value]
        return "\n".join(["[", ",\n".join(lines), f"{indent}]"])
    lines = [f"{inner}{_on_one_line(key)}: {lay_out(value[key], inner)}" for key in sorted(value)]
    return "\n".join(["{", ",\n".join(lines), f"{indent}}}"])


def _on_one_line(value: object) -> str:
    line = json.dumps(value, ensure_ascii=False, sort_keys=True)
    return line.encode(errors="backslashreplace").decode()  # Half of a surrogate pair stays an escape.
