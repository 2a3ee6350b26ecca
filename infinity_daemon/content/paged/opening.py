"""`open_document`: a `Document` from bytes or from a file."""

import ctypes
import io
import mmap
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import BinaryIO, NamedTuple, Self

from infinity_daemon.content.document_kinds import MAX_DOCUMENT_BYTES, document_kind_of_file
from infinity_daemon.content.paged.base import DAMAGED, Document
from infinity_daemon.content.readable import UnreadableContent


class FileOnDisk(NamedTuple):
    """A file that the child opens for itself, so that one page of a large PDF costs no copy of the rest."""

    path: str
    device: int
    inode: int

    @classmethod
    def of(cls, path: str, file: BinaryIO) -> Self:
        """Return the file that is open under this absolute path. The child reads no other that takes its place."""
        status = os.fstat(file.fileno())
        return cls(path, status.st_dev, status.st_ino)


Source = bytes | FileOnDisk


@contextmanager
def open_document(source: Source) -> Iterator[Document]:
    """Open a document. Whatever its parser raises, here or in the block, becomes UnreadableContent."""
    try:
        with _open_source(source) as file:
            if file.seek(0, io.SEEK_END) > MAX_DOCUMENT_BYTES:
                raise UnreadableContent(f"The document is too large: it has over {MAX_DOCUMENT_BYTES // 2**20} MiB.")
            kind = document_kind_of_file(file)
            file.seek(0)
            # Each of these modules loads a large library, which the parent process never needs.
            if kind == "PDF":
                from infinity_daemon.content.paged.pdf import Pdf

                with closing(Pdf(source if isinstance(source, bytes) else _mapped(file))) as pdf:
                    yield pdf
            elif kind == "Office":
                from infinity_daemon.content.paged.office import read_office_document

                yield read_office_document(file.read())
            else:
                raise UnreadableContent("It is not a PDF, Word, Excel or PowerPoint document.")
    except (UnreadableContent, MemoryError, ImportError):  # `run_isolated` names the limit of memory.
        raise
    except Exception:  # What a parser raises on strange input is not documented, and may not be picklable.
        raise UnreadableContent(DAMAGED) from None


def _mapped(file: BinaryIO) -> "ctypes.Array[ctypes.c_char]":
    """Return a file as memory. From a file object, PDFium would fetch every 512 bytes with a call into Python."""
    memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    return (ctypes.c_char * len(memory)).from_buffer(memory)


def _open_source(source: Source) -> BinaryIO:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    try:
        file = os.fdopen(os.open(source.path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb")
    except OSError as error:
        raise UnreadableContent(f"The document cannot be opened: {error.strerror}.") from None
    if FileOnDisk.of(source.path, file) != source:
        file.close()
        raise UnreadableContent("The document was replaced just now. Read it again.")
    return file
