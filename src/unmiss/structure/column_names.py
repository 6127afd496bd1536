"""What the name of a column suggests about its contents.

Word lists and patterns match the lowercase words of `split_words`, which patterns expect to be joined by spaces.
"""

import re
from typing import Any, NamedTuple

from unmiss.table.time_index import parse_time_unit
from unmiss.words import split_words

# A word that suggests an identifier: "id", alone or with a common prefix.
_ID_WORD = re.compile(
    r"(case|user|subject|subj|patient|customer|cust|client|order|row|record|rec|person|resp|sample|hh|uu|gu|[pus])?id"
)
# An ending that may denote a key, even inside a word.
_KEY_SUFFIX = re.compile("(?:id|no|nr|nummer|key|code)$")
# As the last word, these suggest a key.
KEY_WORDS = {"key", "code", "no", "nr", "idx", "serial", "phone", "ticket", "ref", "unnamed"}
# As the last word, these suggest either an amount ("platelet number") or a key ("order number").
AMOUNT_OR_KEY_WORDS = {"number", "num", "index"}
# Those of them that suggest an amount even if the values look like keys, as in "price index".
QUANTITY_WORDS = {"index"}
# Before one of `AMOUNT_OR_KEY_WORDS`, these suggest a key.
NUMBERED_ITEM_WORDS = {
    "order", "invoice", "row", "record", "case", "sample", "policy", "claim", "part", "item", "reference",
}  # fmt: skip
# A name that suggests a classification code, whose digits are not a quantity.
CODE_NAME = re.compile(r"\b(zip|post ?code|zipcode|postal|plz|fips|icd|naics|isco)\b|(?<!\bof) code$")
# Classifications whose codes have decimals.
DECIMAL_CODE_WORDS = {"icd"}

# As the whole name, these suggest the key of a person.
PEOPLE_WORDS = {"patient", "subject", "participant", "respondent", "customer", "client", "user", "employee", "account"}
# Those of them that may also denote a topic.
PERSON_OR_TOPIC_WORDS = {"subject"}
# Nouns that denote a person.
_PERSON_NOUN = (
    r"(?:patient|pat|pt|participant|respondent|customer|cust|client|user|employee|emp|member|person|student|pupil"
    r"|applicant|candidate|donor|guest|passenger|tenant|borrower|(?:account |policy |card ?)holder|contact|owner|author"
    r"|driver|manager|supervisor|agent|rep|salesperson|staff|teacher|doctor|physician|surgeon|nurse|mother|father|child"
    r"|patienten|kunden?|mitarbeiter|paciente|cliente)"
)
# A role such as "sales manager", whose column may hold personal names.
PERSON_ROLE = re.compile(rf"(?:\w+ )?{_PERSON_NOUN}")
# The key of a person, such as "patient id".
PERSON_KEY = re.compile(rf"(?:{_PERSON_NOUN}|u?subj|subject|account|acct) ?(?:id|no|nr|num|number|nummer|key|code)")
# A personal name, such as "first name". The pattern is not compiled, because other patterns embed it.
_PERSON_NAME = (
    rf"(?:(?:first|last|given|family|full|middle|maiden|nick|sur|fore|vor|nach|{_PERSON_NOUN}(?: s)?) ?name"
    rf"|(?:name of(?: the)?|nom du|nombre del?|nome do) {_PERSON_NOUN}|prenom|apellidos?|cognome)"
)
PERSON_NAME_SUFFIX = re.compile(rf"\b{_PERSON_NAME}$")
# An unqualified "name", which may be that of a person or of a thing.
BARE_NAME = re.compile("names?|nom|nombre|nome|naam")
# Data that identify a person directly.
PERSONAL_DETAIL = re.compile(
    rf"\b({_PERSON_NAME}|e ?mail|address|(tele)?phone|ssn|social security|mrn|iban|passport)\b"
)

# These suggest that numbers measure time and are not keys.
DURATION_WORDS = {"year", "month", "week", "day", "hour", "minute", "second", "time", "age", "t"}
# These suggest a point in time; "at" occurs in names such as "created_at".
_TIMESTAMP_WORDS = {"date", "datetime", "timestamp", "ts", "epoch", "at"}
# These suggest the time index of a series or a panel.
TIME_INDEX_WORDS = {
    "time", "date", "timestamp", "datetime", "t", "visit", "wave", "period", "step", "round", "session", "occasion",
    "cycle", "epoch", "frame", "tick", "timepoint", "years", "months", "weeks", "days", "hours",
}  # fmt: skip

