"""`files_meant_by`: the files that a word of a command may have it run."""

import os
from collections.abc import Iterator


def files_meant_by(name: str, start_folder: str) -> Iterator[str]:
    """Yield the files that a word may stand for: as a path, as a Python module, or as a Node package's folder."""
    path = os.path.normpath(os.path.join(start_folder, name))
    has_extension = bool(os.path.splitext(path)[1])
    if has_extension and not os.path.isdir(path):
        yield path  # It looks like a file's name, so it is guarded before it exists.
    module = f"{start_folder}/{name.replace('.', '/')}"
    for guess in (path, f"{module}.py", f"{module}/__main__.py", f"{path}/package.json"):
        if os.path.isfile(guess):
            yield guess
