"""What a header's words say: a role, an axis, a unit, or a location."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayes_stpca.data.formats.dates import elapsed_seconds
from bayes_stpca.data.formats.options import key
from bayes_stpca.data.formats.patterns import is_evenly_spaced, is_whole
from bayes_stpca.data.formats.text import to_number

# Each is matched to the whole of a name, once `key` has put it in lower case with _ for spaces.
ID_NAME = re.compile(r"(sample[_.-]?)?id|sample([_.-]?(name|no\.?|number))?|file[_.-]?(name)?")
INDEX_NAME = re.compile(r"|unnamed:_0(\.\d+)?")
_SERIAL = r"[_.-]?(id|no\.?|nr|number|code|name)"
SUBJECT_NAME = re.compile(
    rf"(subj(ect)?|patient|participant|donor|individual|person|volunteer)({_SERIAL})?"
    rf"|(animal|mouse|rat|pt|specimen){_SERIAL}|pid|sample({_SERIAL})?"
)
# Numbers in these columns are names. In the next ones they are, if they are a few whole codes.
NAMING_NAME = re.compile(
    rf"(.*[_.-])?(id|class|group|batch|category|subject|patient)s?|{SUBJECT_NAME.pattern}"
)
CODED_NAME = re.compile(r"(.*[_.-])?(label|target|replicate)s?|index|no\.|#|unnamed:_0")
ANNOTATION_NAME = re.compile(f"{NAMING_NAME.pattern}|{CODED_NAME.pattern}")
DATE_NAME = re.compile(
    r"(.*[_.-])?(date|timestamp)([_.-].*)?|datetime|day|(acquisition_|measurement_)?time"
    r"|(run|injection)[_.-]?order"
)
TIME_NAME = re.compile(r"t|time([_.-].*|stamp)?|seconds")
OTHER_TIME_NAME = re.compile(
    r"(.*[_.-])?(time|timestamp|elapsed|epoch)([_.-].*)?|t_.*|rt|m?s|secs?|millis|min(utes)?"
)
SPECTRAL_NAME = re.compile(
    r"#?_?(wave([_.-]?(length|number)s?)?|raman[_.-]?shift|chemical[_.-]?shift|2[_.-]?theta)"
    r"([_./,-].*)?|wl|wn|lambda|λ|nm|cm\^?[-−]1|1[/_]cm|m[/_.]?z"
)
OTHER_AXIS_NAME = re.compile(r"x|ppm|shift|freq(uency)?|[km]?hz|energy|k?ev|mass|pixel|channel")
AXIS_UNIT = re.compile(
    r"[nµμu]m|cm\^?[-−.]1|cm⁻¹|1/cm|ppm|[kmgt]?hz|k?ev|m/z|da|[mµμu]?s|sec|min|h|m?v|°|deg"
)
UNIT = re.compile(
    rf"{AXIS_UNIT.pattern}|-|[(\[].*[)\]]|a\.?u\.?|arb.*|abs|counts?|cps|pp[bt]|%.*|°[cf]|[hk]?pa"
    r"|[km]?(ohms?|ω)|[pnµμum]a|[nµμum]?g/\w+|m?m?ol/l|mau"
)
_NAME_AND_UNITS = re.compile(r"(.+?)\s*[(\[（](.+)[)\]）]")
_AFFIXED = re.compile(r"(\D*?)([-−]?\d+(?:[.,]\d+)?)(.*)", re.DOTALL)
_END = r"-?\d+(?:[.,]\d+)?"
_RANGE = re.compile(
    rf"X?[(\[]?({_END}) ?(?:\.\.\.?|…|[-–—~:_;]|, |to|(?<=\.\d),|,(?=-?\d+[)\]])|,(?=-?\d+\.))"
    rf" ?({_END})[)\]]? ?({AXIS_UNIT.pattern})?",
    re.IGNORECASE,
)
_PUNCTUATION = " _.:=()[]"


class Locations(NamedTuple):
    """The columns whose headers give locations."""

    by_column: dict[int, float]
    units: str = ""


def column_key(header: str) -> str:
    """A header's key, without the colon that ends it where the samples are columns."""
    return key(header.rstrip(": "))


def name_and_units(header: str) -> tuple[str, dict[str, str]]:
    """Split a header such as 'Time (s)' into a dimension's name and its attributes."""
    match = _NAME_AND_UNITS.fullmatch(header)
    name, attrs = (match[1], {"units": match[2]}) if match else (header, {})
    return key(name).replace("/", "_"), attrs


