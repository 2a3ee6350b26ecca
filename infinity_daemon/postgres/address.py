"""`Address`: a libpq URL as connection settings, and as a name that has no password in it."""

import re

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict

from infinity_daemon.errors import BadInput

# With these, a server that has vanished is noticed in half a minute, and not after the system's two hours.
DEFAULT_SETTINGS = {
    "application_name": "infinity",
    "connect_timeout": "10",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
}
CURE = "Write it like postgresql://user:password@host:5432/database, with @ / % in a password as %40 %2F %25."


class Address:
    """A database's address. As a string it is host:port/database, which is safe to show."""

    def __init__(self, url: str) -> None:
        try:
            given = {name: str(value) for name, value in conninfo_to_dict(url.strip()).items()}
        except (ProgrammingError, ValueError):  # Its message may quote the password.
            raise BadInput(f"The database's URL cannot be read. {CURE}") from None
        if _is_misread(url, given):
            raise BadInput(f"The database's URL has no clear host and port. {CURE}")
        self.settings = DEFAULT_SETTINGS | given | {"client_encoding": "UTF8"}
        self._passwords = [value for name, value in given.items() if "password" in name and value]

    def __str__(self) -> str:
        name = self.settings.get("host") or self.settings.get("service") or "localhost"
        if port := self.settings.get("port"):
            name += f":{port}"
        return f"{name}/{self.settings.get('dbname', '')}".rstrip("/")

    def without_secrets(self, text: str) -> str:
        """Return the text with each password masked."""
        for password in self._passwords:
            # One that is also the user's or the database's name would be given away by its mask.
            if password not in (self.settings.get("user"), self.settings.get("dbname")):
                text = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "[password]", text)
        return text


def _is_misread(url: str, given: dict[str, str]) -> bool:
    """Return whether libpq has split the URL in the wrong places.

    It takes the rest of a password with @ or / in it for a host, a port or a database, and its errors name those.
    """
    return (
        "\0" in url
        or re.match(r"\s*\w+://[^/@]*[/@][^?]*@", url) is not None
        or "@" in given.get("host", "")[1:]  # A host that starts with @ is an abstract socket.
        or "://" in given.get("dbname", "")
        or re.fullmatch(r"[\d,]*", given.get("port", "")) is None
    )
