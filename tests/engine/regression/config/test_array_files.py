"""Centres and covariances from files."""

import io
import json
import logging

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import iclbayes
from iclbayes import InputError, Prior, load_prior, load_problem
from tests.support import assert_refused, run

W = np.array([[1.5, -2.0], [0.25, 3.0], [7.0, 1e-3]])
COVARIANCE = np.array([[2.0, 0.5], [0.5, 1.0]])
FRAME = pd.DataFrame(W, columns=["w1", "w2"])
TEXTS = {
    "plain": FRAME.to_csv(index=False, header=False),
    "header": FRAME[["w2", "w1"]].to_csv(index=False),
    "index": FRAME.to_csv(),
    "pandas' defaults": pd.DataFrame(W).to_csv(),
    "other names": FRAME.set_axis(["a", "b"], axis=1).rename_axis("id").to_csv(),
    "decimal commas": FRAME.to_csv(sep=";", decimal=",", index=False),
    "savetxt": "# w1 w2\n" + FRAME.to_csv(sep=" ", index=False, header=False),
    "savetxt's header": "# w2,mu1,w1\n"
    + FRAME.assign(mu1=0)[["w2", "mu1", "w1"]].to_csv(index=False, header=False),
    "Excel's separator": "sep=;\n" + FRAME.to_csv(sep=";", index=False, header=False),
    "title": "# w1 and w2 of my prior\n" + FRAME.to_csv(index=False, header=False),
    "R": '"w1" "w2"\n"1" 1.5 -2\n"2" 0.25 3\n"3" 7 0.001\n',
    "spreadsheet": "\ufeff1.5,\u22122,,\r\n1/4,3,,\r\n7,1E-03,,\r\n,,,\r\n",
    "bare title": "my centres\n\n" + FRAME.to_csv(index=False),
    "Markdown": "```\n| w1 | w2 |\n|---|---|\n| 1.5 | -2 |\n| 0.25 | 3 |\n| 7 | 0.001 |\n```\n",
    "spreadsheet's title": "Centres,\n" + FRAME.to_csv(index=False),
    "comment": "# The mu and w of my prior\n" + FRAME.to_csv(index=False, header=False),
    "hash in the header": FRAME.set_axis(["a", "#b"], axis=1).rename_axis("id").to_csv(),
    "names": "near,1.5,-2\nfar,0.25,3\nodd one,7,0.001\n",
    "names last": "a,b,kind\n1.5,-2,near\n0.25,3,\n7,0.001,far\n",
    "hashes": 'id,a,b\n"#1",1.5,-2\n"#2",0.25,3\n"#3",7,0.001\n',
    "R's decimal commas": '"V1" "V2"\n"4" 1,5 -2\n"7" 0,25 3\n"9" 7 0,001\n',
    "numbers in names": "| dim 1 | dim 2 |\n|---|---|\n| 1.5 | -2 |\n| 0.25 | 3 |\n| 7 | 0.001 |",
    "aligned": "  1.5   -2\n  0.25   3  # A comment.\n\n  7   0.001\n",
}


def from_table(folder, text):
    (folder / "w.csv").write_text(text)
    return load_prior({"prior": {"mu": 0 * W, "w": folder / "w.csv"}})


@pytest.mark.parametrize("layout", TEXTS)
def test_a_table_is_read_as_people_save_it(tmp_path, layout):
    np.testing.assert_array_equal(from_table(tmp_path, TEXTS[layout]).w, W)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (pd.DataFrame(W).to_csv(index=False), "first row may be column numbers"),
        (FRAME.to_csv(header=False), "first column may be row numbers"),
        ("1,2\n3\n4,5\n", "row 2: has 1 cells"),
        ("1,x\n3,4\n4,5\n", "row 1: expected a finite number, got 'x'"),
        ("nan,nan\n3,4\n4,5\n", "row 1: expected a finite number"),
        (",2\n3,4\n4,5\n5,6\n", "row 1: expected a finite number"),
        ('"1,500",2\n3,4\n4,5\n', "a decimal or a thousand"),
        ("mu1,mu2\n1,2\n3,4\n4,5\n", "columns of mu, and none of w"),
        ("my centres\n4 1 0\n2 2 0\n7 3 0\n", "start a title with"),
        ("w2,w1\nm,s\n4,1\n2,2\n7,3\n", "row 2, column w2: expected a finite number"),
        ("w1,w2\n4,a\n2,b\n7,c\n", "column w2: expected a finite number"),
        ("a,b\n4,NA\n2,NA\n7,NA\n", "column b: expected a finite number"),
        ('4,1,"a\n2,2,b\n7,3,c\n', "line 1: .*Close each quoted text"),
        ("id,a,b\n#1,4,1\n#2,2,2\n#3,7,3\n", "row 2: may be a comment.*in quotes"),
        ("a,b\n4,\n2,\n7,\n", "column b: expected a finite number"),
        ("mu.1,w.1\n4,1\n2,2\n7,3\n", "name the table's columns"),
        ("w1,w2\n", "holds no numbers"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=f"prior.w: .*{message}"):
        from_table(tmp_path, text)


