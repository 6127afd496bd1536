"""The format of a column in the file that it was read from."""

from unmiss.stored import stored


@stored("spelling", kw_only=True)
class TextFormat:
    """The format that a model stores, so that later files are parsed like the training file.

    Attributes
    ----------
    text
        Whether the column is read as text.
    decimals
        The number of decimal places.
    unit
        A zero with the column's prefix and suffix, such as $0 or 0%.
    mark, separator
        The decimal mark, and the field separator of the files to which it applies.
    date_format
        The `strftime` format of a date column.
    first_year
        The first of the 100 years that a two-digit year can denote.
    """

    text: bool = False
    decimals: int = 0
    unit: str = ""
    mark: str = ""
    separator: str = ""
    date_format: str = ""
    first_year: int = 1969
