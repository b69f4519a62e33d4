"""A model reads the same however it was saved or pasted, or else the cause is named."""

import pytest

import dslc

CLEAN = """# A comment
param profit = 0.001, sigma = 2
horizon 1
state x = -1
control u
dx/dt = u - sigma*x

running cost u^2 + profit*x^2
"""
CHANGES = {
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old Mac": lambda text: text.replace("\n", "\r"),
    "doubled line ends": lambda text: text.replace("\n", "\r\r\n"),
    "no last line end": str.rstrip,
    "tabs": lambda text: text.replace(" ", "\t").replace("\n", " \t\n\t"),
    "word processor": lambda text: text.replace(" ", "\xa0").replace("-", "\u2013"),
    "PDF letters": lambda text: text.replace("profit =", "pro\ufb01t =").replace("a*", "\xada*"),
    "PDF signs": lambda text: text.replace("^2", "²").replace("*", "·").replace("0.001", "10⁻³"),
    "page break": lambda text: text.replace("\n\n", "\n\f\n"),
}


def value(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    return dslc.solve(path, check=False).value()


@pytest.mark.parametrize("change", CHANGES)
def test_the_value_is_the_same(tmp_path, change):
    clean, changed = (value(tmp_path / "m.oc", text) for text in (CLEAN, CHANGES[change](CLEAN)))
    assert changed == pytest.approx(clean, rel=1e-12)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named(tmp_path, encoding):
    with pytest.raises(dslc.ModelError, match="not UTF-8"):
        value(tmp_path / "m.oc", "# café\n" + CLEAN, encoding)


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("param mu = [0,05, 0,07]", "0.05"),
        ("running cost max(x,1,000)", "1.000"),
        ("control a in {0, 0,5, 1}", "0.5"),
        ("control a in {0,5, 1,5}", "0.5"),
    ],
)
def test_a_decimal_comma_is_not_taken_for_a_list(line, meant):
    with pytest.raises(dslc.ModelError, match=f"decimal comma(?s:.*)write `{meant}`"):
        dslc.parse(CLEAN + line)


def test_a_list_needs_no_spaces():
    lines = "param a = [1,0, 0,1], b = [0,0.5,10]\ncontrol c in {0,1,2}, d in [0,5]"
    assert [dslc.parse(CLEAN + lines).params[name].size for name in "ab"] == [4, 3]
