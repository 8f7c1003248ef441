"""The commands of `fermiac`."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import fermiac
from fermiac.cli import terminal
from fermiac.cli.dataset import ModelMaker, ReadOptions, read_dataset
from fermiac.cli.demo import DATA, INTRODUCTION, schools
from fermiac.cli.fitting import fit_dataset
from fermiac.cli.formulas import Formula, is_formula
from fermiac.cli.options import sampler_of, start_of, with_flags_in_verdict
from fermiac.cli.paths import check_paths
from fermiac.cli.source import load_model

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Saved = Annotated[
    Path, typer.Argument(metavar="FIT.nc", help="A file that `fermiac fit -o` or fit.save wrote.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print only the summary, as {row: {column: value}}.")]


def _option(metavar: str, text: str, *names: str, **limits: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, **limits)


def _print_version(asked: bool) -> None:
    if asked:
        print("fermiac", fermiac.__version__)
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Bayesian inference by Markov chain Monte Carlo.

    The exit status is 0 for a sound fit, 3 for a fit with problems and 2 for wrong input.
    """
    os.environ.setdefault("MPLBACKEND", "agg")  # plots only go to files, so no window may open


@app.command()
def fit(
    source: Annotated[
        str,
        typer.Argument(metavar="MODEL", help='A formula such as "y ~ x", or a .py file with an @fm.model.'),
    ],
    data: Annotated[Path, typer.Argument(metavar="DATA", help="CSV, TSV, Excel, Parquet or Stan's JSON.")],
    model: Annotated[str | None, _option("NAME", "The model, if the file has several.", "--model")] = None,
    family: Annotated[str | None, _option("NAME", "A formula's family; by default, normal.")] = None,
    link: Annotated[str | None, _option("NAME", "Its link; by default, the family's usual one.")] = None,
    trials: Annotated[str | None, _option("COLUMN", "The totals of a binomial outcome.")] = None,
    weights: Annotated[str | None, _option("COLUMN", "How many times each row counts.")] = None,
    se: Annotated[str | None, _option("COLUMN", "The known error of each outcome.")] = None,
    upper: Annotated[str | None, _option("COLUMN", "The upper ends of a censored outcome.")] = None,
    also: Annotated[list[str] | None, _option("FORMULA", 'One for another parameter: "sigma ~ x".')] = None,
    prior: Annotated[list[str] | None, _option("NAME=CALL", 'A formula\'s prior: "b=Normal(0, 1)".')] = None,
    by: Annotated[str | None, _option("COLUMN", "Fit each group of rows on its own.")] = None,
    draws: Annotated[int, _option("N", "Draws to keep per chain.", min=1)] = 1000,
    seed: Annotated[int | None, _option("N", "The same seed gives the same draws.", min=0)] = None,
    warmup: Annotated[int | None, _option("N", "Steps of warm-up; by default, as needed.", min=0)] = None,
    thin: Annotated[int | None, _option("N", "Steps between kept draws.", min=1)] = None,
    sampler: Annotated[str | None, _option("CALL", 'Such as "NUTS(target_accept=0.99)" or SMC.')] = None,
    approximate: Annotated[
        bool, typer.Option("--approximate", help="Approximate instead of sampling.")
    ] = False,
    method: Annotated[str | None, _option("NAME", "For --approximate: laplace, pathfinder or advi.")] = None,
    init: Annotated[list[str] | None, _option("NAME=VALUE", "Start a latent here.")] = None,
    output: Annotated[Path | None, _option("FIT.nc", "Save the fit.", "--output", "-o")] = None,
    report: Annotated[Path | None, _option("REPORT.html", "Write a report.")] = None,
    as_json: AsJson = False,
    column: Annotated[
        list[str] | None,
        _option("ARGUMENT=COLUMN", "Give an argument a column of another name. Several make a matrix."),
    ] = None,
    labels: Annotated[list[str] | None, _option("COLUMN", "Read a column as labels.", "--labels")] = None,
    sheet: Annotated[str | None, _option("NAME", "The sheet, if several have the columns.")] = None,
    decimal: Annotated[
        Literal[".", ","] | None, typer.Option(help="The decimal mark, if the file leaves it open.")
    ] = None,
    encoding: Annotated[str, _option("NAME", "The encoding of a text file.")] = "utf-8-sig",
    scheduler: Annotated[
        str | None, _option("ADDRESS", "Sample on the Dask cluster at this address.")
    ] = None,
) -> None:
    """Fit a formula or a model to a data file. The model's argument names pick the columns."""
    path = None if is_formula(source) else Path(source)
    with terminal.user_errors(path):
        check_paths([path, data] if path else [data], [output, report])
        options = {"warmup": warmup, "thin": thin, "sampler": sampler_of(sampler)}
        if any(x is not None for x in ([*options.values(), scheduler] if approximate else [method])):
            raise fermiac.ModelError(
                "--method is for --approximate, and --warmup, --thin, --sampler and --scheduler are not"
            )
        options = ({"method": method} if approximate else options) | {"init": start_of(init)}
        reading = ReadOptions(column or (), labels or (), by, sheet, decimal, encoding)
        about = {"trials": trials, "weights": weights, "se": se, "upper": upper}
        if any([family, link, also, prior, *about.values()] if path else [model]):
            raise fermiac.ModelError(
                "--model is for a model file, and --family, --link, --trials, --weights, --se, --upper, "
                "--also and --prior are for a formula"
            )
        function: ModelMaker
        if path:
            function = load_model(path, model)
            dataset = read_dataset(data, function, reading)
        else:
            function = Formula(source, family or "normal", link, about, prior or (), also or ())
            dataset = function.read(data, reading)
        for note in dataset.notes:
            terminal.say(f"note: {note}")
        result = fit_dataset(function, path, dataset, scheduler, draws=draws, rng=seed, **options)
        if output:
            result.save(output)
        result = with_flags_in_verdict(result)
        if report:
            result.report(report)
    terminal.show(result, as_json)
    terminal.exit_with_verdict(result)


