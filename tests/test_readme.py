import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import bayes_stpca as bs
from tests.cases import traces
from tests.commands import write_table

ROOT = Path(__file__).resolve().parents[1]


@pytest.mark.slow
def test_the_readme_s_python_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_table(traces(), "breath.csv", ["label"])
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    before = len(plt.get_fignums())
    exec("\n".join(blocks), {})
    assert len(plt.get_fignums()) == before + 1
    plt.close("all")
    assert "r_hat" in capsys.readouterr().out
    assert bs.load("fit.nc").reliable and Path("results/report.html").is_file()


def test_plain_arviz_opens_a_saved_fit(exact, tmp_path):
    import arviz

    exact.save(tmp_path / "fit.nc")
    table = arviz.summary(arviz.from_netcdf(tmp_path / "fit.nc"), var_names=["noise_variance"])
    assert list(table.index) == ["noise_variance"]


def test_links_between_the_pages_hold():
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / link).is_file(), f"{page.name} links to {link}"
