"""Each sender's own retry id, encoding and signature."""

import base64
import hmac
import json
import re
from urllib.parse import quote_plus, urlencode

import aiohttp
import pytest
from multidict import CIMultiDict

from infinity_daemon.features.webhooks import senders
from infinity_daemon.features.webhooks.body import FORM_TYPE, readable_body
from tests.model_server import Call
from tests.world import until

SECRET = "whsec_" + base64.b64encode(b"the sender chose this key").decode()


def mac(key, text):
    return hmac.digest(key, text.encode(), "sha256")


def github(body, id, secret, now):
    return {"X-GitHub-Delivery": id, "X-Hub-Signature-256": f"sha256={mac(secret.encode(), body).hex()}"}


def gitlab(body, id, secret, now):
    return {"Idempotency-Key": id, "X-Gitlab-Event-UUID": "one chain", "X-Gitlab-Token": secret}


def stripe(body, id, secret, now):
    return {"Stripe-Signature": f"t={now},v1={'0' * 64},v1={mac(secret.encode(), f'{now}.{body}').hex()},v0=1"}


def standard(body, id, secret, now, prefix="webhook"):
    key = base64.b64decode(secret[6:]) if secret.startswith("whsec_") else secret.encode()
    signature = base64.b64encode(mac(key, f"{id}.{now}.{body}")).decode()
    return {f"{prefix}-id": id, f"{prefix}-timestamp": str(now), f"{prefix}-signature": f"v1,AAAA v1,{signature}"}


def svix(body, id, secret, now):
    return standard(body, id, secret, now, prefix="svix")


async def post(url, body, headers):
    async with aiohttp.ClientSession() as http, http.post(url, data=body.encode(), headers=headers) as response:
        return response.status


async def webhook(world, **arguments):
    """A session, and the result of its call."""
    world.model.queue(Call("create_webhook", **arguments), "listening")
    session = await world.session("Listen.")
    await session.says("listening")
    result = (await session.history())[2]
    return session, re.search(r"http://\S+", result["text"])[0], result


def handled(model):
    return sorted(id for request in model.requests for id in re.findall(r"evt_\d", request.last))


@pytest.mark.parametrize("secret_from", ["nowhere", "infinity", "sender"])
@pytest.mark.parametrize("sign", [github, gitlab, stripe, standard, svix])
async def test_a_retry_runs_once_another_event_runs_too_and_a_forgery_never(
    world, model, inbox, clock, sign, secret_from
):
    arguments = {"nowhere": {}, "infinity": {"signed": True}, "sender": {"secret_name": "shop"}}[secret_from]
    session, url, result = await webhook(world, **arguments)
    secret = SECRET
    if secret_from == "infinity":
        secret = result["display"][0]["content"].split()[-1]
    (world.home / "environment.toml").write_text(f'WEBHOOK_SECRET_SHOP = "{SECRET}"')

    async def deliver(id, secret):
        await clock.advance(1)
        body = json.dumps({"id": id})
        return await post(url, body, sign(body, id, secret, int(clock.now())))

    assert [await deliver(id, secret) for id in ("evt_1", "evt_1", "evt_2")] == [202] * 3
    if secret_from != "nowhere":
        assert await deliver("evt_3", "another secret") == 403
        assert await post(url, '{"id": "evt_4"}', {}) == 403
    await model.sees("evt_2")
    await session.becomes("waiting")
    assert handled(model) == ["evt_1", "evt_2"]


async def test_deliveries_without_a_retry_id_all_count(world, model, inbox):
    session, url, _ = await webhook(world)
    for _ in range(2):
        assert await post(url, '{"id": "evt_1"}', {"X-Gitlab-Event-UUID": "one chain"}) == 202
    await until(lambda: handled(model) == ["evt_1", "evt_1"])
    await session.becomes("waiting")


@pytest.mark.parametrize("sign", [stripe, standard])
@pytest.mark.parametrize(("time", "is_signed"), [(700, True), (699, False), (1301, False), ("9" * 400, False)])
def test_a_signature_with_a_time_counts_for_five_minutes(sign, time, is_signed):
    delivery = senders.Delivery(CIMultiDict(sign("{}", "a", SECRET, time)), b"{}", received_at=1000.0)
    assert senders.is_signed(delivery, SECRET) == is_signed


