"""What Temporal's web UI is given to render."""

import pytest
from markdown_it import MarkdownIt

from surecall.contract import Pending
from surecall.workflows import ui_details


def elements(text):
    call = Pending(
        call_id="c_1",
        kind="approval",
        tool="pay",
        arguments={text: text},
        digest="d",
        workflow_id=text,
        approvers=[text],
    )
    page = ui_details.details(text, [call])
    assert page.replace("\n", "").isprintable()
    tokens = (each for block in MarkdownIt().parse(page) for each in (block, *(block.children or ())))
    return [token.type for token in tokens if token.type not in ("text", "code_inline")]


@pytest.mark.parametrize(
    "text", ["**a** [b](c) ![d](e)", "<img src=x>", "`` ` *a*", "a\n\n# b\n```", "\u202e\x1b_a_", "`"]
)
def test_hostile_markdown_stays_text(text):
    assert elements(text) == elements("harmless")