def test_files_beside_the_config_are_read_and_the_result_stands_alone(tmp_path):
    FRAME.assign(mu1=1.0, mu2=[0, 1, 2], weight=[1, 1, 2]).to_csv(tmp_path / "centres.csv")
    names = ["x2", "x1"]
    pd.DataFrame(COVARIANCE[::-1, ::-1], names, names).to_csv(tmp_path / "x.csv")
    stack = xr.DataArray(COVARIANCE[..., None] * [1, 2, 3], dims=["i", "j", "component"])
    xr.Dataset({"spread": stack, "unused": 1}).to_netcdf(tmp_path / "prior.nc")
    np.save(tmp_path / "task.npy", [1, 0])
    (tmp_path / "c.yaml").write_text(
        "prior: {mu: centres.csv, w: centres.csv, weights: centres.csv, x_covariance: x.csv,\n"
        "  w_covariance: 'prior.nc:spread'}\ntask: {prior: own, x_covariance: task.npy}\n"
    )
    config = iclbayes.load_config(tmp_path / "c.yaml")
    np.testing.assert_array_equal(config.prior.w, W)
    assert config.prior.mu.tolist() == [[1, 0], [1, 1], [1, 2]]
    assert config.prior.weights.tolist() == [0.25, 0.25, 0.5]
    np.testing.assert_array_equal(config.prior.x_covariance, COVARIANCE)
    np.testing.assert_array_equal(config.prior.w_covariance[2], 3 * COVARIANCE)
    assert config.task.x_covariance.tolist() == [1, 0]

    assert_refused(run("risk", tmp_path / "c.yaml", "-o", tmp_path / "prior.nc"), "also uses")
    result = iclbayes.risk(tmp_path / "c.yaml", k="0..3", prompts=100)
    for path in tmp_path.iterdir():
        path.unlink()
    assert iclbayes.risk(json.loads(result.config)).identical(result)


