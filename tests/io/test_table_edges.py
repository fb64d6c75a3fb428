"""What R and spreadsheets put around a table: row names, totals and marks for missing labels."""

import pytest

from mixwell.errors import DataError
from mixwell.io import read_data


def read(folder, text, name="table.csv"):
    (folder / name).write_text(text)
    return {key: value.tolist() for key, value in read_data(folder / name).items()}


@pytest.mark.parametrize(
    "text",
    ['"a" "b"\n"1" 3 4\n"2" 5 6\n', "a\tb\n1\t3\t4\n2\t5\t6\n", '"a"\t"b"\n"x"\t3\t4\n"y"\t5\t6\n'],
)
def test_row_names_of_write_table(tmp_path, text):
    assert read(tmp_path, text, "table.txt") == {"a": [3, 5], "b": [4, 6]}


@pytest.mark.parametrize("footer", ["Mean,2.5,1.5", ",5,3", "\n,5,", "\nTotal,5,3\nSD,1,1"])
def test_a_summary_under_the_table_is_refused(tmp_path, footer):
    with pytest.raises(DataError, match="a total or a note"):
        read(tmp_path, f"site,y,x\nA,2,1\nB,3,2\n{footer}\n")


def test_a_last_row_with_gaps_is_an_observation(tmp_path):
    assert read(tmp_path, "site,y\nA,2\nB,3\n,4\n")["y"] == [2, 3, 4]


def test_a_missing_label_is_no_group(tmp_path):
    found = read(tmp_path, "site,y\nA,1\nN/A,2\n#N/A,3\nnull,4\n")
    assert found["site"] == ["A", None, None, "null"]


@pytest.mark.parametrize(
    "text",
    [
        "site,y,x\n,kg,m\nA,2,1\nB,3,2\n",
        "site;y;x\nname;(kg);\nA;2,5;1\nB;3;2\n",
        "site,y,x\nname,kg,m\n,dry weight,height\nA,2,1\nB,NA,2\n",
    ],
)
def test_a_row_of_units_is_refused(tmp_path, text):
    with pytest.raises(DataError, match=r"kg.* column 'y'.* units") as caught:
        read(tmp_path, text)
    assert caught.value.position.line == 2


@pytest.mark.parametrize("first", ["placebo,2", "placebo,NA", "<1,"])
def test_a_first_observation_with_a_word_is_no_row_of_units(tmp_path, first):
    assert len(read(tmp_path, f"dose,y\n{first}\n1,3\n2,4\n")["y"]) == 3
