"""`read_file` on PDF, Word, Excel and PowerPoint files."""

import base64
import io
import os
import re

import pytest
from PIL import Image

from infinity_daemon.content.documents import FileOnDisk, read_pages
from infinity_daemon.content.readable import UnreadableContent
from infinity_daemon.workspace.output import MAX_OUTPUT_CHARACTERS
from tests.documents import making
from tests.documents.making import SCAN, docx, long_pdf, pdf, pptx, xlsx


async def read_to_the_end(workspace, path):
    results = [await workspace("read_file", path=path)]
    while way_on := re.search(r"Read on with offset=(\d+)\.]$", results[-1]):
        results.append(await workspace("read_file", path=path, offset=int(way_on[1])))
    return results


async def test_each_kind_is_known_by_its_content_and_read_by_pages(workspace):
    workspace.create({"a": pdf("Quince", ""), "b.txt": docx("Café"), "c.pdf": pptx("Pear", "", "Fig")})
    assert await workspace("read_file", path="a") == "[Page 1]\nQuince\n\n[Page 2]\n[No text.]\n\n[Pages 1 to 2 of 2.]"
    assert await workspace("read_file", path="b.txt") == "[Part 1]\nCafé\n\n[Part 1 of 1.]"
    assert await workspace("read_file", path="c.pdf", offset=3) == "[Slide 3]\nFig\n\n[Slide 3 of 3.]"


async def test_a_text_that_is_named_or_speaks_of_a_pdf_stays_text(workspace):
    workspace.create({"a.pdf": "A PDF starts with\n%PDF-1.4\n", "b.pdf": b"Printed by X\r\n" + pdf("Quince")})
    assert await workspace("read_file", path="a.pdf") == "A PDF starts with\n%PDF-1.4\n"
    assert (await workspace("read_file", path="b.pdf")).startswith("[Page 1]\nQuince")


async def test_a_long_pdf_is_read_on_to_its_end_or_from_any_page(workspace):
    workspace.create({"a.pdf": long_pdf(12)})
    results = await read_to_the_end(workspace, "a.pdf")
    assert re.findall(r"Leaf (\d+)", "".join(results)) == [str(number) for number in range(1, 13)]
    assert max(map(len, results)) <= MAX_OUTPUT_CHARACTERS
    one_page = await workspace("read_file", path="a.pdf", offset=7, limit=1)
    assert one_page.startswith("[Page 7]\nLeaf 7.")
    assert one_page.endswith("[Page 7 of 12. Read on with offset=8.]")
    assert "ends with page 12" in await workspace("read_file", path="a.pdf", offset=13)


async def test_a_long_word_file_loses_nothing_between_its_parts(workspace):
    paragraphs = [f"Paragraph {number} is about quinces." for number in range(1500)]
    workspace.create({"a.docx": docx(*paragraphs, "ß" * 25_000)})
    results = await read_to_the_end(workspace, "a.docx")
    assert re.findall("Paragraph.*", "\n".join(results)) == paragraphs
    assert "".join(results).count("ß") == 25_000
    assert max(map(len, results)) <= MAX_OUTPUT_CHARACTERS


async def test_a_long_sheet_repeats_its_head_and_says_where_the_next_starts_and_what_is_hidden(workspace):
    sales = [["Fruit", "Sold"], *(["quince", number] for number in range(2000))]
    workspace.create({"a.xlsx": xlsx(Sales=sales, Costs=[["Rent", 900]], Old=[["x"]], hidden=["Old"])})
    results = await read_to_the_end(workspace, "a.xlsx")
    assert results[0].endswith("Hidden sheets are left out. Sheet Costs starts at part 5. Read on with offset=3.]")
    assert results[1].startswith("[Part 3: Sheet Sales]\n| Fruit | Sold |\n| --- | --- |\n| quince |")
    assert re.findall(r"quince \| (\d+)", "".join(results)) == [str(number) for number in range(2000)]
    assert "| Rent | 900 |" in await workspace("read_file", path="a.xlsx", offset=5)


async def test_what_was_typed_into_a_form_is_read(workspace):
    workspace.create({"a.pdf": pdf("Name:", typed_into_form="Medlar Ltd")})
    assert "Medlar Ltd" in await workspace("read_file", path="a.pdf")


async def test_the_server_alone_gives_a_scanned_page_as_an_image(workspace):
    workspace.create({"a.pdf": pdf("Cover", SCAN)})
    await workspace.boot()
    result = await workspace.result("read_file", path="a.pdf")
    text, image = result["content"]
    assert "[Page 2 is scanned" in text["text"]
    picture = Image.open(io.BytesIO(base64.b64decode(image["data"]))).convert("L")
    assert picture.size == (1200, 1600)
    assert picture.getpixel((10, 800)) < 50
    assert picture.getpixel((1190, 800)) > 200


BAD_FILES = {
    "locked.pdf": (pdf("Secret", trailer=making.PASSWORD_ENTRIES), "is encrypted"),
    "locked.docx": (making.encrypted_office_file(), "is encrypted"),
    "half.pdf": (pdf("Quince")[:200], "is damaged"),
    "half.docx": (docx("Quince")[:-30], "is damaged"),
    "slide.pptx": (pptx("Pear", "</p:sld></oops>", "Fig"), "is damaged"),
    "noise.xlsx": (b"PK\3\4\0\0", "is damaged, or is not the document"),
    "bomb.docx": (making.zip_bomb(), "unpacks to over 512 MiB"),
    "plain.zip": (making.archive({"a.docx": docx("Quince")}), "is a binary file"),
}


async def test_a_bad_document_gives_a_short_error_that_names_the_cause(workspace, folder):
    for name, (data, cause) in BAD_FILES.items():
        workspace.create({name: data})
        error = await workspace("read_file", path=name)
        assert re.fullmatch(f"Error: .*{name}.* {cause}.*", error)
        assert len(error) < 200
    workspace.create({"huge.pdf": pdf("Quince")})
    os.truncate(folder / "huge.pdf", 2**30)
    assert "too large: it has over 256 MiB" in await workspace("read_file", path="huge.pdf")


async def test_a_file_that_takes_the_place_of_the_checked_one_is_not_read(workspace, folder):
    workspace.create({"a.pdf": pdf("Quince"), "other.pdf": pdf("Secret")})
    with open(folder / "a.pdf", "rb") as file:
        checked = FileOnDisk.of(file.name, file)
    os.replace(folder / "other.pdf", folder / "a.pdf")
    with pytest.raises(UnreadableContent, match="was replaced"):
        await read_pages(checked)
