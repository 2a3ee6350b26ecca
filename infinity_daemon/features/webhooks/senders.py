"""`SENDERS`: what is particular to each kind of system that delivers to a webhook.

A delivery's headers say who sent it, so one webhook serves any of them.
"""

import base64
import hmac
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from infinity_daemon.core.values import parse_json
from infinity_daemon.net.serving import same_secret

TOLERANCE_SECONDS = 300
"""How far the time in a signature may be from ours. A sender signs each retry anew."""


@dataclass(frozen=True, slots=True)
class Delivery:
    """One request to a webhook."""

    headers: Mapping[str, str]
    """Their names are compared without regard to case."""
    body: bytes
    received_at: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Sender:
    signature_header: str
    is_signed_with: Callable[[Delivery, str], bool]
    """Checks a delivery that has the signature header against a secret."""
    retry_id: Callable[[Delivery], str | None]
    """Returns what stays the same when this sender repeats an event, or None if the delivery has no such thing."""
    event_header: str | None = None
    """Names the kind of event, where the body does not. The model is shown it."""


def _header(name: str, delivery: Delivery) -> str | None:
    return delivery.headers.get(name)


def _sign(key: bytes, prefix: str, delivery: Delivery) -> bytes:
    signature = hmac.new(key, prefix.encode(errors="replace"), "sha256")
    signature.update(delivery.body)
    return signature.digest()


def _is_recent(timestamp: str, delivery: Delivery) -> bool:
    try:
        return abs(delivery.received_at - int(timestamp)) <= TOLERANCE_SECONDS
    except (ValueError, OverflowError):
        return False


def _check_github(delivery: Delivery, secret: str) -> bool:
    expected = _sign(secret.encode(), "", delivery).hex()
    return same_secret(delivery.headers["X-Hub-Signature-256"], f"sha256={expected}")


def _check_gitlab(delivery: Delivery, secret: str) -> bool:
    return same_secret(delivery.headers["X-Gitlab-Token"], secret)


def _check_stripe(delivery: Delivery, secret: str) -> bool:
    """The header is `t=TIME,v1=HEX`, with a second `v1` while a secret is being replaced."""
    fields = [field.strip() for field in delivery.headers["Stripe-Signature"].split(",")]
    timestamp = next((field.removeprefix("t=") for field in fields if field.startswith("t=")), "")
    # Stripe's secrets start with `whsec_` too, but all of the text is the key.
    expected = _sign(secret.encode(), f"{timestamp}.", delivery).hex()
    return _is_recent(timestamp, delivery) and any(same_secret(field, f"v1={expected}") for field in fields)


def _stripe_event_id(delivery: Delivery) -> str | None:
    if "Stripe-Signature" not in delivery.headers:
        return None  # In anyone else's body, `id` may name an order or a user, which many events share.
    try:
        return str(parse_json(delivery.body)["id"])
    except (ValueError, LookupError, TypeError):
        return None


def _check_standard(header_prefix: str, delivery: Delivery, secret: str) -> bool:
    """The header is `v1,BASE64`, or several of those with spaces between them."""
    key = secret.encode()
    if secret.startswith("whsec_"):
        try:
            key = base64.b64decode(secret.removeprefix("whsec_") + "==")  # Some senders leave out the padding.
        except ValueError:
            return False
    message_id = delivery.headers.get(f"{header_prefix}-Id", "")
    timestamp = delivery.headers.get(f"{header_prefix}-Timestamp", "")
    signatures = delivery.headers[f"{header_prefix}-Signature"].split()
    expected = base64.b64encode(_sign(key, f"{message_id}.{timestamp}.", delivery)).decode()
    return _is_recent(timestamp, delivery) and any(same_secret(one, f"v1,{expected}") for one in signatures)


SENDERS = {
    "GitHub": Sender(
        signature_header="X-Hub-Signature-256",
        is_signed_with=_check_github,
        retry_id=partial(_header, "X-GitHub-Delivery"),
        event_header="X-GitHub-Event",
    ),
    "Stripe": Sender(
        signature_header="Stripe-Signature",
        is_signed_with=_check_stripe,
        retry_id=_stripe_event_id,
    ),
    "Standard Webhooks": Sender(
        signature_header="Webhook-Signature",
        is_signed_with=partial(_check_standard, "Webhook"),
        retry_id=partial(_header, "Webhook-Id"),
    ),
    # Svix sends Standard Webhooks under its own name.
    "Svix": Sender(
        signature_header="Svix-Signature",
        is_signed_with=partial(_check_standard, "Svix"),
        retry_id=partial(_header, "Svix-Id"),
    ),
    # X-Gitlab-Event-UUID is no retry id: all events that one webhook has set off share it. GitLab comes last, since
    # its Idempotency-Key also serves any sender that is not listed. With a signing token, it sends Standard Webhooks.
    "GitLab": Sender(
        signature_header="X-Gitlab-Token",
        is_signed_with=_check_gitlab,
        retry_id=partial(_header, "Idempotency-Key"),
        event_header="X-Gitlab-Event",
    ),
}


def is_signed(delivery: Delivery, secret: str) -> bool:
    """Whether the delivery proves, in any sender's way, that it comes from someone who has the secret."""
    candidates = [sender for sender in SENDERS.values() if sender.signature_header in delivery.headers]
    return any(sender.is_signed_with(delivery, secret) for sender in candidates)


def retry_id(delivery: Delivery) -> str | None:
    """Return the id by which a repeat of this delivery is known, if its sender gives one."""
    for sender in SENDERS.values():
        found = sender.retry_id(delivery)
        if found:
            return found
    return None


def event_headers(delivery: Delivery) -> list[str]:
    """Return the header lines that name the kind of event."""
    names = [sender.event_header for sender in SENDERS.values() if sender.event_header]
    return [f"{name}: {delivery.headers[name]}" for name in names if name in delivery.headers]
