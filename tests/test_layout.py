"""What keeps the source readable, and `lint-imports` cannot hold."""

import ast
import graphlib
from collections import Counter
from pathlib import Path

import grimp

import bayes_stpca

SOURCE = Path(bayes_stpca.__file__).parent


def test_no_modules_import_each_other_even_for_types():
    graph = grimp.build_graph("bayes_stpca", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len([*graphlib.TopologicalSorter(imports).static_order()]) == len(imports)


def test_no_class_name_means_two_things():
    trees = (ast.parse(path.read_text("utf-8")) for path in SOURCE.rglob("*.py"))
    classes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    counts = Counter(node.name.lstrip("_") for node in classes)
    assert [name for name, count in counts.items() if count > 1] == []
