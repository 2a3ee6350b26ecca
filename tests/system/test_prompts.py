import pytest

from infinity_daemon import Approval, InfinityError, inputs
from infinity_daemon.testing import calls, says
from tests.system.world import CHILD, Remote, local_only

OK, ONCE, ALWAYS, DENY = says("OK."), 0, 1, 2
COLOUR = inputs.Question(kind="choice", text="Which?", choices=("red", "blue"), default=1, reply_to="desk")
SHADE = inputs.Question(kind="input", text="Which shade?", reply_to="desk")


@pytest.fixture
def job(job):
    job.destructive = True
    return job


async def test_a_destructive_call_waits_for_approval_across_restarts(world, job):
    await world.start(calls("job", path="old"), calls("job"), tools=[job])
    await world.say("Go.")
    await world.restart(days=3)
    (prompt,) = (await world.status()).prompts
    assert (prompt.kind, prompt.choices[0], prompt.choices[-1]) == ("approval", "Allow once", "Deny")
    assert '"path": "old"' in prompt.text
    assert await world.state() == "needs_input"
    assert job.calls == []

    await world.choose(ONCE)
    await job.finish("gone")
    assert len(job.calls) == 1
    assert await world.state() == "needs_input"


@pytest.mark.parametrize("selected", [DENY, None], ids=["denied", "dismissed"])
async def test_a_call_that_is_not_approved_never_runs(world, job, selected):
    await world.start(calls("job"), OK, tools=[job])
    await world.say("Go.")
    await world.choose(selected)
    assert job.calls == []
    assert "denied" in world.seen()
    assert await world.state() == "idle"


async def test_an_approval_for_the_session_given_in_a_child_holds_in_the_root(world, job):
    await world.start(
        calls("spawn_thread", instructions="Go."), OK, calls("job"), child=[calls("job"), OK], tools=[job]
    )
    await world.say("Go.")
    assert (await world.status()).prompts[0].thread_id == CHILD
    await world.choose(ALWAYS)
    await world.restart()
    await job.finish("gone")
    assert list(job.threads.values()) == [CHILD, "s"]


async def test_rules_allow_calls_by_their_subject(world):
    class Shell(Remote):
        async def approval(self, args):
            return Approval(subject=args["command"], is_command=True)

    script = [calls("shell", command="git status -s"), calls("shell", command="git push")]
    await world.start(script, tools=[shell := Shell(world, "shell")], build=lambda b: b.allow("shell(git status*)"))
    await world.say("Go.")
    (prompt,) = (await world.status()).prompts
    assert len(shell.calls) == 1
    assert "git push" in prompt.text


async def test_a_message_is_answered_while_an_approval_is_open(world, job):
    await world.start(calls("job"), says("Waiting for you."), OK, tools=[job])
    await world.say("Go.")
    await world.say("Well?")
    await world.clock.advance(2)
    assert "waiting for the user's approval" in world.seen()
    await world.choose(ONCE)
    await job.finish("gone")
    assert await world.texts("event") == ["gone"]


async def test_a_stop_withdraws_an_approval(world, job):
    await world.start(calls("job"), tools=[job])
    await world.say("Go.")
    await world.post(inputs.Stop())
    assert (await world.status()).prompts == ()
    assert job.calls == job.cancelled == []


@pytest.mark.parametrize(
    ("question", "selected", "heard"), [(COLOUR, 0, 0), (COLOUR, None, 1), (SHADE, "7", "7"), (SHADE, None, "")]
)
async def test_the_answer_to_a_question_goes_to_its_tool_once(world, question, selected, heard):
    await world.start(calls("paint"), OK, tools=[paint := Remote(world, "paint")])
    await world.say("Go.")
    await paint.tell(inputs.CallQuestion, question=question)
    await world.restart()
    await world.choose(selected)
    await world.restart()
    assert paint.answers == [(heard, "desk")]
    assert await world.waits() == ["call"]


async def test_a_result_withdraws_its_calls_prompt(world):
    await world.start(calls("mail"), OK, tools=[mail := Remote(world, "mail")])
    await world.say("Go.")
    await mail.tell(inputs.CallQuestion, question=inputs.Question(kind="oauth", text="Sign in.", url="http://[::1]/"))
    assert [prompt.url for prompt in (await world.status()).prompts] == ["http://[::1]/"]
    await mail.finish("sent")
    assert await world.state() == "idle"


@local_only
async def test_a_wrong_answer_is_refused_and_leaves_the_prompt_open(world, job):
    await world.start(calls("job"), OK, tools=[job])
    await world.say("Go.")
    thread, (prompt,) = await world.thread(), (await world.status()).prompts
    with pytest.raises(InfinityError, match="from 0 to 2"):
        await thread.answer(prompt.id, 3)
    await thread.answer(prompt.id, DENY)
    with pytest.raises(InfinityError, match="answered already"):
        await thread.answer(prompt.id, ONCE)
    assert job.calls == []
