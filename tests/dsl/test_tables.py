import numpy as np
import pytest

import dslc
from dslc.dsl.tables import parse_table, read_table

MATRIX = [[1.5, -2], [0.25, 1234.5]]


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2\n0.25,1234.5",
        "1.5\t-2\n0.25\t1234.5\n\n",
        "1,5;-2\n0,25;1234,5\n",
        "1,5\t-2\n0,25\t1.234,5\n",
        "1.5,–2 # a note\n0.25,1234.5 # another\n",
        "tenor,1Y,2Y\n0.5y,1.5,-2\n1y,0.25,1234.5\n",
        "date,a,b\n45293,1.5,-2\n45294,0.25,1234.5\n",
        "a,,b\n1.5,,-2\n0.25,,1234.5\n",
        "1.5 -2\n0.25   1.2345e3\n",
        "sep=;\na;b\n1.5;-2\n0.25;1234.5\n",
        "Covariances, 2024\n\nname,a,b\nfirst,1.5,-2\n,,\nsecond,0.25,1234.5\nSource: own\n",
        ",0,1\n0,1.5,-2\n1,0.25,1234.5\n",
        ",a,b\n10,1.5,-2\n20,0.25,1234.5\n",
        ",2023,2024\nAAA,1.5,-2\nBBB,0.25,1234.5\n",
        'date,a,b\n2024-01-02,150%,(2)\n2024-01-03,$0.25,"1,234.5"\n',
        "Datum;a;b\n02.01.2024;1,5;−2\n03.01.2024;0,25;1 234,5 €\n",
        ",,,\n,1.5,-2,\n,0.25,1234.5,\n",
        "# made by NumPy, with 2 columns\n1.5,-2\n0.25,1234.5\n",
        "x;y,a,b\np;q,1.5,-2\nr,0.25,1234.5\nTotal,1.75,1232.5\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text):
    assert parse_table(text, "t.csv").tolist() == MATRIX


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n3,\n", "line 2, column 2: the cell is empty"),
        ("1,2,3\n4,5\n", "line 2, column 3: the cell is empty"),
        ("a,b\nNA,NA\n3,4\n", "line 2, column 1: `NA` is not a number"),
        ("1\n#DIV/0!\n2\n", "line 2, column 1: `#DIV/0!` is not a number"),
        ('mu\n""\n2\n', "line 2, column 1: the cell is empty"),
        ("mu\nabout 0.5\n2\n", "`about 0.5` is not a number"),
        ("1.0,2.O\n3,4\n", "`2.O` is not a number"),
        ("1.234;2\n3;4\n", "`1.234` may hold a decimal mark or a thousands separator"),
        ("1,5;2.5\n3;4\n", "`2.5` does not fit the decimal mark"),
        ("a,1\nb,2\nTotal,9\n", "`Total` is not the sum"),
        ("mu\n0,5\n1,25\n", "decimal commas"),
        ("0,05\n0,07\n", "decimal commas"),
        ("1,2;\n3,4;\n", "decimal commas"),
        ("100 200\n300 400\n", "columns, or thousands"),
        ("1O\n2\n3\n", "`1O` is not a number"),
        ("1,2\n3,4\n5;6\n", "`5;6` is not a number"),
        ("1,1/2\n2,1/3\n", "`1/2` is not a number"),
        ("1,0.5k\n2,0.7k\n", "`0.5k` is not a number"),
        ("[[1,2,3],\n[4,5,6]]\n", "is not a number"),
        ("tenor,1,2,5\nA,0.1,0.2,0.3\n", "a header, or data"),
        ("NaN,2.25,3\n", "line 1, column 1: `NaN` is not a number"),
        ("1,2,#N/A\n3,4,#N/A\n", "line 1, column 3: `#N/A` is not a number"),
        ("1,,2\n3,,4\n", "line 1, column 2: the cell is empty"),
        ("sep=;\n1;2\n3;\n", "line 3, column 2: the cell is empty"),
        ("a,b\n", "no rows of numbers"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(text, message):
    with pytest.raises(dslc.ModelError, match=message):
        parse_table(text, "t.csv")


def test_an_empty_row_above_the_header_of_one_column_is_no_cell():
    assert parse_table('Drifts\n""\nmu\n0.5\n2\n', "t.csv").tolist() == [[0.5], [2]]


def test_tables_are_found_beside_the_model_and_one_column_is_a_vector(tmp_path):
    (tmp_path / "start.csv").write_bytes(b"\xef\xbb\xbfx\r\n1\r\n2\r\n")
    np.save(tmp_path / "A.npy", np.array(MATRIX))
    text = 'horizon 1\nstate x[2] = load("start.csv")\nparam A = load("A.npy")\ndx/dt = A*x'
    (tmp_path / "m.oc").write_text(text)
    model = dslc.load(tmp_path / "m.oc")
    assert model.states[0].start.tolist() == [1, 2]
    assert model.params["A"].value.tolist() == MATRIX


def test_a_pickled_array_is_never_loaded(tmp_path):
    np.save(tmp_path / "A.npy", np.array([{}, 1], dtype=object))
    with pytest.raises(dslc.ModelError, match="array of numbers"):
        read_table(tmp_path / "A.npy")
