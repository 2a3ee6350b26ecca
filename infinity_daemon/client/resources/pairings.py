"""The requests that say who may talk through a channel."""

from typing import cast

from infinity_daemon.client.resources.base import Resource
from infinity_daemon.client.types import Admitted, PairingCode


class PairingsResource(Resource):
    def pairing_code(self) -> PairingCode:
        """Return a code that lets in whoever first sends it to the bot. It takes the place of any earlier one."""
        return cast(PairingCode, self._request("POST /v1/pairings"))

    def pairings(self) -> list[Admitted]:
        return cast(list[Admitted], self._request("GET /v1/pairings")["people"])

    def revoke_pairing(self, user: str) -> None:
        self._request("DELETE /v1/pairings/{user}", user=user)
