import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import iclbayes
from iclbayes import InputError
from tests.support import run

PRIOR = {"prior": {"mu": [[0, 1], [1, 0]], "w": [[1, 2], [-1, 0.5]]}}
CLEAN = "x1,x2,y\n0.5,-1.25,2\n1e-1,3,-0.75\n1.5,2,\n"
EXPECTED = iclbayes.posterior(PRIOR, [[0.5, -1.25], [0.1, 3], [1.5, 2]], [2, -0.75]).isel(k=-1)


@pytest.fixture
def predict(tmp_path):
    def from_text(text, encoding="utf-8"):
        (tmp_path / "p.csv").write_bytes(text.encode(encoding))
        return iclbayes.predict(PRIOR, tmp_path / "p.csv")

    return from_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", " , ").upper(),
        "Café prompt, x1 and y\n\n" + CLEAN.replace("\n", "\n\n,,\n"),
        "Inputs, x, and labels, y\n# x1, x2, y\n" + CLEAN.replace("2\n", "2 # a note\n#more\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "# " + CLEAN.replace("2,\n", "2,nan\n# the end"),
        CLEAN.replace("2,\n", "2"),
        ',y,x_2,x_1,note\n0,2,"-1,25","0,5",a\n1,"-0,75",3,"0,1",\n2,NA,2,"1,5",query',
        '"x1" "x2" "y"\n"1" 0.5 -1.25 2\n"2" 0.1 3 -0.75\n"3" 1.5 2 NA\n',
        CLEAN.replace("2,\n", "2,<NA>"),
        "x1,note,x2,y\n0.5,run #1,-1.25,2\n0.1,#2,3,-0.75\n1.5,#3,2,",
        'seed,3\nx1,x2,y,note\n0.5,-1.25,2,"run 3 # 4"\n0.1,3,-0.75,"two\nlines"\n1.5,2,,',
        CLEAN.replace("y\n", "y\n#9,9,9\n"),
        "```csv\n" + CLEAN + "```\n",
        "# x1,x2,y\n0.5 -1.25 2\n0.1 3 -0.75\n1.5 2 nan\n",
        "| x1 | x2 | y |\n|---|--:|---|\n| 0.5 | -1.25 | 2 |\n| 0.1 | 3 | -0.75 |\n| 1.5 | 2 | |",
        'id,x1,x2,y\n"#1",0.5,-1.25,2\n"#2",0.1,3,-0.75\n"#3",1.5,2,',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(predict, text, encoding):
    np.testing.assert_allclose(predict(text, encoding).shifted_w, EXPECTED.shifted_w, rtol=1e-13)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("-1.25", "", "row 2, column x2: is empty"),
        ("-0.75", "", "row 3, column y: is empty"),
        ("1e-1", "#N/A", "row 3, column x1: expected a finite number"),
        ("1e-1", "inf", "row 3, column x1: expected a finite number"),
        ("1e-1", "1e300", "row 3, column x1: expected"),
        ("2,\n", "2,7\n", "row 4, column y: .*query"),
        ("0.5", "0,5", "row 2: has more cells"),
        ("0.5", '"1,500"', "row 2, column x1: .*one decimal mark"),
        ("x2", "x3", "column x3 is one too many"),
        ("x2", "z", "no column x2"),
        ("x1,", "7,8,9\nx1,", "row 1: is above the header"),
        ("x1,x2,y\n", "", "no header"),
        (CLEAN[8:], "", "no rows"),
        (CLEAN[8:], '"1,500",2,', "decimal or a thousand"),
    ],
)
def test_a_bad_table_gets_its_row_and_column(predict, old, new, message):
    with pytest.raises(InputError, match=message):
        predict(CLEAN.replace(old, new))


@given(st.lists(st.tuples(st.integers(0, 40), st.text(',;"\t\n\r .e-#xy19\0', max_size=4))))
def test_a_mangled_table_is_read_or_refused(predict, edits):
    text = CLEAN
    for place, insert in edits:
        text = text[:place] + insert + text[place + 1 :]
    try:
        outcome = bool(np.isfinite(predict(text).prediction))
    except InputError as error:
        outcome = "p.csv" in str(error)
    assert outcome


@pytest.mark.slow
def test_the_command(tmp_path):
    (tmp_path / "c.json").write_text(json.dumps(PRIOR))
    (tmp_path / "p.csv").write_text(CLEAN)
    printed = json.loads(run("predict", "c.json", "p.csv", "--json", cwd=tmp_path).stdout)
    assert len(printed) == 5
    for name, values in printed.items():
        np.testing.assert_allclose(values, EXPECTED[name], rtol=1e-13)
    assert f"{printed['prediction']:.8g}" in run("predict", "c.json", "p.csv", cwd=tmp_path).stdout


def test_a_query_alone(predict):
    assert (
        predict("x1,x2,y\n1.5,2,").prediction
        == iclbayes.posterior(PRIOR, [[1.5, 2]], []).prediction
    )


def test_a_row_that_may_be_a_comment_is_refused(predict):
    with pytest.raises(InputError, match=r"row 2: may be a comment.*in quotes"):
        predict("id,x1,x2,y\n#1,0.5,-1.25,2\n#2,0.1,3,-0.75\nquery,1.5,2,")
