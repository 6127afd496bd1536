"""The strings that denote missing or censored values. The readers of files and of frames share them."""

_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!")
# Missing in any column. Matching is case-sensitive, because Nan, Nat and Null are personal names.
UNIVERSAL_NA_VALUES = frozenset(
    ("", "?", "NaN", "nan", "N/A", "n/a", "null", "NULL", "NaT", "<NA>", "\\N", *_SPREADSHEET_ERRORS)
)

_MAX_PLACEHOLDER_LENGTH = 8  # characters, as in "--------"
# Missing only in a numeric column. In a categorical column these may be real labels.
NUMERIC_NA_VALUES = frozenset(
    ("NA", "na", "Na", "N.A.", "n.a.", "N/a", "NAN", "Nan", "Null", "missing", "Missing", "MISSING")
).union(
    (character * length for character in ".-*" for length in range(1, _MAX_PLACEHOLDER_LENGTH + 1)),
    ("\u2013", "\u2014", "\u2026", ":"),
    (f": {flag}" for flag in "bcdenpuz"),  # Eurostat appends a flag for the reason.
)
NA_VALUES = UNIVERSAL_NA_VALUES | NUMERIC_NA_VALUES
AMBIGUOUS_LABELS = frozenset(("NA", "N/A", "n/a"))  # These may mean North America, or the answer "not applicable".
DASHES = frozenset("-\u2013\u2014")  # In a numeric column these may mean 0.

# A footnote flag after a value in official statistics: 79.8 b, 12 (p), 3.1*. It excludes k and m, which may be
# multipliers.
FOOTNOTE_FLAG_PATTERN = r"(?: (?:[bdeprsu]{1,3}|[cfinvzEPR])| ?\((?:[a-z]|[EPR])\)| ?[*\u2020\u2021]{1,3})"

# Laboratories report a censored value as a comparison sign followed by the limit, or as a word without the limit.
LIMIT_SIGN = r"(?:<=?|>=?|=<|[\u2264\u2265\u2266\u2267\u2a7d\u2a7e\uff1c\uff1e])"
BELOW_SIGNS = "<=\u2264\u2266\u2a7d\uff1c"  # The first character of each sign that means "below".
_LOWER_LIMIT = r"(?:l?lo[dq]|m?dl|m?rl|p?ql|lor|(?:the )?(?:detection|reporting) limit|limit of detection|detection)"
AMBIGUOUS_LIMIT_PATTERN = r"(?i:n\.? ?d\.?)"  # "Not detected", but also "not done".
_UNDETECTED = r"no[tn][ -]?detect(?:ed)?|undetect(?:ed|able)"
BELOW_WORD = rf"(?:{AMBIGUOUS_LIMIT_PATTERN}|(?i:(?:< ?|below ){_LOWER_LIMIT}|b[dq]l|blo?[dq]|{_UNDETECTED}))"
ABOVE_WORD = r"(?i:(?:> ?|above )u?lo[ql]|alo?q|tntc)"

_MAX_ZERO_DISTANCE = 0.5  # fraction of a column's range


def is_zero_plausible(low: float, high: float) -> bool:
    """Return whether 0 lies within or near the range of a column whose values span `low` to `high`."""
    return max(low, -high) <= _MAX_ZERO_DISTANCE * (high - low)
