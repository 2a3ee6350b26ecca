"""`Pairing`: the one code that lets someone in, and the routes that make it and that list and revoke pairings."""

import hashlib
import re
import secrets
from collections.abc import Callable

from infinity_daemon.core.values import Frozen, Value
from infinity_daemon.errors import BadInput, Conflict, NotFound
from infinity_daemon.features.channels.settings import ChannelsSettings
from infinity_daemon.net.routes import Done, route
from infinity_daemon.system.base import System

CODE_LETTERS = "ABCDEFGHJKMNPQRSTUVWXYZ23456789"
CODE_LENGTH = 12
"""That is 59 bits. So nobody is locked out by another's guesses: no number of tries that a service allows would do."""
CODE_SECONDS = 600
MAX_TRIES = 5
MAX_GUESSERS = 1_000


class PairingCode(Frozen):
    code: str
    expires: float


class Admitted(Frozen):
    channel: str
    user: str
    name: str
    paired: float | None
    """None for someone who is listed in the settings."""


class Pairings(Frozen):
    people: list[Admitted]


class _StoredCode(Value):
    digest: str = ""
    expires: float = 0
    used_by: str = ""
    """The update that has used it, which may be delivered again."""


def code_in(text: str) -> str | None:
    """Return the code in a message that is nothing else, however it was typed or pasted."""
    typed = re.sub(r"^[/!](start|pair)\s|[\s`*-]", "", text[:100]).upper()
    return typed if len(typed) == CODE_LENGTH and set(typed) <= set(CODE_LETTERS) else None


def _digest(code: str) -> str:
    return hashlib.sha256(code.encode()).hexdigest()


class Pairing:
    def __init__(self, system: System, settings: Callable[[], ChannelsSettings]) -> None:
        self._system = system
        self._settings = settings
        self._values = system.values("channels")
        self._tries: dict[str, int] = {}

    @route("POST /v1/pairings", 201)
    async def new_code(self) -> PairingCode:
        if not self._settings().configured:
            raise BadInput("No channel is set up. Add [channels.telegram] or [channels.slack] to config.toml.")
        code = "".join(secrets.choice(CODE_LETTERS) for _ in range(CODE_LENGTH))
        stored = _StoredCode(digest=_digest(code), expires=self._system.clock.now() + CODE_SECONDS)
        await self._values.set("code", stored.model_dump_json().encode())
        self._tries.clear()
        return PairingCode(code=code, expires=stored.expires)

    async def redeem(self, code: str, user: str, update_id: str) -> bool:
        """Use the code up, and return whether it was the right one."""
        tries = self._tries.get(user, 0)
        if tries >= MAX_TRIES:
            return False
        now = self._system.clock.now()

        def fits(stored: _StoredCode) -> bool:
            is_free = not stored.used_by and now < stored.expires
            return secrets.compare_digest(stored.digest, _digest(code)) and (is_free or stored.used_by == update_id)

        def use(value: bytes | None) -> bytes:
            stored = _StoredCode.model_validate_json(value or b"{}")
            used = stored.model_copy(update={"used_by": update_id}) if fits(stored) else stored
            return used.model_dump_json().encode()

        # A wrong guess is found by reading, so that strangers cause no write.
        if fits(_StoredCode.model_validate_json(await self._values.get("code") or b"{}")):
            return fits(_StoredCode.model_validate_json(await self._values.update("code", use)))
        if len(self._tries) < MAX_GUESSERS or tries:
            self._tries[user] = tries + 1
        return False

    @route("GET /v1/pairings")
    async def list_people(self) -> Pairings:
        from infinity_daemon.features.channels.state import ChannelState  # Only a channel in use is imported.

        people = []
        for name, settings in self._settings():
            for user in settings.users if settings else ():
                people.append(Admitted(channel=name, user=user, name="", paired=None))
            for person in await ChannelState(self._system, name).people.all():
                people.append(Admitted(channel=name, user=person.user, name=person.name, paired=person.at))
        return Pairings(people=people)

    @route("DELETE /v1/pairings/{user}")
    async def revoke(self, user: str) -> Done:
        from infinity_daemon.features.channels.state import ChannelState

        found = [person for person in (await self.list_people()).people if person.user == user]
        if not found:
            raise NotFound(f"{user[:100]} is not paired. `infinity pair --list` shows who is.")
        for person in found:
            await ChannelState(self._system, person.channel).people.delete(user)
        if listed := next((person for person in found if person.paired is None), None):
            raise Conflict(f"{user} is listed in channels.{listed.channel}.users. Remove it from config.toml.")
        return Done()
