"""Draws the two state machines from their tables. `python -m tests.diagrams` puts them in docs/architecture.md."""

import re
from collections import defaultdict
from pathlib import Path

from surecall.core import call, write

PAGE = Path(__file__).parents[1] / "docs/architecture.md"


def diagram(transitions):
    events = defaultdict(list)
    for (state, event), targets in transitions.targets.items():
        for target in targets:
            if target is not state:
                events[state.__name__, target.__name__].append(event.__name__)
    arrows = (f"  {state} --> {target}: {', '.join(names)}\n" for (state, target), names in sorted(events.items()))
    return f"```mermaid\nstateDiagram-v2\n{''.join(arrows)}```"


def redrawn(text):
    diagrams = iter([diagram(write.TRANSITIONS), diagram(call.TRANSITIONS)])
    return re.sub(r"```mermaid\nstateDiagram.*?```", lambda _: next(diagrams), text, flags=re.DOTALL)


if __name__ == "__main__":
    PAGE.write_text(redrawn(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
