import hashlib
import json
import socket
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from bayes_stpca import datasets
from bayes_stpca._errors import InputError
from bayes_stpca.data.preparation import prepare
from bayes_stpca.data.read import read
from tests.data.helpers import write
from tests.data.instruments import CURRENT, ionvision

TRACE = "NO2,C2H5OH,VOC,CO,Alcohol,LPG,Benzene\n" + "1,2,3,4,5,6,0\n" * 520
FOODS = {"train/pear/pear.1.csv": TRACE, "test/apple/apple.1.csv": TRACE + "1,2,3,4,5,6,0\n"}


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Serve `tmp_path / "site"` on loopback, and give a function that makes files the data set."""
    monkeypatch.setenv(datasets.CACHE_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")

    def publish(files):
        sums = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in files.items()}
        for name, text in files.items():
            write(tmp_path / "site" / name, text)
        registry = {"url": f"http://127.0.0.1:{server.server_port}/", "sha256": sums}
        monkeypatch.setattr(datasets, "_registry", lambda name: registry)
        return registry

    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield publish
        server.shutdown()


def test_ionvision_is_labelled_and_credited(publish):
    labels = ["background", "ethanol", "ethanol", "background"]
    scans = {f"{i}.json": ionvision() for i in range(4)}
    publish(scans | {"labels.csv": "\n".join(["annotation", *labels])})
    data = datasets.ionvision()
    assert_array_equal(data, [CURRENT] * 4)
    assert_array_equal(data["label"], labels)
    assert_array_equal(data["group"], ["background_1", "ethanol", "ethanol", "background_2"])
    assert "Olfactomics" in data.attrs["credit"]


def test_smellnet_is_cropped_and_can_be_prepared(publish):
    publish(FOODS)
    data = datasets.smellnet()
    assert_array_equal(data, np.broadcast_to(np.arange(1, 7)[:, None], (2, 6, 512)))
    assert_array_equal(data["label"], ["pear", "apple"])
    assert "Feng" in data.attrs["credit"]
    assert prepare(data, bin=4).shape == (2, 6, 128)


def test_the_cache_is_used_and_repaired(publish, tmp_path):
    publish(FOODS)
    first = datasets.smellnet()
    (tmp_path / "site" / "train/pear/pear.1.csv").unlink()
    write(tmp_path / "cache" / "test/apple/apple.1.csv", "cut short")
    xr.testing.assert_identical(datasets.smellnet(), first)


def test_an_altered_download_is_discarded(publish, tmp_path):
    publish(FOODS)
    write(tmp_path / "site" / "train/pear/pear.1.csv", "<html>Log in first</html>")
    with pytest.raises(InputError, match="wrong checksum"):
        datasets.smellnet()
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_being_offline_is_explained(publish):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        publish(FOODS)["url"] = f"http://127.0.0.1:{closed.getsockname()[1]}/"
        with pytest.raises(InputError, match=r"smellnet.*online.*BAYES_STPCA_DATA"):
            datasets.smellnet()


@pytest.mark.parametrize("name", ["ionvision", "smellnet"])
def test_the_registry_has_the_published_checksums(shared, name):
    downloads = json.loads((shared / "data" / "downloads.json").read_text())
    source, registry = downloads[name], datasets._registry(name)
    assert registry["url"] == downloads["url_template"].format(**source, path="")
    assert list(registry["sha256"].items()) == [(f["path"], f["sha256"]) for f in source["files"]]


@pytest.mark.parametrize(
    ("name", "arrays"), [("ionvision", "dms_ionvision"), ("smellnet", "enose_smellnet")]
)
def test_real_files_give_the_reference_arrays(shared, tmp_path, monkeypatch, name, arrays):
    paths = sorted((shared / "data" / "raw" / name).iterdir())
    expected = read(shared / "data" / f"{arrays}.npz")
    order = [path.rpartition("/")[2] for path in datasets._registry(name)["sha256"]]
    expected = expected[[order.index(path.name) for path in paths]]
    if name == "ionvision":
        paths.append(write(tmp_path / "labels.csv", "annotation\nbackground\nethanol"))
    monkeypatch.setattr(datasets, "_fetch", lambda name: paths)
    data = getattr(datasets, name)()
    assert_array_equal(data, expected)
    for dim in expected.dims[1:]:
        assert_array_equal(data[dim], expected[dim])
