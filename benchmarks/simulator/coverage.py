"""How often each state met each event."""

import contextlib
from collections import Counter
from unittest import mock

from temporalio import workflow

from surecall.core import call, write
from surecall.store import ledger

_MACHINES = {"write": write.TRANSITIONS, "call": call.TRANSITIONS}


@contextlib.contextmanager
def counting():
    counts, write_step, call_step = Counter(), ledger.write_step, call.call_step

    def step_write(before, usage, event, now):
        counts["write", write.as_of(before, now).state.type, event.type] += 1
        return write_step(before, usage, event, now)

    def step_call(before, event, context):
        counts["call", before.state.type, event.type] += not (workflow.in_workflow() and workflow.unsafe.is_replaying())
        return call_step(before, event, context)

    with mock.patch.object(ledger, "write_step", step_write), mock.patch.object(call, "call_step", step_call):
        yield counts


def report(counts):
    lines = [
        f"{title}: " + ", ".join(f"{key[1]} {count:,}" for key, count in sorted(counts.items()) if key[0] == kind)
        for kind, title in (("event", "Events"), ("fact", "Facts"))
    ]
    for name, transitions in _MACHINES.items():
        pairs = [(state.__name__, event.__name__) for state, event in transitions.handlers]
        lines.append(f"A {name} met {sum(counts[name, *each] > 0 for each in pairs)} of its {len(pairs)} transitions:")
        for state in dict.fromkeys(state for state, _ in pairs):
            met = (f"{event} {counts[name, state, event]:,}" for each, event in pairs if each == state)
            lines.append(f"  {state}: {', '.join(met)}")
    return "\n".join(lines)
