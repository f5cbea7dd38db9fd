"""The options that every command takes, and the lines that it prints about its input."""

import inspect

import pytest
import typer
from typer.testing import CliRunner

from bayes_stpca._errors import InputError
from bayes_stpca.cli.reading import OPTIONS, with_reading_options
from bayes_stpca.data.describe import describe
from bayes_stpca.data.read import read
from tests.data.helpers import spectra, write


def run(*arguments):
    app = typer.Typer()

    @app.command()
    @with_reading_options
    def show(file: str, reading: dict) -> None:
        print("\n".join(describe(read(file, **reading))))

    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def test_every_option_of_read_is_offered():
    assert set(OPTIONS) - {"missing_value"} == set(inspect.signature(read).parameters) - {"source"}


def test_a_prepared_folder_is_described(tmp_path):
    for i, name in enumerate("abc"):
        rows = "".join(f"{t},{i * t * t},7,1\n" for t in range(8))
        write(tmp_path / "runs" / f"{name}.csv", "time (s),NO2,CO,RH\n" + rows)
    sheet = write(tmp_path / "labels.csv", "file,state,age\na,ill,30\nb,ill,41\nc,well,52\n")
    options = "--label state --columns NO2,CO --baseline time=:1 --crop time=2: --bin 2 --min-sd 0"
    assert run(tmp_path / "runs", "--sample-sheet", sheet, *options.split()).splitlines() == [
        "runs: 3 samples of 6 features",
        "sensor: 2 levels (NO2, CO), read as categories",
        "time: 3 points from 2.5 to 6.5 s, read as locations",
        "masked: 3 features, left out of the fit",
        "ids: a, b, c",
        "sheet: labels.csv, joined on its column 'file', which names the samples",
        "label (from state): ill × 2, well × 1",
        "age (not a feature): numbers",
        "prepared: baseline over time from the start to 1 subtracted; time cropped from 2 to the "
        "end; time averaged in bins of 2; 3 features with an sd of at most 0 masked",
    ]


def test_every_step_has_a_flag(tmp_path):
    path = tmp_path / "spectra.csv"
    (spectra(n=4)[0] + 1).to_pandas().to_csv(path)
    options = "--resample --exclude feature=:9 --exclude feature=90:99 --align feature=9"
    lines = run(path, *options.split(), "--normalise", "SNV").splitlines()
    assert lines[0] == "spectra.csv: 4 samples of 180 features"
    assert lines[-1] == (
        "prepared: resampled to common axes; feature from the start to 9 excluded; feature from 90 "
        "to 99 excluded; feature aligned by at most 9; normalised by standard normal variate"
    )


def test_samples_are_chosen_by_flags(tmp_path):
    rows = ['a,"ill, acute"', "b,well", "c,QC", "d,", "e,well"]
    text = "id,label,1,2\n" + "".join(f"{row},{i}.5,2\n" for i, row in enumerate(rows))
    path = write(tmp_path / "table.csv", text)
    assert "ids: a, b\n" in run(path, "--drop", "label=qc,", "--drop", "sample=e")
    assert "ids: a, c\n" in run(path, "--keep", 'Label="ill, acute",QC')
    assert "left out: 1 of 5 samples," in run(path, "--drop", "label=")


def test_limits_and_derivatives_have_flags(tmp_path):
    path = tmp_path / "spectra.csv"
    spectra(n=4)[0].to_pandas().to_csv(path)
    assert "censored below:" in run(path, "--limits", "0:")
    assert "order 2 along feature, over 11 points" in run(path, "--derivative", "feature=2:11")


def test_a_plain_table_is_described(tmp_path):
    path = write(tmp_path / "table.csv", "1,2,3,4\n5,1,9,2\n4,0,7,3\n")
    assert run(path, "--bin", "feature=2").splitlines()[:3] == [
        "table.csv: 2 samples of 2 features",
        "feature: 2 points from 1.5 to 3.5, read as locations",
        "labels: none",
    ]


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--crop", "0:60"),
        ("--baseline", "time=a:b"),
        ("--bin", "2.5"),
        ("--exclude", "x=1"),
        ("--align", "0.1"),
        ("--drop", "QC"),
        ("--limits", "0.45"),
        ("--derivative", "x=first"),
    ],
)
def test_a_malformed_option_gets_an_example(tmp_path, option, value):
    with pytest.raises(InputError, match=f"{option} takes.*such as"):
        run(tmp_path, option, value)
