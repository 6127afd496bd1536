"""The kinds of column."""

from typing import Literal

Kind = Literal["number", "whole", "boolean", "category", "date", "time", "identifier", "text", "empty"]
Source = Literal["user", "column_name", "data"]  # What decided a structure.
LABEL_KINDS = ("boolean", "category")
PRIVATE_KINDS = ("identifier", "text")
NUMERIC_KINDS = ("number", "whole", "date", "time")
MAX_DISCRETE_VALUE_COUNT = 20  # distinct values of a numeric column that is treated as discrete
MAX_EXACT_FLOAT = 2**53  # float64 represents every integer up to this magnitude
