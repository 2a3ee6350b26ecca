"""`parse_oauth`: the registered OAuth client in a server's entry, however other programs spell it."""

import re
from typing import Any

from yarl import URL

from infinity_daemon.mcp.oauth_client import OAuthClient
from infinity_daemon.net.addresses import is_loopback

GRANTS = ("authorization_code", "client_credentials")


def parse_oauth(raw: Any) -> OAuthClient | None:
    """Return the client, or None if none is named. Raises ValueError, with the end of a sentence."""
    if not isinstance(raw, dict):
        return None
    keys = {re.sub("[^a-z]", "", key.lower()): value for key, value in raw.items() if value not in (None, "")}
    if "clientid" not in keys:
        if "clientsecret" in keys:
            raise ValueError("its oauth has a clientSecret and no clientId")
        return None
    grant = keys.get("granttype", GRANTS[0])
    if grant not in GRANTS:
        raise ValueError(f"its grantType must be {' or '.join(GRANTS)}")
    return OAuthClient(
        id=str(keys["clientid"]),
        secret=str(keys["clientsecret"]) if "clientsecret" in keys else None,
        issuer=str(keys["issuer"]) if "issuer" in keys else None,
        resource=str(keys["resource"]) if "resource" in keys else None,
        redirect_uri=_redirect_uri(keys),
        scopes=_scopes(keys.get("scopes", keys.get("scope"))),
        signs_in_alone=grant == "client_credentials",
    )


def _redirect_uri(keys: dict[str, Any]) -> str | None:
    uri = keys.get("redirecturi")
    if uri is None and "callbackport" in keys:
        uri = f"http://localhost:{keys['callbackport']}/callback"
    if uri is None:
        return None
    url = URL(str(uri))
    if url.scheme != "http" or not url.explicit_port or not is_loopback(str(url)):
        raise ValueError("its redirectUri must be like http://localhost:8080/callback")
    return str(uri)


def _scopes(value: Any) -> tuple[str, ...] | None:
    if value is None:
        return None
    return tuple(map(str, value)) if isinstance(value, list) else tuple(str(value).split())
