"""How long a provider is asked to cache a request, given what is known of the next one.

Claude charges 1.25 times the input price to cache for five minutes, twice for an hour, and a tenth or less to read. So
the hour pays for itself with one read (2.1 against 2.5), and a cache that expires unread is a loss.
"""

from infinity_daemon.models import catalog
from infinity_daemon.models.base import ModelRequest
from infinity_daemon.models.json_text import JsonObject

FIVE_MINUTE_MARK: JsonObject = {"cache_control": {"type": "ephemeral"}}
"""Added to a block, this asks Claude to cache the request up to there."""
HOUR_MARK: JsonObject = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
SLACK_SECONDS = 30
"""How much later than planned the next request may be."""
FIRST_CLAUDE_WITH_HOUR = (4, 5)
"""Bedrock has the hour only from this version on, and a gateway may lead there."""


def asks_for_hour(request: ModelRequest) -> bool:
    """Return whether the part of a request that the next wake reads again should be cached for an hour."""
    seconds = request.reuse.after_seconds
    if seconds is None or not 300 < seconds + SLACK_SECONDS <= 3_600:
        return False
    return catalog.claude_version(request.model.model_id) >= FIRST_CLAUDE_WITH_HOUR


def lasting_mark(request: ModelRequest) -> JsonObject:
    """Return Claude's mark for the part of a request that the next wake reads again. It is empty for no cache."""
    if asks_for_hour(request):
        return HOUR_MARK
    reuse = request.reuse
    outlasts_any_cache = reuse.after_seconds is not None and reuse.after_seconds + SLACK_SECONDS > 3_600
    if outlasts_any_cache and reuse.is_only_round:
        return {}
    return FIVE_MINUTE_MARK
