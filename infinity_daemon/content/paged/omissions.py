"""`omissions_in`: what the converter leaves out of an Office file, so that the model does not take a part for all."""

import re
import zipfile
from typing import NamedTuple


class _Omission(NamedTuple):
    parts: str
    """A pattern for the names of the archive's files."""
    sign: bytes
    """A pattern for their content."""
    note: str


_SHEETS = r"xl/worksheets/[^/]+\.xml"
_OMISSIONS = (
    _Omission(r"xl/workbook\.xml", rb' state="(?:hidden|veryHidden)"', "Hidden sheets are left out."),
    _Omission(_SHEETS, rb' hidden="(?:1|true)"', "Hidden or filtered rows and columns are left out."),
    _Omission(_SHEETS, rb"</f>(?:<v ?/>|<v></v>)?</c>", "Formulas with no stored result are blank."),
    _Omission(r"word/(?:header|footer)\d*\.xml", rb"</w:t>", "Page headers and footers are left out."),
    _Omission(r"word/comments\.xml", rb"</w:t>", "Comments are left out."),
    _Omission(r"word/document\.xml", rb"<pic:pic\b", "Pictures are left out."),
    _Omission(r"ppt/slides/[^/]+\.xml", rb"<p:pic\b", "Pictures are left out."),
)


def omissions_in(archive: zipfile.ZipFile) -> str:
    """Return a sentence for each kind of content that this file has and that its text lacks."""
    return " ".join(omission.note for omission in _OMISSIONS if _is_in(archive, omission))


def _is_in(archive: zipfile.ZipFile, omission: _Omission) -> bool:
    for entry in archive.infolist():
        if re.fullmatch(omission.parts, entry.filename):
            with archive.open(entry) as part:
                if re.search(omission.sign, part.read(entry.file_size)):
                    return True
    return False
