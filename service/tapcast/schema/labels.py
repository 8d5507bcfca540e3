"""A category's labels as numbers, so that they are stored like any other value.

A numeric label is its own code, so 1, 1.0 and "1" are equal. Other text gets a code
made from its hash, which is larger than any measurement and the same in every process.
"""

import functools
import hashlib
import unicodedata

from tapcast.schema.batch import BAD
from tapcast.schema.limits import MAX_LABELS, MAX_MAGNITUDE, MAX_NAME_LENGTH

_CODE_UNIT = 2.0**84  # just above MAX_MAGNITUDE; its multiples up to 2⁵³ are exact
_HASH_BYTES = 6
MAX_LABEL_CODE = _CODE_UNIT * 256**_HASH_BYTES


def find_label_error(text: str) -> str | None:
    """Return an error message if `text` is not a valid label, else None."""
    too_long = len(text) > MAX_NAME_LENGTH
    return f"a label has at most {MAX_NAME_LENGTH} characters" if too_long else None


def normalize_label(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip()


@functools.lru_cache(4 * MAX_LABELS)
def encode_label(text: str) -> float:
    """Return the numeric code of the label `text`, or BAD if it is blank."""
    if not (text := normalize_label(text)):
        return BAD
    try:
        if abs(number := float(text)) <= MAX_MAGNITUDE and "_" not in text:
            return number
    except ValueError:
        pass
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=_HASH_BYTES).digest()
    return _CODE_UNIT * (1 + int.from_bytes(digest))


def is_text_code(code: float) -> bool:
    return MAX_MAGNITUDE < code <= MAX_LABEL_CODE
