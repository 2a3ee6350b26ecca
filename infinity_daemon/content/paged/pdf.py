"""`Pdf`: a PDF whose pages are parsed only when they are asked for."""

import ctypes
import io
from collections.abc import Iterable
from contextlib import closing

import pypdfium2

from infinity_daemon.content.paged.base import DAMAGED, ENCRYPTED, Page
from infinity_daemon.content.readable import UnreadableContent

LONGEST_STAMP = 200
"""A scan may have this much text, such as a page number or the scanner's name."""
PICTURE_PIXELS = 1_600
"""The longer side of a scan. Small print is legible at this size, and providers scale down what is much larger."""
_ENCRYPTION_ERRORS = (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY)
# PDFium joins a word that is broken over two lines, and puts one of these where the hyphen was.
_CLEANING = str.maketrans({"\ufffe": "-", "\x02": "-", "\r": None, "\0": None})


class Pdf:
    unit = "page"
    contents = ""
    omissions = ""

    def __init__(self, content: "bytes | ctypes.Array[ctypes.c_char]") -> None:
        try:
            self._pdf = pypdfium2.PdfDocument(content)
        except pypdfium2.PdfiumError as error:
            raise UnreadableContent(ENCRYPTED if error.err_code in _ENCRYPTION_ERRORS else DAMAGED) from None
        self._pdf.init_forms()
        self.page_count = len(self._pdf)

    def close(self) -> None:
        self._pdf.close()

    def page(self, number: int) -> Page:
        with closing(self._load_page(number)) as page:
            text = page.get_textpage().get_text_range().translate(_CLEANING).strip()
            return Page(f"Page {number}", text, _is_scan(page, text))

    def sections(self) -> Iterable[Page]:
        return map(self.page, range(1, self.page_count + 1))

    def picture(self, number: int) -> bytes:
        output = io.BytesIO()
        with closing(self._pdf[number - 1]) as page:
            bitmap = page.render(scale=PICTURE_PIXELS / max(page.get_size()))
            bitmap.to_pil().convert("RGB").save(output, "JPEG", quality=85)
        return output.getvalue()

    def _load_page(self, number: int) -> pypdfium2.PdfPage:
        """Return a page whose text includes what has been typed into its form, which a PDF keeps apart."""
        page = self._pdf[number - 1]
        if not pypdfium2.raw.FPDFPage_GetAnnotCount(page):
            return page
        with closing(page):
            pypdfium2.raw.FPDFPage_Flatten(page, pypdfium2.raw.FLAT_NORMALDISPLAY)  # Only in memory.
        return self._pdf[number - 1]


def _is_scan(page: pypdfium2.PdfPage, text: str) -> bool:
    """Return whether a page has no text but is not blank, or has little text and is mostly pictures."""
    if len(text) > LONGEST_STAMP:
        return False
    if not text:
        return bool(pypdfium2.raw.FPDFPage_CountObjects(page))
    pictured_area = 0.0
    for picture in page.get_objects(filter=[pypdfium2.raw.FPDF_PAGEOBJ_IMAGE]):
        left, bottom, right, top = picture.get_bounds()
        pictured_area += (right - left) * (top - bottom)
    width, height = page.get_size()
    return bool(pictured_area > width * height / 3)
