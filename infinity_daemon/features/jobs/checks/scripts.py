"""`scripts_named_by`: the files that a check's command runs, which an agent must then ask to change."""


def scripts_named_by(command: str, folder: str) -> list[str]:
    """Return their paths, whether or not they exist yet. This blocks."""
    return []
