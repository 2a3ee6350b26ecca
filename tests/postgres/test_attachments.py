from tests.daemon.test_attachments import attached, way_on
from tests.documents.making import long_pdf


async def test_a_worker_reads_on_in_what_was_attached_on_another_node(front, back, model):
    await back.start()
    session = await front.session()
    await session.say("Look", attachments=[attached("book.pdf", long_pdf(7))])
    message = (await model.sees("[Pages 1 to 5 of 7.")).last
    await session.becomes("idle")
    model.queue(way_on(message), "Done.")
    await session.say("Go on")
    assert "Leaf 7." in (await model.sees("[Pages 6 to 7 of 7.]")).last
