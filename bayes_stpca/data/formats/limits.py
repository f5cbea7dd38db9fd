"""Cells that give a bound in place of a measurement, such as <0.45, >1000, <LOD and n.d."""

import math
import re

from bayes_stpca.data.censoring import ABOVE, BELOW
from bayes_stpca.data.formats.text import to_number

_BOUND = re.compile(r"([<>≤≥＜＞])=?\s*(.+)")
_LIMIT = r"[lu]?lo[dq]|[mi]?[dqr]l|lld|(detection )?limit( of detection)?"
_BELOW_IN_WORDS = re.compile(
    rf"n\.? ?d\.?|not detected|b\.?d\.?l\.?|blq|bql|blo[dq]|(<|≤|below )=? ?({_LIMIT})",
    re.IGNORECASE,
)
_ABOVE_IN_WORDS = re.compile(
    rf"alq|aql|saturated|over ?range|(>|≥|above )=? ?({_LIMIT}|max)", re.IGNORECASE
)


def read_bound(cell: str, decimal: str | None) -> tuple[int, float | None] | None:
    """The side on which the value lies and the limit, which words do not give; or None."""
    if _BELOW_IN_WORDS.fullmatch(cell):
        return BELOW, None
    if _ABOVE_IN_WORDS.fullmatch(cell):
        return ABOVE, None
    match = _BOUND.fullmatch(cell)
    limit = to_number(match[2], decimal) if match else None
    if match is None or limit is None or not math.isfinite(limit):
        return None
    return BELOW if match[1] in "<≤＜" else ABOVE, limit
