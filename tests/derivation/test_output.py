"""The printed forms: their meaning, their size, and names that need care."""

import json
import re
import shutil
import subprocess
import unicodedata
from xml.etree import ElementTree

import numpy as np
import pytest
from derivation import examples
from derivation.examples import lines
from derivation.readback import Derived
from hypothesis import assume, given, reject, settings
from hypothesis import strategies as st

from dslc.compiler.derivation import Section, as_dict, as_html, as_latex, as_text
from dslc.compiler.derivation.mathml import mathml
from dslc.compiler.derivation.notation import Notation
from dslc.compiler.derivation.printing import text
from dslc.compiler.derivation.typography import latex_prose
from dslc.compiler.problem import normalise
from dslc.dsl.errors import ModelError
from dslc.dsl.evaluate import evaluate
from dslc.dsl.files import parse_model

HEAD = "param a = 0.7, A = [[1, 2], [0.5, 3]]; horizon 1; state x = 1, y[2] = 1; dx = 0; dy = 0; "
SCALARS = st.recursive(
    st.sampled_from(["a", "x", "y[1]", "(y'*A*y)", "2", "0.3", "(1/3)", "1e-5"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*/"), inner)
        | st.builds("(-{})".format, inner)
        | st.builds(
            "{}^{}".format, inner.map("({})".format), st.sampled_from(["2", "-1", "-a", "1.5"])
        )
        | st.builds("{}({})".format, st.sampled_from(["sin", "exp", "sqrt"]), inner)
        | st.builds("sum(({}*A'*y - y) .* (y + {}) ./ y.^2)".format, inner, inner)
    ),
    max_leaves=8,
)


def value_of(expression):
    problem = normalise(parse_model(lines(f"{HEAD}running cost {expression}"), {}))
    return problem, evaluate([problem.running], {problem.x: np.array([[0.6], [0.3], [0.8]])})[0]


@settings(max_examples=150)
@given(SCALARS)
def test_the_text_read_as_a_model_has_the_same_value(expression):
    try:
        problem, expected = value_of(f"x + {expression}")
    except ModelError:  # a constant with no value, such as sqrt(-2)
        reject()
    printed = text(Notation(problem)(problem.running))
    assume(np.isfinite(expected).all() and not re.search(r"\bz\d|undefined|∞", printed))
    starred = re.sub(r"(?<=[\w)\]]) (?=[\w(\[])|(?<=') ?(?=[\w(\[])", "*", printed)
    assert value_of(starred)[1] == pytest.approx(expected, rel=1e-6, abs=1e-9)


@pytest.fixture(scope="module")
def every():
    return {name: Derived(examples.model(name)).sections for name in examples.EVERY}


def test_the_text_fits_a_terminal_and_shows_no_internals(every):
    for name, sections in every.items():
        printed = as_text(sections)
        assert max(map(len, printed.splitlines())) <= 100, name
        assert not re.search(r"gather|matmul|lookup|stays in range|00000|\bnan\b|zoo", printed), (
            name
        )
        assert len(printed) < 12_000, name


def test_the_latex_is_ascii_and_balanced(every):
    for name, sections in every.items():
        source = re.sub(r"\\[{}$\\]", "", as_latex(sections))
        assert source.isascii(), name
        for opening, closing in (("{", "}"), (r"\left", r"\right"), (r"\begin", r"\end")):
            assert source.count(opening) == source.replace("raggedright", "").count(closing), name


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(every, tmp_path):
    odd = Section.of_sentences("odd", "50% of a_b", [r"From `C:\my #1 {x}~$&^.oc`, [é] ≥ 速"])
    sections = [odd, *(section for sections in every.values() for section in sections)]
    (tmp_path / "all.tex").write_text(as_latex(sections))
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-draftmode", "all.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout[-1500:]


def test_the_html_is_well_formed_and_holds_no_latex(every):
    for name, sections in every.items():
        page = re.sub(r"<wbr>|&nbsp;|&emsp;", " ", as_html(sections))
        tree = ElementTree.fromstring(page)
        assert "\\" not in page, name
        for tag in ("mfrac", "msub", "msup", "munder"):
            assert all(len(element) == 2 for element in tree.iter(tag)), name


@given(st.text(st.characters(categories=("L", "Nd"), include_characters="_"), min_size=2))
def test_a_name_in_any_script_is_typeset_as_itself(name):
    shown = mathml(rf"\textit{{{latex_prose(name)}}}")
    assert unicodedata.normalize("NFC", name) == unicodedata.normalize(
        "NFC", re.sub("<.*?>", "", shown)
    )


def test_a_formula_keeps_its_structure_in_mathml():
    shown = mathml(r"\frac{-a}{2} < {x}_{1}^{\top}")
    assert re.sub(r' form="\w+"', "", shown) == (
        "<math><mfrac><mrow><mo>−</mo><mi>a</mi></mrow><mn>2</mn></mfrac><mo>&lt;</mo>"
        '<msup><msub><mi>x</mi><mn>1</mn></msub><mi mathvariant="normal">⊤</mi></msup></math>'
    )


def test_json_holds_each_section_by_key(every):
    found = json.loads(json.dumps(as_dict(every["lqg"])))
    assert list(found) == [
        *("model", "hamiltonian", "first_order_conditions", "feedback"),
        *("hjb", "riccati", "closed_form"),
    ]
    (entry,) = found["feedback"]["entries"]
    assert (entry["kind"], entry["text"]) == ("equation", "u* = c V_x/(2 phi)")
    assert r"\frac{c\,{V_{x}}}{2\,{\phi}}" in entry["latex"]


def test_new_symbols_clash_with_no_name_of_the_user(every):
    sides = (e for section in every["clashes"] for e in section.equations)
    symbols = {symbol for e in sides for side in (e.left, e.right) for symbol in side.free_symbols}
    named = [symbol for symbol in symbols if not symbol.name.startswith(("d", "U_"))]
    assert len({s.name for s in named}) == len({s.latex for s in named}) == len(named)


def test_a_vector_model_reads_in_matrix_notation(every):
    assert "0 = Q + A'P + P A - 0.1 P - 10 P B B'P" in as_text(every["lq_discounted"])
    assert "B is a 25×10 matrix of numbers." in as_text(every["chain"])


def test_a_dense_model_prints_no_components():
    rng = np.random.default_rng(0)
    A, B = rng.normal(size=(100, 100)), rng.normal(size=(100, 30))
    model = (
        "param A = 0, B = 0, Q = 0; horizon 1; state x[100] = 1; control u[30]; noise W[30]; "
        "dx = (A*x + B*u) dt + B*dW; running cost x'*Q*x + u'*u"
    )
    found = Derived(lines(model), A=A, B=B, Q=A @ A.T)
    assert "-dP/dt = Q + A'P + P A - P B B'P" in found.text("riccati")
    assert len(as_text(found.sections)) < 3_000


DOUBLINGS = "let f0(z) = sin(z) + z*u; " + "".join(
    f"let f{i + 1}(z) = f{i}(z)*cos(f{i}(z)); " for i in range(25)
)
LETS = "let e0 = x + u; " + "".join(f"let e{i + 1} = e{i}*sin(e{i}); " for i in range(100))


@pytest.mark.parametrize(
    "rest",
    [
        DOUBLINGS + "running cost f25(x)",
        LETS + "running cost e100 + u^2",
        "running cost u^2 + " + " + ".join(f"sin({i}*x)" for i in range(1, 1500)),
        "running cost (24*u)^0.7654321 + (3*x)^1000000 + (sqrt(2)*x)^1e9 + 1e300*u*1e-300",
    ],
    ids=["functions", "lets", "long sum", "powers"],
)
def test_output_stays_bounded(rest):
    found = Derived(lines(f"horizon 1; state x = 0.1; control u; dx/dt = u; {rest}"))
    assert len(as_text(found.sections)) < 80_000
    assert "∂H/∂u" in found.text("first_order_conditions")
