"""Interpret sources' quality codes as good or bad. Uncertain counts as bad."""

import functools
import re
from collections.abc import Callable
from typing import Literal

Scheme = Literal["auto", "none", "boolean", "opc-da", "opc-ua", "ignition", "hj212"]

_HEX_CODE = re.compile(r"\(0x([0-9a-f]{1,8})\)$")
_BARE_HEX_CODE = re.compile(r"0x[0-9a-f]{1,8}")
_WORD = re.compile(r"(?:status)?(good|ok|true)|(?:status)?(?:bad|uncertain|error|false)")
_DIGITS = re.compile(r"-?[0-9]{1,10}")
_YES_NO = {"y": True, "yes": True, "n": False, "no": False}
# HJ 212's fault flags, except T, which may mean "true". N may mean "normal" or "no".
_BAD_LETTERS = frozenset("bcdfms")
_HJ212_FLAG_KEY = re.compile(r"[A-Za-z]?[0-9]{2,5}-Flag")  # a pollutant code, such as a21026
_MAX_TEXT_LENGTH = 300  # longer text is not a quality code
_LOWEST_UA_FLAG = 0x400  # OPC UA uses the bits below this one only together with it

# Each returns None for a number that is not a code of its scheme.
_DECODERS: dict[str, Callable[[int], bool | None]] = {
    "boolean": {0: False, 1: True}.get,
    "opc-da": lambda code: code & 0xC0 == 0xC0 if 0 <= code < 2**16 else None,
    "opc-ua": lambda code: code >> 30 == 0 if -(2**31) <= code < 2**32 else None,
    "ignition": lambda code: 0 <= code < 256 if -(2**31) <= code < 2**31 else None,
}


def is_good(quality: object, scheme: Scheme) -> bool | None:
    """Return True if `quality` is good, False if bad, and None if unknown or ambiguous."""
    if quality is True or quality is False:
        return quality
    if isinstance(quality, str):
        return _is_good_text(quality, scheme) if len(quality) <= _MAX_TEXT_LENGTH else None
    if isinstance(quality, int) or (isinstance(quality, float) and quality.is_integer()):
        return _is_good_code(int(quality), scheme)
    return None


def resolve_flag(key: str, quality: object, scheme: Scheme) -> object:
    """Return the `quality` in field or label `key`, adjusted for what `key` implies under `auto`.

    An HJ 212 key selects that scheme for letters. In a key named Flag, true may mean good or
    flagged as bad, so a boolean becomes text that `is_good` treats as ambiguous.
    """
    if scheme != "auto" or not key.endswith("Flag"):
        return quality
    text = str(quality).strip().lower()
    if text in ("true", "false"):
        return f"Flag={text}"
    if len(text) == 1 and text.isalpha() and text != "y" and _HJ212_FLAG_KEY.fullmatch(key):
        return is_good(text, "hj212")
    return quality


@functools.lru_cache(256)
def _is_good_code(code: int, scheme: Scheme) -> bool | None:
    outcomes = {decode(code) for name, decode in _DECODERS.items() if scheme in (name, "auto")}
    outcomes.discard(None)
    return outcomes.pop() if len(outcomes) == 1 else None


@functools.lru_cache(256)
def _is_good_text(quality: str, scheme: Scheme) -> bool | None:
    text = quality.strip().lower()
    if scheme == "boolean" and text in _YES_NO:
        return _YES_NO[text]
    if scheme == "hj212":
        return text == "n"
    if scheme == "auto" and text in _BAD_LETTERS:
        return False
    if code := _HEX_CODE.search(text):  # Telegraf's wording varies, but its code does not
        return _is_good_code(int(code[1], 16), "opc-ua" if scheme == "auto" else scheme)
    if _BARE_HEX_CODE.fullmatch(text):  # how Telegraf writes a code that it has no name for
        number = int(text, 16)
        is_ua = scheme == "auto" and number >= _LOWEST_UA_FLAG
        return _is_good_code(number, "opc-ua" if is_ua else scheme)
    if _DIGITS.fullmatch(text):
        return _is_good_code(int(text), scheme)
    word = _WORD.match(text)
    return bool(word[1]) if word else None