def test_missing_and_unsafe_files_are_named(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    xr.Dataset({"a": 1, "b": 2}).to_netcdf(tmp_path / "two.nc")
    for name, message in {
        "objects.npy": "not a .npy file of numbers",
        "absent.csv": "cannot be read",
        "two.nc": "Name one as two.nc:NAME",
        "book.xlsx": "a file that ends in",
    }.items():
        with pytest.raises(InputError, match=f"prior.w_covariance: .*{message}"):
            load_prior({"prior.w_covariance": tmp_path / name})


def test_weights_that_go_unused_get_a_warning(tmp_path):
    with pytest.warns(iclbayes.InputWarning, match="name it as prior.weights too"):
        from_table(tmp_path, FRAME.assign(weight=[1, 2, 3]).to_csv(index=False))


PLAIN = pd.DataFrame([[0.5, -1.5], [2.5, 0.25], [-1.0, 3.5]], columns=["a", "b"])
AGAIN = pd.read_csv(io.StringIO(PLAIN.to_csv()))
TOTALLED = pd.concat([PLAIN, PLAIN.sum().to_frame("Total").T])


def as_both(folder, text):
    """No other centres tell the table's shape."""
    (folder / "c.csv").write_text(text)
    return load_prior({"prior": {"mu": folder / "c.csv", "w": folder / "c.csv"}})


@pytest.mark.parametrize(
    "frame",
    [
        PLAIN.rename_axis("cluster").reset_index(),
        AGAIN,
        pd.read_csv(io.StringIO(AGAIN.to_csv())),
        PLAIN.assign(kind=["p", "q", "r"]),
        pd.DataFrame(PLAIN.to_numpy()).reset_index(),
    ],
)
def test_row_names_are_no_coordinate(tmp_path, frame):
    for prior in (as_both(tmp_path, frame.to_csv()), Prior(frame, frame)):
        np.testing.assert_array_equal(prior.mu, PLAIN)
        np.testing.assert_array_equal(prior.w, PLAIN)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (PLAIN.rename_axis("k").reset_index(), "column 'k' may be row numbers"),
        (PLAIN.assign(group=[2, 0, 1]), "column 'group' may be row numbers"),
        (PLAIN.set_axis([2, 5, 9]).reset_index(names="k"), "column 'k' may be row numbers"),
        (PLAIN.assign(Total=PLAIN.sum(axis=1)), "column 'Total' may be a total"),
        (TOTALLED, "named 'Total', may be a total"),
        (PLAIN.set_axis(["mu1", "mu2"], axis=1), "columns of mu, and none of w"),
    ],
)
def test_a_doubtful_frame_is_refused_from_a_file_and_from_python(tmp_path, frame, message):
    with pytest.raises(InputError, match=message):
        as_both(tmp_path, frame.to_csv())
    with pytest.raises(InputError, match=message):
        Prior(frame, frame)


def test_a_frame_whose_header_took_the_first_centre_is_refused():
    frame = pd.read_csv(io.StringIO(PLAIN.to_csv(index=False, header=False)))
    with pytest.raises(InputError, match="header=None"):
        Prior(frame, frame)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3\n0.5,1.5,2.5\n", "first row may be column numbers"),
        ("0\n0.5\n1.5\n", "first row may be column numbers"),
        (PLAIN[:2].to_csv(header=False), "first column may be row numbers"),
        (PLAIN[:1].to_csv(header=False), "first column may be row numbers"),
        ("0,5\n-1,25\n", "one with decimal commas"),
        ("centres\n4,1\n2,2\n", "one with decimal commas"),
        ("w1\n#N/A\n0.5\n", "row 2, column w1: expected a finite number"),
        ("name,a,b\nnear,,\nfar,0.5,1.5\n", "row 2, column a: expected a finite number"),
        ("0.5,1.5\n2.5;3.5\n4.5;5.5\n", "row 2: has more cells"),
        (",1,2\n,3.5,4\n", "first row may be column numbers"),
        ("near 0,5\nfar 1,25\n", "one with decimal commas"),
        # This is also the centres (1, 0) and (-1, 0).
        (
            pd.Series([1.0, -1.0]).to_csv(sep=";", decimal=",", index=False, header=False),
            "prior.dim",
        ),
        ("id,a,b\n0,1\n1,2,3.5\n", "row 2, column b: expected a finite number"),
        ("2\n0,5\n", "decimal commas"),
        ("# columns: mu1,w1\n0.5 1.5\n", "may be a header"),
        ("name,a\nnear,0.5\nfar,1.5\n,2\n", "may be a total"),
    ],
)
def test_centres_with_two_readings_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        as_both(tmp_path, text)


def test_a_known_shape_settles_the_reading(tmp_path):
    for name, text in {"w": "1,2\n3,4", "cov": "1,2\n2,5", "task": "0\n1.5", "p": "1,3"}.items():
        (tmp_path / f"{name}.csv").write_text(text)
    (tmp_path / "c.yaml").write_text(
        "prior: {mu: [[0, 0], [1, 1]], w: w.csv, w_covariance: cov.csv, weights: p.csv}\n"
        "task: {mu: [0, 0], w: task.csv}"
    )
    config = iclbayes.load_config(tmp_path / "c.yaml")
    assert config.prior.w.tolist() == [[1, 2], [3, 4]]
    assert config.prior.w_covariance.tolist() == [[1, 2], [2, 5]]
    assert config.prior.weights.tolist() == [0.25, 0.75]
    assert config.task.w.tolist() == [0, 1.5]
    assert as_both(tmp_path, "x1\n0,5\n-1,25\n").w.tolist() == [[0.5], [-1.25]]
    assert as_both(tmp_path, '"0,5"\n"-1,25"\n').w.tolist() == [[0.5], [-1.25]]


