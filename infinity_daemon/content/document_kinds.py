"""`document_kind`: tells a document by its content. It runs no parser, so it is safe outside a child process."""

import io
import re
from typing import BinaryIO

MAX_DOCUMENT_BYTES = 256 * 2**20
HEADER_BYTES = 1024
PIECE_BYTES = 2**20

# These are compiled at their first use, since every start of the command line imports this module.
_DOCUMENT_NAME = r"(?i)\.(?:pdf|(?:doc|xls|ppt)[xm]?|od[tsp])$"
_PDF_AT_START = rb"(?:\xef\xbb\xbf)?\s*%PDF-\d"
_PDF_END = rb"startxref\s+\d+\s+%%EOF[\s\0]*$"
_OPEN_DOCUMENT = rb"mimetypeapplication/vnd\.oasis\.opendocument\.(?:text|spreadsheet|presentation)"
_OFFICE_PART = rb"word/document|xl/workbook|ppt/presentation"
_COMPOUND_FILE_START = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_OFFICE_STREAMS = ("WordDocument", "Workbook", "PowerPoint Document", "EncryptedPackage")


def document_kind(data: bytes) -> str | None:
    """Return "PDF", or "Office" for Word, Excel, PowerPoint and their OpenDocument equivalents, or else None."""
    return document_kind_of_file(io.BytesIO(data))


def document_kind_of_file(file: BinaryIO) -> str | None:
    """Do as `document_kind` does, and read little of the file. Its position is left anywhere."""
    file.seek(0)
    header = file.read(HEADER_BYTES)
    if header.startswith(b"PK\x03\x04"):
        is_office = re.search(_OPEN_DOCUMENT, header) or re.search(_OFFICE_PART, _zip_directory(file))
        return "Office" if is_office else None
    if header.startswith(_COMPOUND_FILE_START):
        return "Office" if _has_office_stream(file) else None
    if re.match(_PDF_AT_START, header):
        return "PDF"
    # Some programs write other bytes ahead of the header. A text that only mentions it does not end as a PDF does.
    if b"%PDF-" in header and re.search(_PDF_END, _end_of(file, HEADER_BYTES)):
        return "PDF"
    return None


def misnamed_document(name: str) -> str | None:
    """Return what is wrong with a file that is neither text nor a document, if its name is that of a document."""
    if not re.search(_DOCUMENT_NAME, name):
        return None
    return f"{name} is damaged, or is not the document that its name says. It has to be saved or downloaded again."


def _zip_directory(file: BinaryIO) -> bytes:
    """Return the part of an archive that names its files. If that is lost, return all of its end."""
    end = _end_of(file, PIECE_BYTES)
    before, found, record = end.rpartition(b"PK\x05\x06")
    if not found:
        return end
    directory_bytes = int.from_bytes(record[8:12], "little")
    return before[-directory_bytes:]


def _has_office_stream(file: BinaryIO) -> bool:
    """Return whether a compound file, as installers and saved mails also are, names a stream of Office."""
    names = [f"{name}\0".encode("utf-16-le") for name in _OFFICE_STREAMS]
    file.seek(0)
    for _ in range(MAX_DOCUMENT_BYTES // PIECE_BYTES):
        piece = file.read(PIECE_BYTES)  # Names are aligned to 128 bytes, so none lies across two pieces.
        if any(name in piece for name in names):
            return True
    return False


def _end_of(file: BinaryIO, length: int) -> bytes:
    size = file.seek(0, io.SEEK_END)
    file.seek(max(size - length, 0))
    return file.read(length)
