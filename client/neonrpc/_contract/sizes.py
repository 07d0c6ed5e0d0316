"""Byte counts as people write them."""

import re

from .errors import refuse

_PREFIXES = "KMGT"


def _parse_size(name: str, text: str, most_unitless_mistake: int) -> int:
    """512MiB and 512M count in powers of 1024, and 512MB in powers of 1000."""
    text = text.strip()
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) *(?:([KMGT])(I?B?)|B)?", text.upper(), re.ASCII)
    if match:
        number, prefix, unit = match.groups()
        power = _PREFIXES.index(prefix) + 1 if prefix else 0
        size = int(float(number) * (1000 if unit == "B" else 1024) ** power)
        if 0 < size <= most_unitless_mistake and not text[-1].isalpha():
            expected = f"a size with its unit, like {text}MiB; this would be {size} bytes"
            raise refuse(name, text, expected)
        if 0 < size < 2**60:
            return size
    raise refuse(name, text, "a size like 512MiB")


def parse_budget(name: str, text: str) -> int:
    return _parse_size(name, text, 64 << 10)


def parse_tensor_limit(name: str, text: str) -> int:
    return _parse_size(name, text, 4 << 10)


def format_size(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, len(_PREFIXES))
    if power == 0:
        return f"{size} bytes"
    return f"{min(size, 10**300) / 1024**power:.4g} {_PREFIXES[power - 1]}iB"
