"""Notification receivers: the configuration file's `[[notify]]` tables, sent through Apprise.

A receiver URL often contains a secret, so no error, log or metric includes any part of it.
"""

import hashlib
import logging
import warnings
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field
lazy import apprise

from tapcast.errors import BadInputError
from tapcast.locales import Language
from tapcast.schema.secrets import Secret

# Chat services parse links and mentions even in plain text and in titles, which Apprise does not
# escape. For all schemes but these, brackets are replaced with full-width characters.
_UNESCAPED_SCHEMES = ("json", "xml", "form", "mailto")
_FULL_WIDTH = str.maketrans("<>[]", "＜＞［］")


class ReceiverSettings(BaseModel):
    """One `[[notify]]` table."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    url: Secret
    sensors: Annotated[list[str], Field(min_length=1)] | None = None  # None: all
    language: Language = "en"


class Receiver:
    """One notification URL. `label` is its number in the file; `key` is its id in the store."""

    def __init__(self, settings: ReceiverSettings, number: int) -> None:

        _disable_library_logging()
        url = settings.url.get_secret_value()
        self.label, self.language, self._sensors = str(number), settings.language, settings.sensors
        # Use a slow hash: exports contain the key, and the URL may contain a weak password.
        secret, salt = url.encode(), f"tapcast {settings.language}".encode()
        self.key = hashlib.scrypt(secret, salt=salt, n=2**14, r=8, p=1, dklen=6).hex()
        asset = apprise.AppriseAsset(app_id="Tapcast", app_desc="Tapcast", async_mode=False)
        asset.image_url_mask = ""  # or cards would fetch an icon from a public site
        service = apprise.Apprise.instantiate(url, asset=asset)
        if service is None:
            raise BadInputError(
                "url: Apprise cannot use it; a webhook is json://HOST/PATH, or jsons:// for HTTPS"
            )
        self._apprise = apprise.Apprise(service, asset=asset)
        self._is_chat_service = not url.lower().startswith(_UNESCAPED_SCHEMES)

    def is_subscribed(self, sensor: str) -> bool:
        return self._sensors is None or sensor in self._sensors

    def send(self, title: str, body: str, *, is_cleared: bool) -> bool:
        """Send a notification, and return True if the receiver accepted it. Blocks."""
        if self._is_chat_service:
            title, body = title.translate(_FULL_WIDTH), body.translate(_FULL_WIDTH)
        kind = "success" if is_cleared else "warning"
        try:
            return bool(self._apprise.notify(body, title, kind, body_format="text"))
        except Exception:  # not logged, as the message or traceback could contain the URL
            return False


def _disable_library_logging() -> None:
    for name in ("apprise", "urllib3", "requests"):
        logger = logging.getLogger(name)
        logger.propagate = False
        logger.addHandler(logging.NullHandler())
    warnings.filterwarnings("ignore", module="urllib3")
