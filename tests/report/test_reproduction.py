import ast
import json

import pytest

import bayes_stpca as bs
from bayes_stpca.models.specification import Unsaved
from bayes_stpca.report.reproduction import script

TEXT = "x)\nprint(1)\n#"


@pytest.mark.parametrize("place", ["setting", "method", "unsaved"])
def test_text_from_an_edited_file_does_not_become_code(approximate, place):
    tree, model = approximate.idata.copy(), approximate.model
    if place == "setting":
        tree.attrs = tree.attrs | {"settings": json.dumps({TEXT: 1})}
    elif place == "method":
        tree.attrs = tree.attrs | {"method": "read;print"}
    else:
        model = bs.StPCA(2, bs.kernels.Custom(Unsaved(TEXT)))
    nodes = ast.walk(ast.parse(script(bs.Fit(tree, model), {})))
    called = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
    assert "print" not in called
    assert "bs.laplace" in called
