import pytest

from surecall.tools.docstrings import split_docstring

SECTIONS = [
    "Args:\n    city: Where: a town,\n        or a village.\n    days (int): How long.",
    "Args:\n    city (tuple(str, str)): Where: a town, or a village.\n\n    days:\n        How long.",
    "Args:\n    - city: Where: a town, or a village.\n    - days (int, optional): How long.",
    "Parameters:\n- `city`: Where: a town,\n  or a village.\n- **days** (int) - How long.",
    "- city: Where: a town, or a village.\n- days: How long.",
    "参数：\n    city：Where: a town, or a village.\n    days（int）：How long.",
    "Parameters\n----------\ncity : tuple of str\n    Where: a town,\n    or a village.\ndays\n    How long.",
    ":param city: Where: a town,\n    or a village.\n:type city: str\n:param int days: How long.",
    "@param city: Where: a town, or a village.\n@param days: How long.",
]


@pytest.mark.parametrize("section", SECTIONS)
@pytest.mark.parametrize("rest", ["", "Use when asked.", "Returns:\n    The forecast.", "Returns\n-------\nstr"])
def test_each_style_is_read_and_the_rest_is_kept(section, rest):
    description, notes = split_docstring(f"Get the weather.\n\n{section}\n\n{rest}", ["city", "days"])
    assert notes == {"city": "Where: a town, or a village.", "days": "How long."}
    assert description == f"Get the weather.\n\n{rest}".strip()


def test_what_is_no_note_stays_in_the_description():
    text = "Pay.\n\n- note: never twice\n\nArgs:\n    city: Where.\n    All are optional."
    assert split_docstring(text, ["city"]) == ("Pay.\n\n- note: never twice\n\nAll are optional.", {"city": "Where."})


def test_numpy_s_style_may_describe_two_at_once():
    assert split_docstring("Move.\n\nParameters\n---\nx, y : int\n    Pixels.", "xy")[1] == {
        "x": "Pixels.",
        "y": "Pixels.",
    }
