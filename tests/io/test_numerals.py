"""Labels that look like numbers stay apart, and numbers that look like labels stay numbers."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import mixwell as mw
from mixwell import dist
from mixwell.frontends.python.data import as_argument
from mixwell.io.numerals import labels_of

pytestmark = pytest.mark.filterwarnings("ignore:a column has both")

FORMATS = ["csv", "semicolons", "xlsx", "json"]


def saved(folder, plots, kind="csv"):
    table = pd.DataFrame({"plot": plots, "y": np.arange(len(plots)) * 10.0})
    path = folder / f"table.{'csv' if kind == 'semicolons' else kind}"
    if kind == "json":
        path.write_text(json.dumps(table.to_dict("list")))
    elif kind == "xlsx":
        table.to_excel(path, index=False)
    else:
        table.to_csv(path, index=False, sep=";" if kind == "semicolons" else ",")
    return path


def groups(plot, y):
    codes = mw.levels("plot", plot)
    mean = mw.param("mean", dist.Normal(0, 100), dims="plot")
    mw.observe("y", dist.Normal(mean[codes], 0.1), y)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    "plots",
    [
        ["1.1", "1.10", "1.2"],
        ["00101", "90210"],
        ["0101", "101"],
        ["01", "12"],
        ["9" * 17, "1" + "0" * 17],
    ],
)
def test_labels_are_as_written(tmp_path, plots, kind):
    column = mw.read_data(saved(tmp_path, plots * 2, kind))["plot"]
    assert list(map(str, labels_of(column))) == plots * 2
    assert list(map(str, labels_of(pickle.loads(pickle.dumps(column))[1:]))) == (plots * 2)[1:]


@pytest.mark.parametrize("kind", FORMATS)
def test_measurements_with_uneven_zeros_are_numbers(tmp_path, kind):
    column = mw.read_data(saved(tmp_path, ["1.5", "1.50", "2"], kind))["plot"]
    assert (2 * column).tolist() == [3, 3, 4]
    column *= 2
    assert labels_of(column).tolist() == [3, 3, 4]


@pytest.mark.parametrize("kind", FORMATS)
def test_two_labels_never_become_one_unannounced(tmp_path, kind):
    with pytest.warns(mw.MixwellWarning, match=r"both 1\.1 and 1\.10"):
        column = mw.read_data(saved(tmp_path, ["1.1", "1.2", "1.10"], kind))["plot"]
    for given in column, as_argument("plot", column):
        assert labels_of(given.copy()).tolist() == ["1.1", "1.2", "1.10"]
        assert np.unique(given[:2]).tolist() == [1.1, 1.2]
        with pytest.raises(mw.MixwellError, match=r"both 1\.1 and 1\.10"):
            np.unique(given, return_inverse=True)


def test_zeros_that_tell_nothing_are_dropped(tmp_path):
    column = mw.read_data(saved(tmp_path, ["1", "1.0", "-0.00", "0.00", "0", "2.50", "2.50"]))[
        "plot"
    ]
    assert type(column) is np.ndarray and column.tolist() == [1, 1, 0, 0, 0, 2.5, 2.5]


def test_groups_stay_apart_in_a_fit_and_its_predictions(tmp_path):
    fit = mw.sample(groups, saved(tmp_path, ["1.1", "1.10", "1.2"]), seed=1, draws=100)
    means = fit.summary()["mean"].round().to_dict()
    assert means == {"mean[1.1]": 0, "mean[1.10]": 10, "mean[1.2]": 20}
    for plots, expected in (["1.10", "1.1"], [10, 0]), (["1.2", "1.2"], [20, 20]):
        found = fit.predict(saved(tmp_path, plots), seed=1)["y"].mean(axis=(0, 1))
        assert found.round().tolist() == expected
    with pytest.raises(mw.MixwellError, match=r"'1\.1' or '1\.10'"):
        fit.predict({"plot": [1.1]})


@pytest.mark.parametrize("first", ["00101", "01", "7"])
def test_new_data_need_not_have_the_same_zeros(tmp_path, first):
    fit = mw.sample(groups, saved(tmp_path, [first, "90210"]), seed=1, draws=100)
    for plots in ["90210"], ["90210", "00555"], ["90210", "02"]:
        assert fit.predict(saved(tmp_path, plots), seed=1)["y"][..., 0].mean().round() == 10


def test_codes_stay_apart_as_subscripts_in_bugs(tmp_path):
    (tmp_path / "model.bug").write_text(
        "model { for (i in 1:length(y)) { y[i] ~ dnorm(a[plot[i]], 100) }"
        " for (j in 1:max(plot)) { a[j] ~ dnorm(0, 0.0001) } }"
    )
    with pytest.warns(mw.MixwellWarning, match="1 = 0101, 2 = 101"):
        fit = mw.sample(tmp_path / "model.bug", saved(tmp_path, ["0101", "101"]), seed=1, draws=100)
    assert fit["a"].mean(axis=(0, 1)).round().tolist() == [0, 10]
