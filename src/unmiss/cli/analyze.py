"""`unmiss analyze`."""

from dataclasses import dataclass
from typing import Annotated

from typer import Option

from unmiss.cli.options import (
    AsJson,
    InputPath,
    Jobs,
    Linking,
    Only,
    Planning,
    Reading,
    ReportPath,
    Rules,
    Seed,
    ShiftTexts,
    names,
    shifts,
    with_condition,
)
from unmiss.cli.results import check_table_outputs, show_with_tables
from unmiss.errors import InputError
from unmiss.progress import progress_bar
lazy from unmiss.inference.analysis_plan import AnalysisPlan
lazy from unmiss.inference.imputations import DrawOptions
lazy from unmiss.inference.marginal_means import MeansQuery
lazy from unmiss.inference.model_options import ModelOptions
lazy from unmiss.jobs.analyzing import TippingOptions, analyze_file

_FAMILY_HELP = (
    "auto, linear, logistic, poisson, negative_binomial, ordinal, multinomial, cox, mixed, mixed_logistic or mmrm."
)


@dataclass(frozen=True)
class Modelling:
    """The analysis model."""

    formula: Annotated[
        str, Option(metavar="F", help='Such as "y ~ arm + age + (1 | site)" or "Surv(days, died) ~ arm".')
    ]
    family: Annotated[str, Option(metavar="NAME", help=_FAMILY_HELP)] = "auto"
    level: Annotated[float, Option(metavar="P", help="The coverage of the intervals.")] = 0.95
    robust: Annotated[bool, Option("--robust", help="Use sandwich standard errors.")] = False
    reference: Annotated[
        str | None, Option(metavar="COL=LEVEL", help="For an MMRM, the arm whose means a dropout follows.")
    ] = None
    strategy: Annotated[
        str | None,
        Option(metavar="NAME", help="With --reference: jump_to_reference, copy_reference, copy_increments or mar."),
    ] = None
    no_add_visits: Annotated[
        bool, Option("--no-add-visits", help="Do not add and impute the scheduled visits that have no row.")
    ] = False

    def build_options(self) -> ModelOptions:
        reference = dict([_split_assignment(self.reference, "reference COL=LEVEL")]) if self.reference else None
        return ModelOptions(
            self.formula, self.family, self.level, not self.no_add_visits, self.robust, reference, self.strategy
        )


@dataclass(frozen=True)
class Averaging:
    """Marginal means and their contrasts."""

    means: Annotated[
        list[str] | None,
        Option(metavar="COLS", help="Estimate means, and contrast the first column's levels within the others'."),
    ] = None
    at: Annotated[list[str] | None, Option(metavar="COL=VALUES", help="With --means: set a predictor: age=40,60.")] = (
        None
    )
    versus: Annotated[str | None, Option(metavar="LEVEL", help="With --means: the contrasts' reference level.")] = None
    scale: Annotated[str | None, Option(metavar="NAME", help="With --means: difference, ratio or link.")] = None
    means_output: Annotated[str | None, Option(metavar="OUT", help="Also write the marginal means.")] = None
    contrasts_output: Annotated[str | None, Option(metavar="OUT", help="Also write their contrasts.")] = None

    def build_query(self) -> MeansQuery | None:
        if not (columns := names(self.means)):
            if self.at or self.versus or self.scale:
                raise InputError("--at, --versus and --scale are for marginal means. Add --means COLS.")
            return None
        assignments = (_split_assignment(text, "at COL=VALUES") for text in self.at or [])
        settings = {name: names([values]) for name, values in assignments}
        return MeansQuery(columns[0], list(columns[1:]), self.versus, self.scale, settings)


@dataclass(frozen=True)
class Tipping:
    """The search for the shifts that change a conclusion."""

    tipping: Annotated[
        str | None,
        Option(metavar="COL", help="Find the shift that changes the conclusion: y, or \"y where arm = 'drug'\"."),
    ] = None
    tipping_grid: Annotated[
        str | None, Option(metavar="COL", help="Try pairs of shifts in two arms: arm, or arm=high,placebo.")
    ] = None
    tipping_shifts: Annotated[str | None, Option(metavar="N,N,...", help="The shifts to try.")] = None
    term: Annotated[str | None, Option(metavar="NAME", help="The coefficient that a tipping analysis follows.")] = None

    def build_options(self) -> TippingOptions:
        column, condition = with_condition(self.tipping) if self.tipping else (None, None)
        arm, _, levels = map(str.strip, (self.tipping_grid or "").partition("="))
        try:
            amounts = list(map(float, self.tipping_shifts.split(","))) if self.tipping_shifts else None
        except ValueError:
            raise InputError(
                f"Write --tipping-shifts as numbers, such as -2,2,4, not {self.tipping_shifts!r}."
            ) from None
        return TippingOptions(column, condition, arm or None, names([levels]) or None, self.term, amounts)


def _split_assignment(text: str, usage: str) -> tuple[str, str]:
    name, _, value = map(str.strip, text.partition("="))
    if not (name and value):
        raise InputError(f"Write --{usage}, not {text!r}.")
    return name, value


def analyze(
    source: InputPath,
    modelling: Modelling,
    averaging: Averaging,
    tipping_options: Tipping,
    planning: Planning,
    reading: Reading,
    rules: Rules,
    linking: Linking,
    draws: Annotated[int, Option(metavar="M", help="How many plausible fills to pool.")] = 20,
    shift: ShiftTexts = None,
    only: Only = None,
    output: Annotated[str | None, Option("-o", "--output", metavar="OUT", help="Also write the pooled table.")] = None,
    report: ReportPath = None,
    seed: Seed = 0,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Fit a regression to a table with gaps, by multiple imputation."""
    outputs = {"output": output, "means-output": averaging.means_output, "contrasts-output": averaging.contrasts_output}
    check_table_outputs(outputs.values(), as_json)
    request = reading.request(source, only, rules, linking)
    options = DrawOptions(draws, seed, jobs, shifts(shift), AnalysisPlan(**planning.get_settings()))
    questions = modelling.build_options(), averaging.build_query(), tipping_options.build_options()
    with progress_bar(None) as progress:
        result, notes = analyze_file(request, *questions, outputs, report, options, progress)
    show_with_tables(result, notes, report, as_json, outputs.values())
