"""The commands of `fermiac`."""

from pathlib import Path
from typing import Annotated

import typer

from fermiac.cli.demo import DATA, INTRODUCTION, schools
from fermiac.inference import sample

app = typer.Typer(no_args_is_help=True, add_completion=False)


@app.callback()
def main() -> None:
    """Bayesian inference by Markov chain Monte Carlo."""


@app.command()
def demo(
    plot: Annotated[Path, typer.Option(help="Where to save the plot.")] = Path("fermiac-demo.png"),
) -> None:
    """Fit the eight schools, print the table and the verdict, and save a plot."""
    fit = sample(schools(**DATA), rng=1)
    print(INTRODUCTION, fit, sep="\n")
    fit.plot().savefig(plot)
    print(f"\nThe histograms and traces are in {plot}.")