@pytest.mark.parametrize(
    "rest",
    [
        "dim: 2}",
        "w_covariance: [1, 2]}",
        "x_covariance: c.csv}",
        "}\ntask: {w: [1, 0]}",
        "}\ntask: {mu: [1, 0]}",
    ],
)
def test_the_configs_dimension_settles_two_columns_of_integers(tmp_path, rest):
    (tmp_path / "c.csv").write_text("1,0\n0,1\n")
    (tmp_path / "c.yaml").write_text("prior: {mu: c.csv, w: c.csv, " + rest)
    assert load_prior(tmp_path / "c.yaml").w.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("text", "rest", "message"),
    [
        ("0,5\n1,25\n", "dim: 1}", "decimal commas"),
        ("0,5\n1,25\n", "}\ntask: {w: task.csv}", "decimal commas"),  # It has the same doubt.
        ("0,1\n3,4\n", "dim: 2}", "column numbers.*prior.components"),
    ],
)
def test_another_size_settles_nothing(tmp_path, text, rest, message):
    (tmp_path / "c.csv").write_text(text)
    (tmp_path / "task.csv").write_text("0,5\n")
    (tmp_path / "c.yaml").write_text("prior: {mu: c.csv, w: c.csv, " + rest)
    with pytest.raises(InputError, match=message):
        load_prior(tmp_path / "c.yaml")


@pytest.mark.parametrize("count", [{"components": 2}, {"weights": [1, 3]}])
def test_the_number_of_centres_settles_the_first_row(tmp_path, count):
    (path := tmp_path / "c.csv").write_text("1,2,3\n4,5,6\n")
    prior = load_prior({"prior": {"mu": path, "w": path, **count}})
    assert prior.w.tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize("delimiter", [",", " "])
def test_savetxts_header_is_heeded_and_the_size_is_logged_once(tmp_path, caplog, delimiter):
    path, table = tmp_path / "c.txt", np.column_stack([PLAIN, W, [1, 1, 2]])
    np.savetxt(path, table, delimiter=delimiter, header="mu1,mu2,w1,w2,pi")
    with caplog.at_level(logging.INFO, "iclbayes"):
        for _ in range(2):
            prior = load_prior({"prior": {"mu": path, "w": path, "weights": path}})
    np.testing.assert_array_equal(np.column_stack([prior.mu, prior.w, 4 * prior.weights]), table)
    assert caplog.messages == [f"prior: read 3 centres in 2 dimensions from {path}"]


@given(
    st.integers(1, 4),
    st.integers(1, 4),
    st.sampled_from([",.", ";,", ";.", "\t,", "\t.", " .", "|."]),
    st.sampled_from([None, "cluster", "k"]),
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_what_pandas_saves_is_read_rightly_or_refused(tmp_path, rows, dim, marks, name, switches):
    header, index, has_names = switches
    centres = np.random.default_rng(rows).normal(size=(rows, dim)).round(2)
    frame = pd.DataFrame(centres, columns=[*"abcd"][:dim] if has_names else None).rename_axis(name)
    text = frame.to_csv(sep=marks[0], decimal=marks[1], header=header, index=index)
    try:
        outcome = np.array_equal(as_both(tmp_path, text).w, centres)
    except InputError as error:
        outcome = "c.csv" in str(error)
    assert outcome


@given(st.lists(st.tuples(st.integers(0, 30), st.text(',;"\t\n .e-#w10', max_size=4))))
def test_a_mangled_table_is_read_or_refused(tmp_path, edits):
    text = "id,w1,w2\n0,0.5,0.5\n1,0.25,0.75\n"
    for place, insert in edits:
        text = text[:place] + insert + text[place + 1 :]
    (tmp_path / "t.csv").write_text(text)
    for section, key in (("prior", "w_covariance"), ("markov", "transitions"), ("task", "w")):
        try:
            outcome = bool(load_problem({section: {key: tmp_path / "t.csv"}}))
        except InputError as error:
            outcome = section in str(error)
        assert outcome
