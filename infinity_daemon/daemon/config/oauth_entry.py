"""`parse_oauth`: the registered OAuth client in a server's entry, however other programs spell it."""

import re
from typing import Any

from yarl import URL

from infinity_daemon.daemon.config.server_entry import variables_in
from infinity_daemon.mcp.oauth_client import OAuthClient
from infinity_daemon.net.addresses import is_loopback

GRANTS = ("authorization_code", "client_credentials")
SHORT_KEYS = {"id": "clientid", "secret": "clientsecret"}


def _keys_of(raw: Any) -> dict[str, Any]:
    if not isinstance(raw, dict):
        return {}
    keys = {re.sub("[^a-z]", "", key.lower()): value for key, value in raw.items() if value not in (None, "")}
    return {SHORT_KEYS.get(key, key): value for key, value in keys.items()}


def secret_variables_in(raw: Any) -> list[str]:
    return variables_in(str(_keys_of(raw).get("clientsecret", "")))


def parse_oauth(raw: Any) -> OAuthClient | None:
    """Return the client, or None if none is named. Raises ValueError, with the end of a sentence."""
    keys = _keys_of(raw)
    if "clientid" not in keys:
        if keys.keys() & {"clientsecret", "granttype", "scopes", "scope"}:
            raise ValueError("its oauth needs a clientId")
        return None
    if not all(isinstance(keys.get(key, ""), str | int) for key in ("clientid", "clientsecret")):
        raise ValueError("its clientId and clientSecret must be strings")
    grant = keys.get("granttype", GRANTS[0])
    if grant not in GRANTS:
        raise ValueError(f"its grantType must be {' or '.join(GRANTS)}")
    if grant == "client_credentials" and "clientsecret" not in keys:
        raise ValueError("client_credentials needs a clientSecret")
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
        if not str(keys["callbackport"]).isdecimal():
            raise ValueError("its callbackPort must be a number")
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
