"""Keeping tokens and keys out of all that a run writes."""

import os
import re
from collections.abc import Mapping
from typing import Any

_NAME = r"(?:api_?key|access_key|token|secret|password)"
_SHORTEST = 8  # anything shorter could be part of an ordinary word
_MASK = "***"


def hidden(value: Any) -> Any:
    """Masks settings that are named as secrets, and the values of such environment variables."""
    if isinstance(value, Mapping):
        return {
            key: _MASK if isinstance(each, str) and _is_secret(str(key)) else hidden(each)
            for key, each in value.items()
        }
    if isinstance(value, list | tuple):
        return [hidden(each) for each in value]
    if not isinstance(value, str):
        return value
    for name, secret in os.environ.items():
        if _is_secret(name) and len(secret) >= _SHORTEST:
            value = value.replace(secret, _MASK)
    value = re.sub(r"(://[^\s/:@]*:)[^\s/]+@", rf"\1{_MASK}@", value)  # a URL's password
    return re.sub(rf"({_NAME}=)[^\s&]+", rf"\1{_MASK}", value, flags=re.IGNORECASE)


def _is_secret(name: str) -> bool:
    return re.search(f"{_NAME}$", name, re.IGNORECASE) is not None
