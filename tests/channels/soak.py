"""Kills the real daemon while a user writes through a channel. Usage: scripts/soak --channels [KILLS] [SEED]."""

import asyncio
import random
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.channels.services import TOKENS, Slack, Telegram
from tests.faults.process import ProcessWorld
from tests.forked import ForkedDaemon
from tests.model_server import ModelServer
from tests.world import until


def answer_all_that_is_new(request):
    last_reply = max((index for index, turn in enumerate(request.turns) if turn.role == "assistant"), default=-1)
    return " ".join(re.findall(r"m\d+", " ".join(turn.text for turn in request.turns[last_reply + 1 :])))


async def soak(root, kind, kills, seed):
    """Return how many messages were written, and how many replies a kill has repeated. Raises if any is lost."""
    chance = random.Random(seed)
    async with kind() as app, ModelServer(answer_all_that_is_new) as model, ProcessWorld(root, model) as world:
        world.configure(app.settings(world.project))
        written = []

        async def write():
            written.append(f"m{len(written)}")
            await app.say(written[-1])

        for life in range(kills + 1):
            world.daemon = ForkedDaemon(world.env | TOKENS, root)
            posts = len(app.posts)
            if life == 0 and kind is Slack:  # Nothing is owed from before the bot was ever there.
                await until(lambda: (world.home / "data/kept").exists() and app.sockets)
                await asyncio.sleep(0.1)
            await write()
            await until(lambda posts=posts: len(app.posts) > posts)
            for _ in range(chance.randint(1, 6)):
                await write()
                await asyncio.sleep(chance.uniform(0, 0.02))
            if life < kills:
                await world.stop()
        await until(lambda: written[-1] in " ".join(app.texts).split())

    taken = re.findall(r"m\d+", " ".join(turn.text for turn in model.requests[-1].turns if turn.role == "user"))
    assert taken == written, "each message reaches the model once, in order"
    replies = Counter(app.texts)
    assert " ".join(replies).split() == written, "each message is answered by one reply, in order"
    repeats = len(app.texts) - len(replies)
    assert repeats <= kills, "only a kill repeats a reply"
    assert not app.broken_rules
    return len(written), repeats


if __name__ == "__main__":
    kills, seed = [*map(int, sys.argv[1:]), 0][:2] if sys.argv[1:] else (50, 0)
    for kind in (Telegram, Slack):
        with tempfile.TemporaryDirectory() as root:
            messages, repeats = asyncio.run(soak(Path(root), kind, kills, seed))
        print(
            f"{kind.name}: {kills} kills, {messages} messages, none lost or answered twice; {repeats} replies repeated"
        )
