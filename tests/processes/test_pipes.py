"""A child's pipes, on the loop that the daemon uses."""

import asyncio
import os

import uvloop

from infinity_daemon.processes.output import LineReader
from infinity_daemon.processes.pipes import PipeReader, PipeWriter


def pipe_ends():
    reading_end, writing_end = os.pipe()
    return open(reading_end, "rb", buffering=0), open(writing_end, "wb", buffering=0)


def test_far_more_than_a_pipe_holds_arrives_whole_and_a_late_close_harms_no_other_file():
    async def story():
        lines = []
        protocol = LineReader(lines.extend)
        reading_end, writing_end = pipe_ends()
        reader = PipeReader(reading_end, protocol)
        writer = PipeWriter(writing_end)
        writer.write(b"x" * 500_000 + b"\n")
        writer.write(b"end", last=True)
        writer.write(b"too late")
        await protocol.closed.wait()
        assert lines == [b"x" * 500_000, b"end"]

        other_reading_end, other_writing_end = pipe_ends()  # These get the same numbers.
        with other_reading_end, other_writing_end:
            reader.close()
            writer.close()
            await asyncio.sleep(0)
            other_writing_end.write(b"still open")
            assert other_reading_end.read(100) == b"still open"

    uvloop.run(story())


async def test_what_is_written_for_a_child_that_has_gone_is_dropped():
    reading_end, writing_end = pipe_ends()
    reading_end.close()
    PipeWriter(writing_end).write(b"anyone there?")
    assert writing_end.closed
