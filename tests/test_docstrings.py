"""Every public callable is in the API reference, documents its parameters, and has an example."""

import doctest
import inspect
import re
from operator import attrgetter
from pathlib import Path

import pytest

import bayes_stpca as bs

PAGE = (Path(__file__).resolve().parents[1] / "docs" / "api.md").read_text("utf-8")
LISTED = dict(re.findall(r"::: bayes_stpca\.(\S+)(?:\n +options: \{members: \[(.*)\]\})?", PAGE))
NAMES = [*LISTED, *(f"{name}.{m}" for name, own in LISTED.items() for m in own.split(", ") if m)]
CALLABLES = [name for name in NAMES if callable(attrgetter(name)(bs))]
NOT_BUILT_BY_USERS = {"Model", "Posterior", "InputError", "Analysis"}


def test_the_reference_lists_every_public_name():
    modules = [name for name in bs.__all__ if inspect.ismodule(getattr(bs, name))]
    inner = {f"{module}.{name}" for module in modules for name in getattr(bs, module).__all__}
    assert set(LISTED) == (set(bs.__all__) - set(modules)) | inner


@pytest.mark.parametrize("name", CALLABLES)
def test_it_documents_its_parameters_and_has_an_example(name):
    public = attrgetter(name)(bs)
    text = inspect.getdoc(public)
    assert ">>> " in text
    if name not in NOT_BUILT_BY_USERS:
        headings = " ".join(re.findall(r"^([\w*, ]+)(?: : .*)?\n    ", text, re.MULTILINE))
        wanted = {p for p in inspect.signature(public).parameters if p != "self" and p[0] != "_"}
        assert wanted <= set(re.findall(r"\w+", headings))


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLABLES)
def test_its_example_runs(name):
    text = inspect.getdoc(attrgetter(name)(bs))
    example = doctest.DocTestParser().get_doctest(text, {}, name, None, None)
    assert not doctest.DocTestRunner().run(example).failed
