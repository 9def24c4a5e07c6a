import importlib
import sys

import pytest

from surecall.releases.fingerprints import fingerprint
from tests.support import unique

SHOP = '''
import functools, os
from dataclasses import dataclass
import RULES
from RULES import TEAMS

LARGE = 500
FROM_OUTSIDE = int(os.environ["MOST"])
DATABASE = os.environ["DATABASE"]
CEILINGS = {"CNY": 100}
CEILINGS["USD"] = 15
SEEN = []
UNUSED = 1
pool = None

@dataclass
class Settings:
    role: str = "finance"
    unused: int = 2

    def is_known(self, name):
        return name != "nobody"

SETTINGS = Settings()

def connect():
    global pool
    pool = 5

@functools.cache
def is_large(amount):
    return amount >= LARGE and not (amount > 9999 and is_large(amount - 1))

def make(floor):
    def hook(amount: int, currency, times=3):
        """Who approves."""
        from LATE import late
        SEEN.append((DATABASE, pool))  # for the log
        if is_large(amount) or amount > max(CEILINGS[currency], FROM_OUTSIDE, RULES.most(), floor, late()) * times:
            return TEAMS if SETTINGS.is_known(currency) else SETTINGS.role
    return hook

def other():
    return "unrelated"

hook = make(7)
'''
RULES = 'TEAMS = ["lead"]\nMOST = 70\nOTHER = 80\ndef most():\n    return MOST\n'
LATE = "def late():\n    return 90\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Each release is in modules of other names, but for the two that the hook names."""
    monkeypatch.setenv("MOST", "1")
    monkeypatch.setenv("DATABASE", "here")

    def load(before="", after=""):
        (folder := tmp_path / unique()).mkdir()
        monkeypatch.syspath_prepend(folder)
        for name, text in {"RULES": RULES, "LATE": LATE, (shop := unique().replace("-", "_")): SHOP}.items():
            (folder / f"{name}.py").write_text(text.replace(before, after))
            sys.modules.pop(name, None)
        return importlib.import_module(shop)

    return load


@pytest.mark.parametrize(
    ("before", "after"),
    [
        *(("LARGE = 500", "LARGE = 5000"), (">= LARGE", "> LARGE"), ('"CNY": 100', '"CNY": 900'), ("= 15", "= 16")),
        *(('"finance"', '"anyone"'), ('"nobody"', '"somebody"'), ("make(7)", "make(8)"), ("times=3", "times=4")),
        *(
            ("MOST = 70", "MOST = 71"),
            ('["lead"]', '["lead", "clerk"]'),
            ("return 90", "return 91"),
            (") or a", ") and a"),
        ),
    ],
)
def test_a_change_in_anything_that_a_hook_uses_shows(load, before, after):
    assert fingerprint(load().hook) != fingerprint(load(before, after).hook)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        *(("# for the log", "# reworded\n\n"), ("Who approves.", "Reworded."), ("amount: int", "amount: float")),
        *(("UNUSED = 1", "UNUSED = 2"), ('"unrelated"', '"changed"'), ("OTHER = 80", "OTHER = 81"), ('"CNY"', "'CNY'")),
    ],
)
def test_other_changes_do_not(load, before, after):
    assert fingerprint(load().hook) == fingerprint(load(before, after).hook)


def test_a_number_from_the_environment_counts_but_neither_a_text_nor_what_changes_at_run_time(load, monkeypatch):
    first = fingerprint((shop := load()).hook)
    shop.connect()
    shop.hook(1, "CNY")
    monkeypatch.setenv("DATABASE", "there")
    assert fingerprint(shop.hook) == first == fingerprint(load().hook)
    monkeypatch.setenv("MOST", "2")
    assert fingerprint(load().hook) != first


def test_a_file_that_was_rewritten_since_its_import_does_not_speak_for_the_running_code(load):
    old = load()
    with open(old.__file__, "w") as file:
        file.write(SHOP.replace(") or a", ") and a"))
    assert fingerprint(old.hook) != fingerprint(load(") or a", ") and a").hook)


def test_code_with_no_file_has_one_too():
    def made(text):
        exec(text, namespace := {})
        return fingerprint(namespace["hook"])

    text = "ROLE = 'a'\ndef hook(amount): return ROLE if amount > 5 else None"
    assert len({made(text), made(text), made(text.replace("5", "6")), made(text.replace("'a'", "'b'"))}) == 3


def test_lambdas_on_one_line_are_told_apart():
    hooks = [lambda: 1, lambda: 2, lambda amount: amount * 2, lambda amount: lambda: amount, (lambda x: lambda: x)(1)]
    assert len(set(map(fingerprint, hooks))) == 5 and fingerprint(hooks[0]) == fingerprint(lambda: 1)