@app.command()
def summary(saved: Saved, as_json: AsJson = False) -> None:
    """Print the table and the verdict of a saved fit."""
    with terminal.user_errors():
        check_paths([saved], [])
        result = with_flags_in_verdict(fermiac.load(saved))
    terminal.show(result, as_json)
    terminal.exit_with_verdict(result)


@app.command()
def report(
    saved: Saved,
    output: Annotated[
        Path | None,
        _option("REPORT.html", "Where to write it; by default, beside the fit.", "--output", "-o"),
    ] = None,
) -> None:
    """Write the report of a saved fit.

    The file holds no model, so the prior and the predictive check are left out: `fit --report` has them.
    """
    with terminal.user_errors():
        check_paths([saved], [])
        output = output or saved.with_suffix(".html")
        check_paths([saved], [output])
        result = with_flags_in_verdict(fermiac.load(saved))
        result.report(output)
    terminal.say(f"The report is in {output}.")
    terminal.warn(result)
    terminal.exit_with_verdict(result)


@app.command()
def demo(
    plot: Annotated[Path, _option("PLOT.png", "Where to save the plot.")] = Path("fermiac-demo.png"),
    report: Annotated[Path | None, _option("REPORT.html", "Write a report too.")] = None,
) -> None:
    """Fit the eight schools, print the table and the verdict, and save a plot."""
    with terminal.user_errors():
        check_paths([], [plot, report])
        result = fermiac.sample(schools(**DATA), rng=1)
        _save(result.plot(), plot)
        if report:
            result.report(report)
    print(INTRODUCTION, result, sep="\n")
    terminal.say(f"\nThe histograms and traces are in {plot}.")


def _save(figure: Any, path: Path) -> None:
    import matplotlib.pyplot as plt

    try:
        figure.savefig(path)
    except ValueError as error:
        raise fermiac.ModelError(f"{path} cannot be written: {error}") from None
    finally:
        plt.close(figure)
