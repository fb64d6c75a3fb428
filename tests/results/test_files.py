import csv
import dataclasses
import errno
import json
import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from support.fits import SCHOOLS, fit_of, full_fit

import mixwell
from mixwell.errors import SettingError, StorageError
from mixwell.quantity import Quantity
from mixwell.results import Fit, Record
from mixwell.results.files import load

AWKWARD = [
    *("a/b", "a_b", "chain", "draw", "N", "n", "..", "zarr.json", "__x", "lp", "lp__", "θ₁", "aux"),
    *('=1+1,"x"', "<b>", "two\nlines", "x[1]", "# no", " ", "z" * 300, "school"),
]
ENDINGS = pytest.mark.parametrize("name", ["run.nc", "run.zarr", "run.csv"])
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("name", ["run.nc", "run.zarr"])
def test_a_whole_run_comes_back(tmp_path, name):
    fit = full_fit()
    back = load(fit.save(tmp_path / name))
    expected = dataclasses.replace(fit.record, version=mixwell.__version__, random_walks=[])
    assert_equal(vars(back.record), vars(expected))
    assert back.stats["diverging"].dtype == bool
    assert back.record.sampler_arrays["chain 0/stream"].dtype == np.uint64
    assert str(back) == str(fit)
    assert os.listdir(tmp_path) == [name]


def test_csv_is_a_plain_table_and_comes_back_exactly(tmp_path):
    import pandas as pd

    fit = full_fit()
    back = load(fit.save(tmp_path / "run.csv"))
    assert_equal(dict(back), dict(fit))
    assert_equal(back.stats, fit.stats)
    assert (back.seed, back.plan, back.converged) == (fit.seed, fit.plan, False)
    frame = pd.read_csv(tmp_path / "run.csv")
    assert list(frame)[:4] == ["chain", "draw", "mu", "theta[Choate]"]
    assert frame["count"].dtype == np.int64 and len(frame) == 600


def test_an_edited_csv_is_read_as_it_now_stands(tmp_path):
    path = full_fit().save(tmp_path / "run.csv")
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:301]))
    back = load(path)
    assert back["theta"].shape == (1, 300, 3) and back.stats["diverging"].sum() == 1
    assert "has changed" in back.notes[0]


def test_csv_remembers_that_an_unkept_unknown_did_not_mix(tmp_path):
    x = np.random.default_rng(1).normal(size=(2, 4, 500))
    x[1, 0] += 5
    fit = fit_of({"a": x[0], "b": x[1]}, [Quantity("a"), Quantity("b", kept=False)])
    assert load(fit.save(tmp_path / "run.csv")).problems == fit.problems != []


@ENDINGS
def test_awkward_names_labels_and_values_survive(tmp_path, name):
    rng = np.random.default_rng(1)
    labels = {"school": ("a/b", 2, "<i>"), "chain": (0.5, 1.5)}
    quantities = [Quantity(name) for name in AWKWARD] + [
        Quantity("cov", (3, 3, 2), dims=("school", "school", "chain"), labels=labels),
        Quantity("empty", (0,)),
    ]
    arrays = {q.name: rng.normal(size=(2, 6, *q.shape)) for q in quantities}
    arrays["N"][0] = [np.nan, np.inf, -np.inf, 5e-324, 1e300, 10.0]
    fit = fit_of(arrays, quantities, stats={"lp": rng.normal(size=(2, 6))})
    back = load(fit.save(tmp_path / name))
    assert_equal(dict(back), arrays)
    assert_equal(back.stats, fit.stats)
    assert list(back.record.quantities) == quantities
    stored = [str(path).casefold() for path in tmp_path.rglob("*")]
    assert len(stored) == len(set(stored))


@ENDINGS
def test_a_run_interrupted_before_its_first_draw_can_be_saved(tmp_path, name):
    back = load(fit_of({"x": np.empty((4, 0, 2))}, interrupted=True).save(tmp_path / name))
    assert back["x"].shape == (4, 0, 2) and back.interrupted


def test_names_are_not_formulas_in_a_spreadsheet(tmp_path):
    fit = fit_of({name: np.ones((1, 4)) for name in ["=A1", " +1", "-2", "@x", "\t=1", "a,=b"]})
    header = next(csv.reader(fit.save(tmp_path / "run.csv").read_text().splitlines()))
    names = [row[0] for row in csv.reader(fit.table.to_csv().splitlines())]
    assert header[2:] == names[1:] == ["'=A1", "' +1", "'-2", "'@x", "\\t=1", "a,=b"]


@ENDINGS
def test_nothing_is_overwritten_unasked(tmp_path, name):
    path = full_fit(10).save(tmp_path / name)
    with pytest.raises(StorageError, match="exists already"):
        full_fit(20).save(path)
    assert load(path).draws == 10
    assert load(full_fit(20).save(path, overwrite=True)).draws == 20
    assert set(os.listdir(tmp_path)) <= {name, "run.csv.json"}


def test_a_folder_of_other_things_is_never_replaced(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "thesis.tex").write_text("years")
    with pytest.raises(StorageError, match="other things"):
        full_fit(10).save(tmp_path / "work", format="zarr", overwrite=True)
    assert (tmp_path / "work" / "thesis.tex").read_text() == "years"


