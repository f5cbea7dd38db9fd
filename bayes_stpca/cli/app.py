"""The commands and their options. Each imports its work when it runs, so that help is quick."""

from pathlib import Path
from typing import Annotated, Any

import typer

from bayes_stpca.cli.console import guarded, own_process
from bayes_stpca.cli.modelling import MODEL, with_model_options
from bayes_stpca.cli.reading import with_reading_options

SAMPLER = "Sampler"
OUTPUT = "Output"
_KERNELS = "matern32 (the default), matern12, matern52, se, rq, mr or independent"


def _option(panel: str, placeholder: str | None, help: str, *flags: str) -> Any:
    return typer.Option(*flags, help=help, metavar=placeholder, rich_help_panel=panel)


File = Annotated[
    str | None,
    typer.Argument(
        metavar="[FILE]",
        help="A table, an array file, or a folder or quoted pattern with a file for each sample. "
        "Without it, simulated FAIMS scans are used.",
    ),
]
SavedFit = Annotated[Path, typer.Argument(metavar="FIT", help="A saved fit, such as fit.nc.")]
ModelName = Annotated[str, _option(MODEL, "NAME", "stpca, spstpca or gsppca.")]
KernelName = Annotated[str | None, _option(MODEL, "NAME", f"{_KERNELS}.")]
Seed = Annotated[int, _option(SAMPLER, "N", "The same seed gives the same results.")]
Chains = Annotated[int, _option(SAMPLER, "N", "Number of chains.")]
Warmup = Annotated[int | None, _option(SAMPLER, "N", "Warm-up steps a chain; 200 by default.")]
Draws = Annotated[
    int | None, _option(SAMPLER, "N", "Draws a chain; by default 1,000, and more if needed.")
]
TargetAccept = Annotated[
    float | None, _option(SAMPLER, "P", "Usually 0.85, raised while draws diverge.")
]
Out = Annotated[
    Path | None, _option(OUTPUT, "DIR", "Folder for the results; by default a new one.")
]
Force = Annotated[bool, _option(OUTPUT, None, "Overwrite an earlier result.", "--force")]
Carry = Annotated[
    list[str] | None,
    _option(OUTPUT, "LIST", "Columns of the samples to write out, although they are not used."),
]

