"""`unmiss compare`."""

from typing import Annotated, Any

from typer import Option

from unmiss.cli.options import AsJson, InputPath, Only, Reading, ReportPath, Seed, names
from unmiss.cli.results import show
from unmiss.errors import InputError
from unmiss.impute.registry import NAMES, find_method
lazy from unmiss.jobs.evaluating import compare_file
lazy from unmiss.jobs.inputs import check_report

Several = list[str] | None


def compare(
    source: InputPath,
    reading: Reading,
    methods: Annotated[
        Several, Option(metavar="A,B", help=f"Any of: {', '.join(NAMES)}.  [default: default,knn,tree,mode]")
    ] = None,
    target: Annotated[str | None, Option(metavar="COL", help="Also score predictions of this column.")] = None,
    mechanisms: Annotated[
        Several,
        Option("--mechanisms", "--mechanism", metavar="A,B", help="How to hide; also runs.  [default: mcar,mar,mnar]"),
    ] = None,
    rates: Annotated[
        Several, Option("--rates", "--rate", metavar="R,S", help="Shares of cells to hide.  [default: 0.1,0.3]")
    ] = None,
    repeats: Annotated[int, Option(min=1, metavar="N", help="Runs for each mechanism and rate.")] = 2,
    folds: Annotated[int, Option(min=2, metavar="N", help="Folds of cross-validation, with --target.")] = 5,
    classifiers: Annotated[
        Several, Option(metavar="A,B", help="Any of: svm, naive-bayes (linear for numbers), knn, tree.  [default: all]")
    ] = None,
    max_rows: Annotated[int, Option(min=10, metavar="N", help="Sample a longer table.")] = 5_000,
    only: Only = None,
    report: ReportPath = None,
    seed: Seed = 0,
    jobs: Annotated[int | None, Option(min=1, metavar="N", help="Runs at once; by default one, on every core.")] = None,
    as_json: AsJson = False,
) -> None:
    """Hide known cells, and show which method fills them best."""
    for method in names(methods):
        find_method(method)
    check_report(source, report)
    lists = {"methods": methods, "mechanisms": mechanisms, "classifiers": classifiers}
    settings: dict[str, Any] = {name: names(given) for name, given in lists.items() if given}
    if rates:
        settings["rates"] = [_number(rate) for rate in names(rates)]
    settings |= {"target": target, "repeats": repeats, "folds": folds, "n_jobs": jobs}
    result, notes = compare_file(reading.request(source, only), seed, max_rows, **settings)
    if result.runs.is_empty():
        raise InputError(" ".join(result.reading))
    show(result, notes, report, as_json)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"--rates takes shares such as 0.1,0.3, not {text!r}.") from None
