"""Reading the files that people edit, whichever editor saved them."""

import codecs
from typing import Final

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS: Final = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode_text(content: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with every line ending as `\\n`.

    Bytes that are not UTF-8 become lone surrogates, so that they only matter where they are used.
    """
    encoding = _encoding_of(content)
    text = content.decode(encoding, "surrogateescape" if encoding == "utf-8" else "replace")
    # Files that were joined have a mark in the middle, and DOS editors end theirs with Ctrl-Z.
    text = text.replace("\ufeff", "").rstrip("\x1a")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _encoding_of(content: bytes) -> str:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero byte of a first character that is ASCII.
    if content[1:2] == b"\0":
        return "utf-16-le"
    return "utf-16-be" if content[:1] == b"\0" else "utf-8"
