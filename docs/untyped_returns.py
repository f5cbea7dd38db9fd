"""For the site: our docstrings' Returns are plain paragraphs, with the type in the signature."""

import re

import griffe


class UntypedReturns(griffe.Extension):
    """Make that section one item, as the NumPy style would read each line as a type."""

    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            text = re.sub(r"\nReturns\n-+\n", "\nReturns\n-------\n:\n", obj.docstring.value)
            obj.docstring.value = re.sub(r"(?s)(?<=-\n:\n).*?(?=\n\n\w+\n-+\n|\Z)", _indent, text)


def _indent(match: re.Match[str]) -> str:
    return re.sub(r"(?m)^", "    ", match[0])