async def test_a_missing_secret_is_told_once_and_the_sender_is_asked_to_retry(world, model, inbox, clock):
    session, url, result = await webhook(world, secret_name="STRIPE")
    assert "WEBHOOK_SECRET_STRIPE" in result["text"]
    body = '{"id": "evt_1"}'
    headers = stripe(body, "", SECRET, int(clock.now()))
    assert [await post(url, body, headers) for _ in range(2)] == [503, 503]
    # The fake clock gives both notices one time, so they would have no order if they waited together.
    await until(lambda: any("for want of its secret" in note["text"] for note in inbox))
    (world.home / "environment.toml").write_text(f'WEBHOOK_SECRET_STRIPE = "{SECRET}"')
    assert await post(url, body, headers) == 202
    await model.sees("evt_1")
    await session.becomes("waiting")

    began, ended = [text for text in await session.texts("event") if text.startswith("The job")]
    assert "for want of its secret" in began
    assert "works again" in ended
    await until(lambda: [note["text"] for note in inbox if "The job" in note["text"]] == [began, ended])


async def test_a_secret_that_the_user_gives_reaches_no_model_log_or_command(world, model, clock, monkeypatch):
    monkeypatch.setenv("WEBHOOK_SECRET_LAB", SECRET)
    world.configure('[permissions]\nallow = ["run_command"]', bundled=True)
    _, url, _ = await webhook(world, secret_name="lab")
    model.queue(Call("run_command", command="env"))
    assert await post(url, "{}", gitlab("{}", "1", SECRET, 0)) == 202
    await model.sees("PATH=")
    assert not any(SECRET in request.text for request in model.requests)
    await world.stop()
    assert not any(SECRET.encode() in path.read_bytes() for path in world.home.rglob("*") if path.is_file())


async def test_urls_and_secrets_are_derived_as_version_0_1_did(world, inbox):
    session, url, result = await webhook(world, signed=True)
    key = await world.daemon.services.backend.conversations.get_value(None, "callback-key")
    names = ["signed-hooks", session.id, result["call"]]
    assert url.endswith("/".join([*names, mac(key, json.dumps(names)).hex()[:32]]))
    secret = "hook_secret_" + mac(key, json.dumps(["secret", *names])).hex()[:32]
    assert result["display"][0]["content"].endswith(secret)


async def test_a_signed_form_is_checked_as_it_came_and_shown_decoded(world, model, inbox):
    _, url, result = await webhook(world, signed=True)
    body = urlencode({"payload": '{"title": "the build failed"}'})
    headers = github(body, "1", result["display"][0]["content"].split()[-1], 0)
    assert await post(url, body, headers | {"Content-Type": FORM_TYPE, "X-GitHub-Event": "push"}) == 202
    assert 'X-GitHub-Event: push\n{"title": "the build failed"}\n' in (await model.sees("build failed")).last


@pytest.mark.parametrize(
    ("body", "charset", "text"),
    [
        (
            b"From=%2B1&Body=caf%C3%A9+time&a=1&a=&b",
            None,
            '{"From": "+1", "Body": "café time", "a": ["1", ""], "b": ""}',
        ),
        (b"Body=caf%E9", "iso-8859-1", '{"Body": "café"}'),
        (b"Body=caf%C3%A9", "zlib", '{"Body": "café"}'),
        (b'{"sum":"1+1=2&100%25"}', None, '{"sum":"1+1=2&100%25"}'),
        (b"status=down since 5+ minutes", None, "status=down since 5+ minutes"),
        (b"\xff", "nonsense", "\ufffd"),
    ],
)
def test_a_form_is_decoded_and_what_is_only_called_one_is_left_alone(body, charset, text):
    assert readable_body(body, FORM_TYPE, charset) == text


def test_a_long_form_loses_no_character_between_its_pieces():
    text = "é a" * 100_000
    assert readable_body(f"payload={quote_plus(text)}".encode(), FORM_TYPE, None) == text
