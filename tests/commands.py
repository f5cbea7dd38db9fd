"""Calling the command line in this process, and reading what it wrote."""

import json

import pytest
from typer.testing import CliRunner

from bayes_stpca.cli.app import app


def call(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def summary(folder):
    return json.loads((folder / "summary.json").read_text("utf-8"), parse_constant=pytest.fail)


def write_table(data, path, names):
    """With a row for each sample, and these of its columns."""
    frame = data.to_pandas().rename_axis("id").reset_index()
    for name in names:
        frame.insert(1, name, data[name].values)
    frame.to_csv(path, index=False)
    return path