def is_axis_name(header: str) -> bool:
    """Whether a header is a usual name for locations."""
    name = name_and_units(header)[0]
    kinds = TIME_NAME, OTHER_TIME_NAME, SPECTRAL_NAME, OTHER_AXIS_NAME
    return any(kind.fullmatch(name) for kind in kinds)


def number_in(header: str) -> float:
    """The first number in a header, or NaN."""
    match = _AFFIXED.fullmatch(header)
    return float(match[2].replace(",", ".").replace("−", "-")) if match else math.nan


def is_quantity(cell: str) -> bool:
    """Whether a cell is a number with its unit."""
    match = _AFFIXED.fullmatch(cell)
    return bool(match and not match[1] and UNIT.fullmatch(key(match[3])))


def find_locations(names: Sequence[str], columns: Sequence[int]) -> Locations:
    """The headers that are numbers, bins' ranges, times, or one number amid the same words."""
    numbers = {column: to_number(names[column]) for column in columns}
    plain = {c: number for c, number in numbers.items() if number is not None}
    plain = {column: number for column, number in plain.items() if math.isfinite(number)}
    worded = {column: names[column] for column in columns if column not in plain}
    for locations in (_bin_centres(worded), _times(worded)):
        if len(locations.by_column) > max(len(plain), 2):
            return locations
    series: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
    units = {}
    for column in columns:
        # R puts an X before a number, and a dot for its minus sign.
        match = _AFFIXED.fullmatch(re.sub(r"^X\.(?=\d)", "X-", names[column]))
        if match is not None and column not in plain:
            before, number, after = match.groups()
            if before[-1:].isalpha() and before != "X":  # The hyphen in "wl-400" is no sign.
                number = number.lstrip("-")
            words = key(before.strip(_PUNCTUATION)), key(after.strip(_PUNCTUATION))
            series[words][column] = number_in(number)
            units[words] = after.strip(_PUNCTUATION)
    # Two long series, such as Abs_400 and Flu_400, are not one axis.
    long = [words for words, members in series.items() if len(members) > 2 or len(series) == 1]
    if len(long) != 1 or len(located := series[long[0]]) <= max(len(plain), 1):
        return Locations(plain)
    before, after = long[0]
    if not _is_axis(before, after, np.array([*located.values()]), len(names)):
        return Locations(plain)
    return Locations(located, units[before, after] if AXIS_UNIT.fullmatch(after) else "")


def _bin_centres(names: dict[int, str]) -> Locations:
    """The midpoints of headers such as 1.00...1.04, if these lie side by side as bins do."""
    matches = {c: _RANGE.fullmatch(name.replace("−", "-")) for c, name in names.items()}
    ranges = {column: match for column, match in matches.items() if match}
    if len(ranges) < 3:
        return Locations({})
    ends = np.sort([[number_in(match[1]), number_in(match[2])] for match in ranges.values()])
    lows, highs = ends[np.argsort(ends[:, 0])].T
    widths = highs - lows
    gaps = (lows[1:] - highs[:-1]) / np.where(widths > 0, widths, np.nan)[:-1]
    # Names such as 16:0 and 18:1, or 1-2 and 1-3, overlap or lie far apart.
    if not (widths > 0).all() or gaps.min() < -0.25 or np.median(gaps) > 0.5:
        return Locations({})
    centres = [float(f"{centre:.12g}") for centre in ends.mean(axis=1)]
    units = {match[3] or "" for match in ranges.values()}
    return Locations(
        dict(zip(ranges, centres, strict=True)), units.pop() if len(units) == 1 else ""
    )


def _times(names: dict[int, str]) -> Locations:
    """The seconds since the earliest, for headers that are dates, durations or times of day."""
    timed = {column: name for column, name in names.items() if name[:1].isdecimal()}
    seconds = elapsed_seconds(list(timed.values())) if len(timed) > 2 else None
    if seconds is None:
        return Locations({})
    return Locations(dict(zip(timed, seconds.tolist(), strict=True)), "s")


def _is_axis(before: str, after: str, numbers: np.ndarray, width: int) -> bool:
    """Whether numbers amid these words are locations. Those of MQ2, S1 or V1 only name columns."""
    if len(np.unique(numbers)) < len(numbers):
        return False
    if AXIS_UNIT.fullmatch(after) or SPECTRAL_NAME.fullmatch(before) or before in ("ppm", "time"):
        return True
    if is_whole(numbers) and 0 <= numbers.min() <= numbers.max() <= width:
        return False
    if before == "x" and not after:
        return True
    # Channels are numbered one by one too, but seldom so many.
    fewest = 32 if abs(numbers[1] - numbers[0]) == 1 else 8
    return len(numbers) >= fewest and is_evenly_spaced(numbers)
