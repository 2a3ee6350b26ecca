"""A libpq URL, and how to speak of it without its password."""

import re

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict

from infinity_daemon.errors import BadInput

# A server that has vanished is noticed in half a minute, and not after the system's two hours.
DEFAULTS = {
    "application_name": "infinity",
    "connect_timeout": "10",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
}
CURE = "Write it like postgresql://user:password@host:5432/database, with @ / % in a password as %40 %2F %25."


class Address:
    def __init__(self, url: str) -> None:
        try:
            given = {name: str(value) for name, value in conninfo_to_dict(url.strip()).items()}
        except (ProgrammingError, ValueError):  # Its message may quote the password.
            raise BadInput(f"The database's URL cannot be read. {CURE}") from None
        # libpq takes the rest of a password with @ or / in it for a host, a port or a database, and names those.
        cut_password = "@" in given.get("host", "")[1:] or re.match(r"\s*\w+://[^/@]*[/@][^?]*@", url)
        if (
            cut_password
            or "://" in given.get("dbname", "")
            or "\0" in url
            or not re.fullmatch(r"[\d,]*", given.get("port", ""))
        ):
            raise BadInput(f"The database's URL has no clear host and port. {CURE}")
        self.settings = DEFAULTS | given | {"client_encoding": "UTF8"}
        self._secrets = [value for name, value in given.items() if "password" in name and value]
        place = ":".join(filter(None, [given.get("host") or given.get("service") or "localhost", given.get("port")]))
        self._name = f"{place}/{given.get('dbname', '')}".rstrip("/")

    def __str__(self) -> str:
        return self._name

    def without_secrets(self, text: str) -> str:
        for secret in self._secrets:
            # One that is also the user's or the database's name would be given away by its mask.
            if secret not in (self.settings.get("user"), self.settings.get("dbname")):
                text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "[password]", text)
        return text
