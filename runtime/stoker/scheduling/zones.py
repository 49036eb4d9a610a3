"""Finding a time zone by name, and advice for a name that is not one."""

import re
from collections.abc import Collection
from datetime import tzinfo
from zoneinfo import ZoneInfo, available_timezones

from stoker.model.errors import ConfigError

_OFFSET = re.compile(r"(?:etc/)?(?:utc|gmt)?_?([+-])_?(\d\d?)(?::?00)?", re.A)
_GENERAL = "Use a name from the IANA database, such as 'America/Los_Angeles' or 'Asia/Tokyo'."


def find_zone(name: object) -> tzinfo:
    """The IANA zone with this name, in any case."""
    try:
        return ZoneInfo(str(name))
    except (KeyError, ValueError, OSError):
        known = {zone.casefold(): zone for zone in available_timezones()}
    spelling = "_".join(str(name).casefold().split())
    if spelling in known:
        return ZoneInfo(known[spelling])
    raise ConfigError(f"tz={name!r} is not a time zone. {_advice(spelling[:100], known.values())}")


def _advice(spelling: str, known: Collection[str]) -> str:
    """Abbreviations and offsets that look alike are hours apart, so only cities are matched."""
    if spelling == "z":
        return "Did you mean 'UTC'?"
    if offset := _OFFSET.fullmatch(spelling):
        sign, hours = offset[1], int(offset[2])
        fixed = f"Etc/GMT{'-' if sign == '+' else '+'}{hours}"
        if fixed in known:
            return f"{_GENERAL} A fixed UTC{sign}{hours} is {fixed!r}, with the sign reversed."
    near = [zone for zone in known if _is_misspelling(spelling, zone.casefold())]
    return f"Did you mean {near[0]!r}?" if len(near) == 1 else _GENERAL


def _is_misspelling(spelling: str, zone: str) -> bool:
    (region, _, city), (its_region, _, its_city) = spelling.rpartition("/"), zone.rpartition("/")
    if its_region in ("", "etc") or re.search(r"\d", city):
        return False
    if city == its_city:
        return not region or _is_close(region, its_region)
    return region == its_region and _is_close(city, its_city)


def _is_close(one: str, other: str) -> bool:
    from difflib import SequenceMatcher

    return SequenceMatcher(None, one, other).ratio() >= 0.8
