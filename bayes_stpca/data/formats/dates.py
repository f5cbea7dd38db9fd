"""Dates in their usual spellings. A column is read in one order of day, month and year."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayes_stpca.data.formats.options import DATE_ORDERS, key

_CLOCK = r"(?P<clock>[T ,_]+\d{1,2}:\d\d.*)?"
_SEPARATED = re.compile(
    r"(?P<first>\d{1,4})(?P<mark>[-/.]) ?(?P<second>\d\d?)(?P=mark) ?(?P<third>\d{1,4})" + _CLOCK
)
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:[T_ ]?(\d\d)(\d\d)(\d\d)?Z?)?")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(st|nd|rd|th|\.)?"
_YEAR = r"(\d{4}|\d\d)"
_GAP = r"[-/ ,]*"
_WORDED = re.compile(
    rf"([a-z]{{3,9}},? )?({_DAY}{_GAP}{_MONTH}{_GAP}{_YEAR}|{_MONTH}{_GAP}{_DAY}[-/ ,]+{_YEAR}"
    rf"|\d{{4}}{_GAP}{_MONTH}{_GAP}{_DAY}){_CLOCK}",
    re.IGNORECASE,
)
_DATE_HEADER = re.compile(r"(.*[_.-])?dob|(?!up|candi|vali|se|man).*(date|datum|fecha)([_.(-].*)?")
_DURATION = re.compile(r"(\d+ days?,? )?\d+:[0-5]\d:[0-5]\d(\.\d+)?")
_DAY_LENGTH = 86_400
_CENTURY_TURN = 69  # A year of two digits is in the 1900s from here on, as in POSIX.


def is_date_header(header: str) -> bool:
    """Whether a column's name says that it holds dates."""
    return bool(_DATE_HEADER.fullmatch(key(header)))


def are_run_together(texts: Sequence[str]) -> bool:
    """Whether all are digits such as 31012026 or 310126, whose leading zero may be lost."""
    lengths = {len(text) for text in texts}
    is_long = lengths <= {7, 8} or (lengths <= {5, 6} and 6 in lengths)
    return is_long and all(text.isdecimal() for text in texts)


def date_readings(texts: Sequence[str], order: str | None = None) -> dict[str, np.ndarray]:
    """The distinct ways to read all the texts as dates, by the order of their parts.

    There is none if a text is no date, and there are several if the order cannot be told.
    """
    readings: dict[str, np.ndarray] = {}
    for tried in [order] if order else DATE_ORDERS:
        dates = _dates(texts, tried, is_order_given=order is not None)
        if dates is not None and not any(np.array_equal(dates, d) for d in readings.values()):
            readings[tried] = dates
    return readings


def elapsed_seconds(texts: Sequence[str]) -> np.ndarray | None:
    """The seconds since the earliest, if all the texts are dates, durations or times of day."""
    if not all(map(_DURATION.fullmatch, texts)):
        readings = list(date_readings(texts).values())
        if len(readings) != 1:
            return None
        return (readings[0] - readings[0].min()) / np.timedelta64(1, "s")
    seconds = pd.to_timedelta(list(texts)).total_seconds().to_numpy()
    # Times of day that begin late, end early and leave half a day empty have passed midnight.
    rising = np.sort(seconds)
    if seconds[-1] < seconds[0] < _DAY_LENGTH and np.diff(rising).max() > _DAY_LENGTH / 2:
        seconds = (seconds - rising[np.diff(rising).argmax() + 1]) % _DAY_LENGTH
    return seconds - seconds.min()


def _dates(texts: Sequence[str], order: str, *, is_order_given: bool) -> np.ndarray | None:
    plain = []
    for text in texts:
        spelling = _unambiguous(text, order, is_order_given=is_order_given)
        if spelling is None:
            return None
        plain.append(spelling)
    # A zone's name, such as CET, is not understood, and pandas would only warn of that.
    if any(re.search(r":\d\d.*?\b(?!AM|PM|UTC|GMT|Z)[A-Z]{3,5}\b", text) for text in plain):
        return None
    dates = pd.to_datetime(plain, format="mixed", errors="coerce", utc=True)
    if dates.isna().any() or not ((dates.year > 1800) & (dates.year < 2200)).all():
        return None
    return dates.tz_localize(None).to_numpy("datetime64[ns]")


def _unambiguous(text: str, order: str, *, is_order_given: bool) -> str | None:
    """The text with its year first or its month in words; None if it is no date in this order."""
    if _WORDED.fullmatch(text):
        return text
    if (compact := _COMPACT.fullmatch(text)) and 1 <= int(compact[2]) <= 12:
        return "{}-{}-{} {}:{}:{}".format(*compact.groups(default="00"))
    if separated := _SEPARATED.fullmatch(text):
        parts = separated.group("first", "second", "third")
        clock = (separated["clock"] or "").lstrip("T ,_")
    elif is_order_given and text.isdecimal() and 5 <= len(text) <= 8:
        digits = text.zfill(6 if len(text) <= 6 else 8)
        parts = (digits[:2], digits[2:4], digits[4:])
        clock = ""
    else:
        return None

    named = dict(zip("ymd" if len(parts[0]) == 4 else order, parts, strict=True))
    if len(named["y"]) not in (2, 4) or not 1 <= int(named["m"]) <= 12 or len(named["d"]) > 2:
        return None
    year = int(named["y"])
    if len(named["y"]) == 2:
        year += 1900 if year >= _CENTURY_TURN else 2000
    return f"{year}-{named['m']:0>2}-{named['d']:0>2} {clock}".rstrip()
