"""The ordinates of a JCAMP-DX table in the form (X++(Y..Y)), held to the format's own checks.

nmrglue decodes each line. It is not given the whole table, since it tests neither check, takes one
form of number for all lines, and misreads a repeat that follows a line's check value.
"""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bayes_stpca._errors import InputError
from bayes_stpca.data.formats.files import damaged

_NUMBER = r"[+-]?+(?:\d++\.?+\d*+|\.\d++)"
_PLAIN_LINE = re.compile(rf"(?:[\s,;]*+(?:{_NUMBER}(?:[eE][+-]?\d++)?+(?![.eE])|\?)){{2,}}+[\s,;]*")
# In compressed lines E is a digit, so an exponent needs its sign.
_COMPRESSED_X = re.compile(rf"{_NUMBER}(?:[eE][+-]\d++)?")
_PLAIN_X = re.compile(rf"{_NUMBER}(?:[eE][+-]?\d++)?")
_COMPRESSED_DIGIT = re.compile(r"[@%A-Za-s]")
_PLAIN_START = re.compile(r"(?:^|[\s,]++|(?=[+-]))([+-]?)0*(\d)")
_ENDS_IN_DIFFERENCE = re.compile(r"[%J-Rj-r][\d.]*+(?:[S-Zs]\d*+)?$")
_REPEAT = re.compile(r"([S-Zs])(\d*)")
_MOST_POINTS = 10**7


class _Line(NamedTuple):
    x: str  # As it is written.
    point: int  # At which it starts, counted from 0.


def ordinates(lines: list[str], count: int, steps: tuple[float, ...], path: Path) -> np.ndarray:
    """The `count` unscaled values, with NaN for a ?. X may rise by any one of `steps` a point."""
    if not 0 < count <= _MOST_POINTS:
        raise damaged(path, f"it declares {count:,} points, where 1 to {_MOST_POINTS:,} are read")
    is_compressed = not all(map(_PLAIN_LINE.fullmatch, lines))
    values: list[float] = []
    starts = []
    has_check = False
    for number, line in enumerate(lines, start=1):
        x = (_COMPRESSED_X if is_compressed else _PLAIN_X).match(line)
        if x is None:
            raise _undecodable(path, line)
        text = line[x.end() :].strip(" \t,;")
        if len(values) + _repeats(text) > count + 1:
            raise damaged(path, f"it has more than {count} points")
        decoded = _decoded(text, path, is_compressed=is_compressed)
        if not decoded:
            raise _undecodable(path, line)
        starts.append(_Line(x[0], len(values) - has_check))
        if has_check:
            # Spectrafile ends its tables with a zero in place of the last check.
            is_end_mark = number == len(lines) and decoded == [0]
            if not (is_end_mark or np.isclose(decoded[0], values[-1], rtol=1e-12, atol=1e-9)):
                raise damaged(
                    path,
                    f"the Y check fails at X = {x[0]}, where the line starts at {decoded[0]:.12g} "
                    f"and the one before ends at {values[-1]:.12g}",
                )
            decoded = decoded[1:]
        values += decoded
        has_check = is_compressed and bool(_ENDS_IN_DIFFERENCE.search(text))
    if len(values) != count:
        raise damaged(path, f"it has {len(values)} points, not {count}")
    _check_x(starts, steps, path, is_compressed=is_compressed)
    return np.array(values)


def _decoded(text: str, path: Path, *, is_compressed: bool) -> list[float]:
    """The values of one line, after its X."""
    from nmrglue.fileio import jcampdx

    values: list[float] = []
    for number, part in enumerate(text.split("?")):
        if number:
            values.append(np.nan)
        part = part.strip(" \t,;")
        if not part:
            continue
        if is_compressed and not _is_plain(part):
            part = _PLAIN_START.sub(_squeezed, part)
            part = re.sub(r"[\s,]", "", part)
            # nmrglue would pass over some other characters, and has no value to start from.
            if not re.fullmatch(r"[@A-Ia-i][@%A-Za-s\d.]*", part):
                raise _undecodable(path, text)
        try:
            values += jcampdx.getdataarray({"XYDATA": [f"(X++(Y..Y))\n0 {part}"]}).tolist()
        # nmrglue lets these through from lines that it cannot parse.
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            raise _undecodable(path, text) from error
    return values


def _is_plain(text: str) -> bool:
    """Whether some ordinates in a compressed table are all ordinary numbers."""
    without_exponents = re.sub(r"(?<=[\d.])[eE][+-]", "", text)
    return not _COMPRESSED_DIGIT.search(without_exponents) and bool(
        _PLAIN_LINE.fullmatch(f"0 {text}")
    )


def _squeezed(start: re.Match[str]) -> str:
    """The letter for a number's sign and first digit. There is none for −0."""
    letters = "-abcdefghi" if start[1] == "-" else "@ABCDEFGHI"
    return letters[int(start[2])]


def _repeats(text: str) -> int:
    """How many points a line's repeats add, of which a few bytes can ask for billions."""
    counts = (
        f"{'STUVWXYZs'.index(letter) + 1}{rest[:20]}" for letter, rest in _REPEAT.findall(text)
    )
    return sum(int(count) - 1 for count in counts)


def _check_x(
    starts: list[_Line], steps: tuple[float, ...], path: Path, *, is_compressed: bool
) -> None:
    """Each line's X must follow the last by as many points as lie between them.

    Only neighbours are compared, as many programs add up a rounded step. In a compressed table
    they also differ on whether X is that of the check value or of the next.
    """
    if len(starts) < 2:
        return
    moves = np.diff([float(line.x) for line in starts])
    points = np.diff([line.point for line in starts])
    rounding = min(_last_place(line.x) for line in starts)
    slack = 1.5 if is_compressed else 0.5
    failures = [
        np.abs(moves - points * step) > max(slack * abs(step), rounding) + 1e-3 * np.abs(moves)
        for step in steps
    ]
    is_wrong = min(failures, key=np.count_nonzero)
    if is_wrong.any():
        line = int(is_wrong.argmax())
        raise damaged(
            path,
            f"the X check fails, as the line at X = {starts[line + 1].x} does not follow on from "
            f"that at X = {starts[line].x}",
        )


def _last_place(number: str) -> float:
    digits, _, exponent = number.lower().partition("e")
    return float(f"1e{int(exponent or 0) - len(digits.partition('.')[2])}")


def _undecodable(path: Path, text: str) -> InputError:
    return damaged(path, f"its JCAMP-DX data cannot be decoded at {text[:20]!r}")
