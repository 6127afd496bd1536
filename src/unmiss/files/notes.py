"""A note on reading a file that gives examples of cells, which a private column must not."""

from collections.abc import Collection, Iterable
from typing import Any

from unmiss.errors import listing


class Note(str):
    """`sentence` has {} for the columns. `examples` has a phrase for each, of which the first few are shown."""

    sentence: str
    examples: dict[str, str]

    @classmethod
    def of(cls, sentence: str, examples: dict[str, str]) -> Note:
        shown = "; ".join(list(dict.fromkeys(filter(None, examples.values())))[:3])
        note = cls(sentence.replace("{}", listing(examples, most=4) + f" (such as {shown})" * bool(shown), 1))
        note.sentence, note.examples = sentence, examples
        return note


def discreet(notes: Iterable[str], private: Collection[Any]) -> list[str]:
    """The notes without examples from these columns."""
    return [
        str(Note.of(note.sentence, {name: text * (name not in private) for name, text in note.examples.items()}))
        if isinstance(note, Note)
        else note
        for note in notes
    ]
