"""Detect the constraints that a table's rows satisfy, report them, and enforce them on imputed values.

There are five kinds of rule: `equations`, `lookups`, `orders`, `combinations` and `rankings`. Each is detected by the
matching `*_search` module. `search.find_rules` runs them all and returns a `ruleset.RuleSet`.

These arrays have the same meaning throughout the package:

- `values`: (rows, columns) in natural units (see `domain`), with NaN for missing cells.
- `sample`: a random subset of the rows of `values`, in random order.
- `fillable_mask`: the cells that a rule may write.
- `uncertainties`: the standard deviation of an imputed number, or the probability that an imputed label is wrong.
- `precisions`: the step that each column was rounded to, or 0 if there is none.
"""