@ENDINGS
def test_a_full_disk_leaves_the_old_run_whole(tmp_path, monkeypatch, name):
    path = full_fit(10).save(tmp_path / name)
    before = sorted(os.listdir(tmp_path))

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StorageError, match="No space left"):
        full_fit(20).save(path, overwrite=True)
    assert load(path).draws == 10 and sorted(os.listdir(tmp_path)) == before


def test_bad_paths_and_files_are_refused_plainly(tmp_path):
    fit = full_fit(10)
    with pytest.raises(SettingError, match=r"\.nc, \.zarr or \.csv"):
        fit.save(tmp_path / "run.pkl")
    with pytest.raises(StorageError, match="no folder"):
        fit.save(tmp_path / "absent" / "run.nc")
    with pytest.raises(StorageError, match="no file"):
        load(tmp_path / "run.nc")
    path = fit.save(tmp_path / "run.nc")
    with pytest.raises(SettingError, match=r"mw\.load\(path, model="):
        load(path).extend(10)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(StorageError, match="damaged"):
        load(path)


def test_a_later_format_is_refused(tmp_path):
    path = full_fit(10).save(tmp_path / "run.csv")
    metadata = tmp_path / "run.csv.json"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"format": 2}))
    with pytest.raises(StorageError, match="format 2"):
        load(path)


def test_a_zarr_array_that_names_pickle_is_not_opened(tmp_path):
    array = tmp_path / "run.zarr" / "posterior" / "x"
    array.mkdir(parents=True)
    (tmp_path / "run.zarr" / ".zgroup").write_text('{"zarr_format": 2}')
    (array / ".zarray").write_text('{"filters": [{"id": "pickle"}]}')
    with pytest.raises(StorageError, match="pickled"):
        load(tmp_path / "run.zarr")


@pytest.mark.parametrize("name", ["format1.nc", "format1.csv"])
def test_a_stored_run_of_format_1_opens(name):
    fit = load(Path(__file__).parent / "fixtures" / name)
    assert list(fit) == ["mu", "theta", "grid", "count", "y"]
    assert (fit.seed, fit.record.version, fit["grid"].shape) == (2**100 + 1, "0.1.0", (2, 8, 2, 3))
    assert fit["mu"][0, 0] == -0.8019314252534474
    assert fit.summary().index[2] == "theta[St. Paul's]"


def test_arviz_reads_the_tree_and_the_file(tmp_path):
    import arviz

    fit = full_fit()
    direct = (
        arviz.from_datatree(fit.to_datatree()) if arviz.__version__ < "1" else fit.to_datatree()
    )
    for tree in direct, arviz.from_netcdf(fit.save(tmp_path / "run.nc")):
        assert tuple(tree.posterior["school"].values) == SCHOOLS
        assert "hidden" not in tree.posterior
        assert_array_equal(tree.sample_stats["diverging"], fit.stats["diverging"])
        theirs = arviz.summary(tree, var_names=["mu", "theta"], round_to="none")
        ours = fit.summary(["mu", "theta"])
        assert list(theirs.index) == list(ours.index)
        for column in "mean", "sd", "ess_bulk", "r_hat", "mcse_mean":
            np.testing.assert_allclose(theirs[column], ours[column], rtol=1e-6)


@pytest.mark.parametrize("path", [None, 3, []])
def test_loading_needs_a_path(path):
    with pytest.raises(SettingError, match="needs a path"):
        mixwell.load(path)


@pytest.mark.parametrize("format", ["cmdstan", "coda"])
def test_other_programs_formats_carry_the_problems(tmp_path, format):
    draws = {"mu": np.random.default_rng(0).normal(size=(4, 500))}
    problems = ['Another mode lies near mu = 9, # "é"\nand more.', "A second."]
    for said in (problems, []):
        fit_of(draws, stats={"lp": draws["mu"]}, problems=said).save(
            tmp_path / "run", format=format, overwrite=True
        )
        assert load(tmp_path / "run").problems == said


@pytest.mark.parametrize("draws", [0, 10])
def test_netcdf_is_to_xarray_what_the_tree_is(tmp_path, draws):
    import xarray as xr

    fit = full_fit(draws) if draws else fit_of({"x": np.empty((4, 0, 2)), "y": np.empty((4, 0, 0))})
    tree = fit.to_datatree()
    with xr.open_datatree(fit.save(tmp_path / "run.nc"), engine="h5netcdf") as opened:
        for name, group in tree.children.items():
            xr.testing.assert_identical(opened[name].to_dataset(), group.to_dataset())
        opened.to_netcdf(tmp_path / "copy.nc", engine="h5netcdf")
    np.testing.assert_array_equal(load(tmp_path / "copy.nc").rows, fit.rows)


def test_thousands_of_variables_share_their_dimensions(tmp_path):
    import h5py

    rows = np.random.default_rng(1).normal(size=(2, 3, 4200))  # Past HDF5's 64 kB for an attribute.
    path = Fit(Record(rows, [Quantity(f"b{k}") for k in range(4200)])).save(tmp_path / "run.nc")
    np.testing.assert_array_equal(load(path).rows, rows)
    with h5py.File(path) as file:
        assert h5py.h5ds.is_attached(file["posterior/b4199"].id, file["posterior/draw"].id, 1)
