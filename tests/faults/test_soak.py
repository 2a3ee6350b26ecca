from tests.faults.soak import soak


async def test_kills_under_load_lose_no_message_repeat_no_call_and_leave_no_process(tmp_path):
    run = await soak(tmp_path, kills=3, seed=0)
    assert run.faults == []
    assert run.figures["kills"] == 3
    assert run.figures["messages"] >= 10
    assert run.figures["child processes"] >= 3
