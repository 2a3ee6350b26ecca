"""The least that counts as a document of each kind."""

import io
import zipfile

SCAN = object()
"""Stands for a page that is one picture."""
SCHEMAS = "http://schemas.openxmlformats.org"
RELATIONS = f"{SCHEMAS}/officeDocument/2006/relationships"
PASSWORD_ENTRIES = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{'ab' * 32}> /U <{'cd' * 32}> >> /ID [<01> <01>]"


def pdf(*pages, trailer="", typed_into_form=""):
    objects = ["", "", "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>"]
    resources = "/Resources << /Font << /F 3 0 R >> >>"

    def add(body):
        objects.append(body)
        return f"{len(objects)} 0 R"

    def add_drawing(page, entries=""):
        commands = "600 0 0 800 0 0 cm BI /W 2 /H 1 /BPC 8 /CS /G /F /AHx ID 00FF> EI"
        if page is not SCAN:
            lines = " ".join(f"({line}) '" for line in page.splitlines())
            commands = f"BT /F 10 Tf 12 TL 50 780 Td {lines} ET"
        return add(f"<< {entries} /Length {len(commands)} >>\nstream\n{commands}\nendstream")

    field = ""
    if typed_into_form:
        look = add_drawing(typed_into_form, f"/Subtype /Form /BBox [0 0 600 800] {resources}")
        field = add(f"<< /Subtype /Widget /FT /Tx /T (a) /F 4 /Rect [0 0 600 400] /AP << /N {look} >> >>")
    shared = f"/Type /Page /Parent 2 0 R /MediaBox [0 0 600 800] {resources} /Annots [{field}]"
    kids = [add(f"<< {shared} /Contents {add_drawing(page)} >>") for page in pages]
    objects[0] = "<< /Type /Catalog /Pages 2 0 R >>"
    objects[1] = f"<< /Type /Pages /Count {len(kids)} /Kids [{' '.join(kids)}] >>"

    body = io.StringIO()
    body.write("%PDF-1.4\n")
    table = f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += f"{body.tell():010} 00000 n \n"
        body.write(f"{number} 0 obj\n{content}\nendobj\n")
    end = f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R {trailer} >>\nstartxref\n{body.tell()}\n%%EOF\n"
    return (body.getvalue() + table + end).encode("latin-1")


def long_pdf(page_count):
    """Return a PDF of full pages, each of which starts with "Leaf" and its number."""
    filling = "Quinces ripen late, and keep well in a cool and airy room until the end of winter.\n" * 50
    return pdf(*(f"Leaf {number}.\n{filling}" for number in range(1, page_count + 1)))


def archive(files):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, content in files.items():
            zipped.writestr(name, content)
    return output.getvalue()


def _relations(kind, targets):
    items = [f'<Relationship Id="r{n}" Type="{RELATIONS}/{kind}" Target="{to}"/>' for n, to in enumerate(targets)]
    return f'<Relationships xmlns="{SCHEMAS}/package/2006/relationships">{"".join(items)}</Relationships>'


def _package(main_name, main_content, other_parts):
    root = _relations("officeDocument", [main_name])
    return archive({"_rels/.rels": root, main_name: main_content, **other_parts})


def docx(*paragraphs):
    body = "".join(f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>" for text in paragraphs)
    document = f'<w:document xmlns:w="{SCHEMAS}/wordprocessingml/2006/main"><w:body>{body}</w:body></w:document>'
    return _package("word/document.xml", document, {})


def xlsx(hidden=(), **rows_by_sheet):
    namespaces = f'xmlns="{SCHEMAS}/spreadsheetml/2006/main" xmlns:r="{RELATIONS}"'
    parts = {}
    listed = ""
    for number, (name, rows) in enumerate(rows_by_sheet.items()):
        state = "hidden" if name in hidden else "visible"
        listed += f'<sheet name="{name}" sheetId="{number + 1}" state="{state}" r:id="r{number}"/>'
        data = "".join(f"<row>{''.join(map(_cell, row))}</row>" for row in rows)
        parts[f"xl/worksheets/{number}.xml"] = f"<worksheet {namespaces}><sheetData>{data}</sheetData></worksheet>"
    parts["xl/_rels/workbook.xml.rels"] = _relations("worksheet", [name.removeprefix("xl/") for name in parts])
    return _package("xl/workbook.xml", f"<workbook {namespaces}><sheets>{listed}</sheets></workbook>", parts)


def _cell(value):
    if isinstance(value, str):
        return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
    return f"<c><v>{value}</v></c>"


def pptx(*texts):
    namespaces = (
        f'xmlns:p="{SCHEMAS}/presentationml/2006/main" xmlns:a="{SCHEMAS}/drawingml/2006/main" xmlns:r="{RELATIONS}"'
    )
    parts = {}
    listed = ""
    for number, text in enumerate(texts):
        listed += f'<p:sldId id="{256 + number}" r:id="r{number}"/>'
        shapes = f"<p:spTree><p:sp><p:txBody><a:p><a:r><a:t>{text}</a:t></a:r></a:p></p:txBody></p:sp></p:spTree>"
        # The names run backwards, since only the list says in which order slides are shown.
        parts[f"ppt/slides/slide{len(texts) - number}.xml"] = f"<p:sld {namespaces}><p:cSld>{shapes}</p:cSld></p:sld>"
    parts["ppt/_rels/presentation.xml.rels"] = _relations("slide", [name.removeprefix("ppt/") for name in parts])
    presentation = f"<p:presentation {namespaces}><p:sldIdLst>{listed}</p:sldIdLst></p:presentation>"
    return _package("ppt/presentation.xml", presentation, parts)


def encrypted_office_file():
    """Return a compound file with the two streams, here empty, in which Office keeps an encrypted document."""
    none = b"\xff" * 4
    end_of_chain = b"\xfe\xff\xff\xff"

    def number(value):
        return value.to_bytes(4, "little")

    def entry(name, kind, right=none, child=none):
        encoded = f"{name}\0".encode("utf-16-le")
        start = encoded.ljust(64, b"\0") + bytes([len(encoded), 0, kind, 1]) + none + right + child
        return start.ljust(116, b"\0") + end_of_chain + bytes(8)

    header = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(16) + b"\x3e\0\3\0\xfe\xff\x09\0\6\0" + bytes(10)
    header += number(1) + number(1) + number(0) + number(4096) + (end_of_chain + number(0)) * 2 + number(0)
    sectors = b"\xfd\xff\xff\xff" + end_of_chain
    directory = entry("Root Entry", 5, child=number(1))
    directory += entry("EncryptionInfo", 2, right=number(2)) + entry("EncryptedPackage", 2)
    directory += bytes(68) + none * 3 + bytes(48)
    return header.ljust(512, b"\xff") + sectors.ljust(512, b"\xff") + directory


def zip_bomb():
    """Return a Word file that says that its text unpacks to 2 GiB."""
    data = bytearray(docx("boom"))
    size_at = data.rindex(b"PK\x01\x02") + 24
    data[size_at : size_at + 4] = (2**31).to_bytes(4, "little")
    return bytes(data)
