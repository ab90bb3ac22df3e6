"""Labelled files as they are published."""

import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from iclbayes import InputError
from lightning_models.analysis.language.labelled_files import read_labelled

NAMED = "text", "label"
NEWS = '"3","Wall St.","Bears; back, again"\n"1","Vote","#1 issue"\n"3","Oil","Up"\n'
FILMS = '"Jaws" is great\t1\nSlow, dull; long\t0\n"Up"\t1\n'


@pytest.fixture
def read(tmp_path):
    def from_text(text, columns=NAMED, name="a.csv", **options):
        (tmp_path / name).write_text(text)
        return read_labelled(tmp_path / name, columns, {}, **options)

    return from_text


@pytest.mark.parametrize("columns", [(3, 1), ("3", "1")])
def test_columns_by_number(read, columns):
    expected = ["Bears; back, again", "#1 issue", "Up"], ["3", "1", "3"]
    assert read(NEWS, columns, header=False) == expected
    assert read("class,title,body\n" + NEWS, columns, header=True) == expected
    assert read("class,title,body\n" + NEWS, ("body", columns[1])) == expected
    with pytest.raises(InputError, match=r"line 1: may be a header or an example.*--no-header"):
        read(NEWS, columns)


def test_digits_are_a_name_where_a_column_has_it(read):
    assert read("0,1,2\nx,a,p\ny,b,q\n", ("1", "2")) == (["a", "b"], ["p", "q"])
    assert read("0,1,2\nx,a,p\ny,b,q\n", (1, 2), header=True) == (["x", "y"], ["a", "b"])


def test_quotes_can_be_part_of_the_texts(read):
    texts = ['"Jaws" is great', "Slow, dull; long", '"Up"']
    assert read(FILMS, (1, 2), header=False, quoting=False) == (texts, ["1", "0", "1"])


@pytest.mark.parametrize("columns", [NAMED, (1, 2)])
def test_a_json_array(read, columns):
    text = json.dumps([{"text": "a", "label": 0}, {"label": 1, "text": "b"}], indent=1)
    assert read(text, columns, "a.json") == (["a", "b"], ["0", "1"])


@pytest.mark.parametrize(
    "text",
    [
        "Reviews\n\n# By me, today\ntext,label\n# a,0\nb,1\n",
        "```csv\ntext,label\n# a,0\nb,1\n```\n",
        "text,label,\n# a,0,a note\nb,1,\n",
        "sep=;\ntext;label\n# a;0\nb;1\n",
        "| text | label |\n|---|:-:|\n| # a | 0 |\n| b | 1 |\n",
    ],
)
def test_titles_and_markup_are_skipped_and_a_hash_is_text(read, text):
    assert read(text) == (["# a", "b"], ["0", "1"])


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        (NEWS, {}, r"unknown column 'text'.*--no-header \(header=False\)"),
        (NEWS, {"header": False}, "as numbers"),
        (NEWS, {"columns": (4, 1), "header": False}, "text_column is 4.*1 to 3"),
        (NEWS, {"columns": (2, 0), "header": False}, "label_column is 0"),
        ("body,class\na,0\nb,1\n", {"columns": (1, 2)}, "a header or an example.*--no-header"),
        ("0,1\na,0\nb,1\n", {"columns": (1, 2)}, "a header or an example"),
        ("text,label\na,0\nb,1\n", {"columns": ("text", 1)}, "the same as text_column"),
        ("text\tlabel\n" + FILMS, {}, r"line 2: text follows.*--no-quoting \(quoting=False\)"),
        ('text\tlabel\n"a\t1\nb"\t0\nc\t1', {}, "line 2: stray quotes.*--no-quoting"),
        ("a,0\ntext,label\nb,1\nc,0\n", {}, "line 1: may be a title, or an example"),
        ('[{"text": "a", "label": 0}, 3]', {"name": "a.json"}, "item 2: expected"),
        ("[]", {"name": "a.json", "quoting": False}, "do not apply"),
    ],
)
def test_a_refusal_names_the_cause(read, text, options, words):
    with pytest.raises(InputError, match=words):
        read(text, **options)


@given(
    st.lists(st.text('ab ,;|"#\n`-', min_size=1).map(str.strip).filter(bool), min_size=2),
    st.sampled_from(",;|\t"),
)
def test_texts_come_back_as_the_csv_module_wrote_them(tmp_path, texts, delimiter):
    labels = [str(index % 2) for index in range(len(texts))]
    with open(tmp_path / "a.csv", "w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([NAMED, *zip(texts, labels, strict=True)])
    assert read_labelled(tmp_path / "a.csv", NAMED, {}) == (texts, labels)
