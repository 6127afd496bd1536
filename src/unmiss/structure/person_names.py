"""Recognize labels that are people's names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

# Frequent given names and surnames in several languages, without those that are also ordinary words. The list is
# model-written and need not be complete: a column of names matches it in part, and other columns hardly ever do.
_COMMON_NAMES = frozenset(
    """
    aaron adam ahmed alan albert alex alexander alexandra ali alice amanda amy ana andrea andreas andrew angela anna
    anne anthony antonio arthur ashley barbara ben benjamin betty bob brandon brenda brian bruce carl carlos carmen
    carol caroline catherine charles chloe chris christian christina christine christopher claire claudia craig cynthia
    daniel dave david deborah dennis diana diane diego donald donna dorothy douglas edward elena elizabeth emily emma
    eric eva fatima fernando francesco francisco gabriel gary george giovanni giuseppe greg gregory hannah hans harry
    hassan heather helen henry ian ibrahim isabel ivan jack jacob james jan jane janet jason javier jean jeff jeffrey
    jennifer jeremy jessica jim joao joe john jonathan jorge jose joseph joshua juan julia julie justin karen karl kate
    katherine kathleen keith kelly kenneth kevin kimberly klaus kyle larry laura lauren linda lisa luca lucas lucy luis
    lukas manuel marco margaret maria marie martin mary matt matthew megan melissa michael michel michelle miguel mike
    mohamed mohammed muhammad nancy natalia nathan nicholas nicolas nicole noah olga oliver olivia omar pablo pamela
    patricia patrick paul pedro peter philip pierre priya rachel rahul raymond rebecca richard robert roberto roger
    ronald ruth ryan sabine samantha samuel sandra sara sarah scott sean sergei sharon simon sofia sophia sophie stefan
    stephanie stephen steve steven susan thomas tim timothy tom tony tyler victor walter william wolfgang
    adams allen anderson baker becker bernard campbell carter chen choi clark davies davis diaz dubois evans fernandez
    ferreira fischer flores garcia gomez gonzalez hansen harris hernandez hoffmann huang ivanov jackson jensen johnson
    jones khan kim kowalski kumar lee lewis li liu lopez martinez meyer miller mitchell moore morris mueller muller
    murphy nelson nguyen nielsen novak oliveira patel pereira perez phillips ramirez rivera roberts robinson rodriguez
    rossi russo sanchez santos sato schmidt schneider schulz sharma silva singh smith stewart suzuki tanaka taylor
    thompson torres tran turner wagner walker wang weber williams wilson wright wu yang yilmaz zhang zhao
    """.split()  # noqa: SIM905
)
_MIN_MATCH_FRACTION = 0.25
_MIN_SHAPE_FRACTION = 0.8
_WORD = re.compile(r"[^\W\d_]++")
_FULL_NAME = re.compile(r"[^\W\d_]++(?:(?:[-'\u2019]|[.,]?+ |[.,])[^\W\d_]++){1,5}+\.?")


def are_full_names(labels: Sequence[str]) -> bool:
    """Return whether nearly all `labels` are a few capitalized words, as in "Ada Lovelace" or "Lovelace, A."."""
    count = sum(bool(_FULL_NAME.fullmatch(label)) and label.split()[-1][0].isupper() for label in labels)
    return count >= _MIN_SHAPE_FRACTION * len(labels)


def contain_common_names(labels: Sequence[str], min_word_count: int) -> bool:
    """Return whether many `labels` have a frequent given name or surname, among `min_word_count` to 5 words."""
    word_sets = [set(_WORD.findall(_remove_accents(label[:100]).casefold())) for label in labels]
    word_sets = [words for words in word_sets if min_word_count <= len(words) <= 5]
    match_count = sum(not _COMMON_NAMES.isdisjoint(words) for words in word_sets)
    if len(word_sets) < _MIN_SHAPE_FRACTION * len(labels) or match_count < max(2, _MIN_MATCH_FRACTION * len(labels)):
        return False
    # "Jackson County" and "Lee County" share a word that is no name.
    shared_words = Counter(word for words in word_sets for word in words - _COMMON_NAMES if len(word) > 3)
    return 2 * max(shared_words.values(), default=0) <= len(labels)


def _remove_accents(text: str) -> str:
    if text.isascii():
        return text
    return "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))