# These suggest a sampling unit whose rows are correlated.
CLUSTER_WORDS = {
    "school", "site", "centre", "center", "clinic", "hospital", "ward", "practice", "cluster", "village", "household",
    "family", "classroom", "class", "teacher", "doctor", "therapist", "team", "litter", "herd", "batch", "plot",
    "block", "firm", "country", "county", "district", "psu", "person", "child", "animal", "sch", "hh", "fam", "subj",
    "hosp", "inst",
}  # fmt: skip
# After one of `CLUSTER_WORDS`, these suggest the identifier of the cluster and not one of its attributes.
CLUSTER_KEY_WORDS = {"id", "no", "nr", "number", "num", "code", "name"}

# In a table of assay intensities, these suggest an attribute of the sample and not an analyte.
ANNOTATION_WORDS = {"age", "bmi", "weight", "height", "batch", "dose", "time", "day", "days", "year", "years", "order"}
# These suggest a blocking factor of an experiment.
BATCH_WORDS = {"batch", "block", "centre", "center", "donor", "lane", "pair", "plate", "plex", "site"}
# These suggest a percentage or a fraction.
PROPORTION_WORDS = {"percent", "percentage", "pct", "perc", "share", "proportion", "prop", "fraction", "probability"}

# The words for the vertical and the horizontal axis of a map, and whether they mean degrees.
_AXIS_WORDS = (
    (
        {"lat", "latitude", "latitud", "latitudine"},
        {"lon", "long", "lng", "longitude", "longitud", "longitudine"},
        True,
    ),
    ({"northing"}, {"easting"}, False),
    ({"y"}, {"x"}, False),
)


class AxisName(NamedTuple):
    """A column name that suggests a coordinate. The two names of a pair differ in `is_horizontal` alone."""

    is_horizontal: bool
    is_degrees: bool
    is_ambiguous: bool
    qualifiers: tuple[str, ...]  # as in "pickup_latitude" or "lat2"


def parse_axis_name(name: Any) -> AxisName | None:
    words = split_words(name)
    for *axis_words, is_degrees in _AXIS_WORDS:
        for word in words:
            if word in axis_words[0] or word in axis_words[1]:
                qualifiers = (*(other for other in words if other != word), *re.findall(r"\d+", name))
                return AxisName(word in axis_words[1], is_degrees, len(word) == 1, qualifiers)
    return None


def is_named_like_id(name: Any) -> bool:
    """Return whether the first or last word of `name` is "id" or a compound such as "userid"."""
    words = split_words(name)
    return bool(words and (_ID_WORD.fullmatch(words[0]) or _ID_WORD.fullmatch(words[-1])))


def is_person_word(name: Any) -> bool:
    """Return whether `name` consists of one of `PEOPLE_WORDS`."""
    return " ".join(split_words(name)) in PEOPLE_WORDS


def has_entity_key_name(name: Any) -> bool:
    """Return whether `name` suggests the key of an entity, as "store_id" and "patient" do."""
    return is_named_like_id(name) or is_person_word(name)


def has_key_suffix(name: Any) -> bool:
    """Return whether `name` ends like a key, as "unitid" does. So does "paid", so the values must confirm it."""
    return bool(_KEY_SUFFIX.search(" ".join(split_words(name))))


def has_time_name(name: Any) -> bool:
    """Return whether `name` suggests a duration or a point in time."""
    return any(word in DURATION_WORDS or word in _TIMESTAMP_WORDS for word in split_words(name))


def has_time_index_name(name: Any) -> bool:
    """Return whether `name` suggests a column that orders the rows, as "visit" and "fiscal_year" do."""
    return parse_time_unit(name) is not None or not TIME_INDEX_WORDS.isdisjoint(split_words(name))


def is_age_name(name: Any) -> bool:
    """Return whether "age" is the only word of `name`."""
    return split_words(name) == ["age"]


def has_cluster_name(name: Any) -> bool:
    """Return whether `name` suggests a cluster identifier, such as "school" or "school_code" (not "school_size")."""
    words = split_words(name)
    if not words:
        return False
    return words[-1] in CLUSTER_WORDS or (words[0] in CLUSTER_WORDS and words[-1] in CLUSTER_KEY_WORDS)


def has_proportion_name(name: Any) -> bool:
    """Return whether `name` contains "%" or one of `PROPORTION_WORDS`."""
    return "%" in str(name) or not PROPORTION_WORDS.isdisjoint(split_words(name))
