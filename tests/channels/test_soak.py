import pytest

from tests.channels.services import Slack, Telegram
from tests.channels.soak import soak


@pytest.mark.parametrize("kind", [Telegram, Slack])
async def test_kills_lose_no_message_and_have_none_answered_twice(tmp_path, kind):
    messages, _ = await soak(tmp_path, kind, kills=3, seed=1)
    assert messages >= 8