app = typer.Typer(
    help="Exact Bayesian PCA with structured priors, beside its Laplace approximations.",
    epilog="Exit status 0: done. 1: finished, but the diagnostics failed. 2: bad input. "
    "3: an output is missing.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)


@app.command()
@guarded
@with_reading_options
def inspect(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A file, a folder or a pattern.")],
    *,
    out: Annotated[
        Path | None, _option(OUTPUT, "PATH", "A .png file or a folder; by default a new folder.")
    ] = None,
    force: Force = False,
    reading: dict[str, Any],
) -> int:
    """Print and draw what is read from a file, and note what would mislead a fit."""
    from bayes_stpca.analysis.folder import file_in_folder
    from bayes_stpca.cli import inspection
    from bayes_stpca.data.read import read

    with file_in_folder(out, (".png",), inspection.PICTURE, force) as folder:
        return inspection.inspect(read(file, **reading), folder, *folder.names)


@app.command()
@guarded
@with_reading_options
@with_model_options
def analyse(
    file: File = None,
    *,
    modelling: dict[str, Any],
    components: Annotated[
        int | None, _option(MODEL, "K", "By default held-out samples choose.")
    ] = None,
    model: ModelName = "stpca",
    kernel: KernelName = None,
    method: Annotated[
        str, _option(SAMPLER, "NAME", "nuts, gibbs, laplace, or auto for the quicker exact one.")
    ] = "auto",
    seed: Seed = 0,
    chains: Chains = 4,
    warmup: Warmup = None,
    draws: Draws = None,
    target_accept: TargetAccept = None,
    out: Out = None,
    force: Force = False,
    carry: Carry = None,
    reading: dict[str, Any],
) -> int:
    """Find whether the groups differ, where, and how well they are predicted."""
    from bayes_stpca.analysis import files
    from bayes_stpca.analysis.folder import Folder
    from bayes_stpca.analysis.plan import AUTO, plan_study
    from bayes_stpca.cli import choices, effects
    from bayes_stpca.inference.methods import COMPARING
    from bayes_stpca.inference.sampling.sampler import Settings

    settings = Settings.checked(chains, warmup, draws, target_accept, seed)
    method = choices.one_of("--method", method, (AUTO, *COMPARING))
    with Folder(out, files.ANALYSIS_FILES, force=force, resume=True) as folder:
        data = choices.read_data(file, reading, modelling, n_samples=48, batches=4)
        unfinished = files.unfinished_fit(folder, data)
        plan = plan_study(
            data,
            choices.model_options(modelling, data, kernel),
            model=choices.given_model(model, components, kernel, modelling, data),
            components=components,
            method=method,
            carry=choices.items(carry or []),
            settings=settings,
            progress=True,
        )
        return effects.analyse(plan, folder, unfinished)


@app.command()
@guarded
@with_reading_options
def predict(
    fit: SavedFit,
    file: Annotated[str, typer.Argument(metavar="FILE", help="The new samples, as measured.")],
    *,
    effect: Annotated[
        str | None, _option(MODEL, "NAME", "What to predict; by default the first effect.")
    ] = None,
    out: Annotated[
        Path | None, _option(OUTPUT, "PATH", "A .csv file or a folder; by default a new folder.")
    ] = None,
    force: Force = False,
    reading: dict[str, Any],
) -> int:
    """Apply a saved fit to new samples: their class or number, their scores, and which are odd."""
    from bayes_stpca.analysis.files import PREDICTIONS
    from bayes_stpca.analysis.folder import file_in_folder
    from bayes_stpca.cli import effects

    with file_in_folder(out, (".csv",), PREDICTIONS, force) as folder:
        return effects.predict(fit, file, reading, effect, folder)


@app.command()
@guarded
@with_reading_options
@with_model_options
def run(
    file: File = None,
    *,
    components: Annotated[
        int | None, _option(MODEL, "K", "By default a quick evidence scan chooses.")
    ] = None,
    model: ModelName = "stpca",
    kernel: KernelName = None,
    modelling: dict[str, Any],
    method: Annotated[str, _option(SAMPLER, "NAME", "The exact sampler: nuts or gibbs.")] = "nuts",
    seed: Seed = 0,
    chains: Chains = 4,
    warmup: Warmup = None,
    draws: Draws = None,
    target_accept: TargetAccept = None,
    approximations: Annotated[
        list[str] | None,
        _option(
            SAMPLER,
            "LIST",
            "To measure against the exact fit; by default each Laplace variant. Any of collapsed, "
            "block, nonsmooth, meanfield, fullrank and pathfinder. Add -corrected for PSIS.",
        ),
    ] = None,
    out: Out = None,
    force: Force = False,
    carry: Carry = None,
    reading: dict[str, Any],
) -> int:
    """Fit exactly and by Laplace, check both, and write the fit, its tables and a report."""
    from bayes_stpca.analysis.files import RUN_FILES
    from bayes_stpca.analysis.folder import Folder
    from bayes_stpca.cli import choices, fitting
    from bayes_stpca.inference.methods import SAMPLERS
    from bayes_stpca.inference.sampling.sampler import Settings

    settings = Settings.checked(chains, warmup, draws, target_accept, seed)
    method = choices.one_of("--method", method, SAMPLERS)
    with Folder(out, RUN_FILES, force=force, resume=True) as folder:
        data = choices.read_data(file, reading, modelling, dilute=True)
        return fitting.run(
            choices.model(model, components or 0, kernel, modelling, data),
            data,
            settings,
            folder,
            method=method,
            scan=components is None,
            approximations=approximations,
            carry=choices.items(carry or []),
        )


@app.command()
@guarded
@with_reading_options
@with_model_options
def compare(
    file: File = None,
    *,
    components: Annotated[
        list[str] | None, _option(MODEL, "LIST", "Such as 0-5 (the default) or 1,2,4; 0 is noise.")
    ] = None,
    model: Annotated[
        list[str] | None, _option(MODEL, "LIST", "Any of stpca (the default), spstpca, gsppca.")
    ] = None,
    kernel: Annotated[list[str] | None, _option(MODEL, "LIST", f"Any of {_KERNELS}.")] = None,
    modelling: dict[str, Any],
    method: Annotated[str, _option(SAMPLER, "NAME", "nuts, gibbs, or laplace (quick).")] = "nuts",
    folds: Annotated[
        int | None, _option(SAMPLER, "N", "Add the held-out log density, from N refits each.")
    ] = None,
    seed: Seed = 0,
    chains: Chains = 4,
    warmup: Warmup = None,
    draws: Draws = None,
    target_accept: TargetAccept = None,
    out: Out = None,
    force: Force = False,
    reading: dict[str, Any],
) -> int:
    """Rank numbers of components, kernels and models by their evidence."""
    from bayes_stpca.analysis.folder import Folder
    from bayes_stpca.cli import choices, verification
    from bayes_stpca.inference.methods import COMPARING
    from bayes_stpca.inference.sampling.sampler import Settings

    settings = Settings.checked(chains, warmup, draws, target_accept, seed)
    method = choices.one_of("--method", method, COMPARING)
    with Folder(out, verification.COMPARISON_FILES, force=force) as folder:
        data = choices.read_data(file, reading, modelling)
        models = choices.rivals(model, components, kernel, modelling, data)
        return verification.compare(models, data, folder, method, folds, settings)


@app.command()
@guarded
@with_reading_options
@with_model_options
def calibrate(
    file: File = None,
    *,
    components: Annotated[int, _option(MODEL, "K", "Number of components.")] = 2,
    model: ModelName = "stpca",
    kernel: KernelName = None,
    modelling: dict[str, Any],
    method: Annotated[str, _option(SAMPLER, "NAME", "nuts, gibbs, laplace or block.")] = "nuts",
    replicates: Annotated[int, _option(SAMPLER, "N", "Data sets to simulate and fit.")] = 200,
    seed: Seed = 0,
    out: Out = None,
    force: Force = False,
    reading: dict[str, Any],
) -> int:
    """Test a method's intervals on data simulated from the model, shaped like yours."""
    from bayes_stpca.analysis.folder import Folder
    from bayes_stpca.cli import choices, verification
    from bayes_stpca.inference.methods import METHODS

    method = choices.one_of("--method", method, METHODS)
    with Folder(out, verification.CALIBRATION_FILES, force=force) as folder:
        data = choices.read_data(file, reading, modelling, n_samples=10, shape=(5, 4))
        chosen = choices.model(model, components, kernel, modelling, data)
        return verification.calibrate(chosen, data, folder, method, replicates, seed)


@app.command()
@guarded
def report(
    fit: SavedFit,
    *,
    laplace: Annotated[
        bool, _option(MODEL, None, "Also fit and check each Laplace variant.", "--laplace")
    ] = False,
    out: Annotated[
        Path | None, _option(OUTPUT, "PATH", "An .html file or a folder; by default a new folder.")
    ] = None,
    force: Force = False,
) -> int:
    """Write the report of a saved fit."""
    from bayes_stpca.analysis.files import REPORT
    from bayes_stpca.analysis.folder import file_in_folder
    from bayes_stpca.cli import fitting

    with file_in_folder(out, (".html", ".htm"), REPORT, force) as folder:
        return fitting.report(fit, folder, laplace=laplace)


@app.command()
@guarded
@with_reading_options
def study(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Leave it out to list the studies.")
    ] = None,
    files: Annotated[
        list[str] | None, typer.Argument(metavar="[FILES]...", help="For studies of real data.")
    ] = None,
    *,
    size: Annotated[str, _option("Study", "SIZE", "quick or full.")] = "quick",
    seed: Annotated[int, _option("Study", "N", "The same seed gives the same results.")] = 0,
    workers: Annotated[
        int | None, _option("Study", "N", "Processes; by default one a core.")
    ] = None,
    scheduler: Annotated[
        str | None, _option("Study", "ADDRESS", "A Dask scheduler, in place of local processes.")
    ] = None,
    out: Annotated[
        Path | None, _option(OUTPUT, "DIR", "By default bayes-stpca-NAME-SIZE. A rerun resumes.")
    ] = None,
    reading: dict[str, Any],
) -> int:
    """Run one of the papers' experiments, or resume it."""
    from bayes_stpca.cli import verification

    options = {"seed": seed, "workers": workers, "client": scheduler}
    return verification.study(name, files or [], reading, size, out, options)


def main() -> None:
    """Run the program."""
    own_process()
    app(prog_name="bayes-stpca")
