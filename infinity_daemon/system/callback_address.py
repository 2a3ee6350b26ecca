"""`CallbackAddress`: where servers outside reach a system, and the tokens by which it knows them."""

import hmac
import json
import re
import secrets

from infinity_daemon.errors import BadInput, Damaged
from infinity_daemon.stores.base import KeyValueStore
from infinity_daemon.stores.values import update_value

REPAIR = "`infinity doctor --repair` sets it aside, and a new one is made."


class CallbackAddress:
    def __init__(self, store: KeyValueStore | None, public_url: str | None, key: str | None) -> None:
        """With no `key`, one is made on first use and is kept in the store."""
        self._store = store
        self._key = key
        self._public_url = public_url
        self.url = public_url
        """The base of all callback URLs. None while no server listens."""

    def set_listening(self, own_url: str | None) -> None:
        """Note the address at which a `CallbackServer` listens, or that it has no port just now.

        Without its port no call may be made, since the result and its token would go to whoever holds that.
        """
        self.url = own_url and (self._public_url or own_url)

    async def url_for(self, *names: str) -> str | None:
        """Return a URL with these names in its path and their token at its end, if there is an address."""
        base = self.url
        if base is None:
            return None
        return "/".join([base.rstrip("/"), *names, await self.token(*names)])

    async def token(self, *names: str) -> str:
        """Return a secret for exactly these names: the same after a restart, and on every node of a store."""
        if self._key is None:
            self._key = await self._kept("callback-key", secrets.token_hex(32), r"[!-~]+")
        return hmac.digest(self._key.encode(), json.dumps(names).encode(), "sha256").hex()[:32]

    async def lasting_port(self, free_port: int) -> int:
        """Return the port that was chosen once and for all, since calls hold their URLs across restarts."""
        return int(await self._kept("callback-port", str(free_port), r"[0-9]{1,5}"))

    async def _kept(self, name: str, new: str, form: str) -> str:
        if self._store is None:
            raise BadInput(f"This store cannot keep the {name}. Give the builder's callback_url a key, and a port.")
        stored = await update_value(self._store, None, name, lambda old: new.encode() if old is None else old)
        text = stored.decode(errors="replace").strip()
        if not re.fullmatch(form, text):
            raise Damaged(f"The stored {name} is damaged. {REPAIR}")
        return text
