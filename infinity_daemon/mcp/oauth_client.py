"""`OAuthClient`: an application that the user has registered with a server's authorization server."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class OAuthClient:
    id: str
    secret: str | None = field(default=None, repr=False)
    issuer: str | None = None
    """The only authorization server that gets the secret. By default, the one that the server names at first."""
    redirect_uri: str | None = None
    """Where the browser comes back to, on loopback. By default, `/callback` on a free port of 127.0.0.1."""
    scopes: tuple[str, ...] | None = None
    resource: str | None = None
    """What tokens are asked for, if that is not the server's URL."""
    signs_in_alone: bool = False
    """True if it gets its tokens by its own credentials, with no user and no browser."""
