import re

import pytest

from bayes_stpca._errors import InputError
from bayes_stpca.data.read import read


def write(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def assert_refused(source, *fragments, **options):
    """Reading must fail with one sentence that holds each fragment."""
    with pytest.raises(InputError) as caught:
        read(source, **options)
    message = str(caught.value)
    assert [fragment for fragment in fragments if fragment not in message] == [], message
    assert re.fullmatch(r"[^\n]+\.", message) and ". " not in message, message
