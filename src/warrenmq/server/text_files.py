"""Decoding the text files that people edit: configuration, the cookie and definitions."""

import json
import re


def decode_text(content: bytes) -> str:
    """Decode UTF-8 or UTF-16, with every line ending as `\\n`. Raises `UnicodeError` if damaged.

    Bytes that are not UTF-8 become lone surrogates, so that they only matter where they are used.
    """
    text = content.decode(json.detect_encoding(content), "surrogateescape")
    # Files that were joined have a mark in the middle, and DOS editors end theirs with Ctrl-Z.
    return re.sub(r"\r\n?", "\n", text.replace("\ufeff", "").rstrip("\x1a"))
