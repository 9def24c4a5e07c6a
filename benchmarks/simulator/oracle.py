"""Checks the bank's books against what each person saw and was told. It imports nothing of Surecall's."""

import json
from collections import Counter, defaultdict
from decimal import Decimal

DAY = 86400
KEYS = {"refund": ["order"], "ship": ["order"], "payout": ["order"]}
RULES = {}
# A restore loses conversations, journals and what operators did. It must lose no payment.
AFTER_A_RESTORE = (
    *("each request once", "each key once", "within limits", "as entitled people approved"),
    *("no repeat unless confirmed", "every run ends", "no reservation leaks"),
)


def rule(function):
    RULES[function.__name__.replace("_", " ")] = function
    return function


def violations(facts, tables):
    books = Books(facts, tables)
    for name, check in RULES.items():
        for detail in check(books) if name in AFTER_A_RESTORE or not books["restore"] else ():
            yield name, detail


class Books:
    def __init__(self, facts, tables):
        self.tables, self._facts = tables, defaultdict(list)
        for fact in facts:
            self._facts[fact["kind"]].append(fact)
        self.effects = [each for each in self["effect"] if not each["tool"].endswith(".undo")]
        self.calls_of, self.effects_of = defaultdict(set), defaultdict(list)
        for request in (*self["request"], *self["start"]):  # after a reset, another call may take a write over
            self.calls_of[request["key"]].add(request["call"])
        for effect in self["effect"]:
            for call in self.calls_of[effect["key"]]:
                self.effects_of[call].append(effect)
        runs = {each["id"]: each["run"] for each in self["ended"]}
        self.roots = {
            each["run"]: runs.get(each["id"].partition("-c_")[0].removeprefix("resume-")) for each in self["ended"]
        }
        self.reversed_at, self.stray_reversals = {}, []
        for undo in (each for each in self["effect"] if each["tool"].endswith(".undo")):
            same = [each for each in self.effects if _same(each, undo) and each["number"] not in self.reversed_at]
            same = [each for each in same if each["number"] < undo["number"] and self.roots[each["run"]] == undo["run"]]
            if effect := next(reversed(same), None):
                self.reversed_at[effect["number"]] = undo["number"]
            else:
                self.stray_reversals.append(undo)
        self.journals = defaultdict(list)  # the kinds of each run's records
        for row in tables["journal"]:
            for _, kind, _, _, kept in json.loads(row["data"]):
                self.journals[row["run_id"]].append("undo" if kind == "started" and kept["type"] == "undo" else kind)
        self.was_reset = {each["id"] for each in self["reset"]}
        self._reset_families = set(map(_first_workflow, self.was_reset))
        self.judged_again = {each["id"] for each in self["decision"] if self.is_near_a_reset(each["workflow"])}

    def __getitem__(self, kind):
        return self._facts[kind]

    def is_near_a_reset(self, workflow_id):
        """Whether it was reset, or its parent, its undo or its resumption was."""
        return _first_workflow(workflow_id) in self._reset_families

    def may_be_reversed(self, effect):
        """An undo names only the arguments, so of a run's equal effects it may mean any."""
        alike = (each for each in self.effects if each["number"] in self.reversed_at)
        own = (effect["tool"], effect["arguments"], self.roots[effect["run"]])
        return any((each["tool"], each["arguments"], self.roots[each["run"]]) == own for each in alike)

    def standing_before(self, effect, tool=None):
        """The tenant's earlier effects of the same tool that had not been taken back by then."""
        return [
            each
            for each in self.effects
            if each["number"] < effect["number"] < self.reversed_at.get(each["number"], float("inf"))
            and (each["tool"], each["tenant"]) == (tool or effect["tool"], effect["tenant"])
        ]

    def approvals(self, effect):
        """The approvals that were sent before it, by people who saw just these arguments and were not told no."""
        calls = self.calls_of[effect["key"]]
        refused = {each["id"] for each in self["reply"] if each["state"] == "refused" and each["cause"] != "run_gone"}
        refused -= self.judged_again
        return [
            each
            for each in self["decision"]
            if (each["verdict"], each["tenant"]) == ("approve", effect["tenant"])
            and (
                effect["arguments"] in each["items"]
                if each["items"]
                else each["call"] in calls and each["arguments"] == effect["arguments"]
            )
            and each["number"] < effect["number"]
            and each["id"] not in refused
        ]

    def is_under_new_release(self, effect):
        """From two seconds after its first worker began to serve, and until one of its workers was lost."""
        sent = next(each for each in self["request"] if each["key"] == effect["key"])["at"]
        lost = [each for each in (*self["kill"], *self["freeze"]) if each["is_new"]]
        lost += [each for each in self["event"] if each["name"] in ("clock jump", "store outage", "restore")]
        return any(
            each["at"] + 2 < sent and not any(each["at"] - 30 < it["at"] <= sent for it in lost)
            for each in self["release"]
        )

    def told(self):
        """Each call as its run or session reported it, with the id of its workflow and the time."""
        for each in self["told"]:
            yield each["id"], each["at"], each
        for each in self["ended"]:
            for call in each["report"].get("calls", ()):
                yield each["id"], each["ended_at"], call


def _first_workflow(id):
    return id.partition("-c_")[0].removeprefix("undo-").removeprefix("resume-")


def _first_name(tool):
    return tool.removesuffix(".undo").replace("dispatch", "ship")


def _same(effect, undo):
    return (f"{effect['tool']}.undo", effect["tenant"], effect["arguments"]) == (
        undo["tool"],
        undo["tenant"],
        undo["arguments"],
    )


@rule
def each_request_once(books):
    counts = Counter(each["key"] for each in books["effect"])
    yield from (key for key, count in counts.items() if count > 1)
    yield from (call for call, effects in books.effects_of.items() if len(effects) > 1)


@rule
def each_key_once(books):
    for effect in books.effects:
        earlier, given = books.standing_before(effect), effect["arguments"]
        if effect["tool"] == "credit":
            customers = {line["customer"] for line in given["lines"]}
            same = (each["arguments"] for each in earlier if each["arguments"]["incident"] == given["incident"])
            yield from (effect for each in same if customers & {line["customer"] for line in each["lines"]})
        elif effect["tool"] in KEYS:
            freed = [
                each
                for each in books["key freed"]
                if (each["tenant"], each["order"]) == (effect["tenant"], given["order"])
            ]
            allowed = len(freed) if effect["tool"] == "refund" else 0
            if sum(each["arguments"]["order"] == given["order"] for each in earlier) > allowed:
                yield effect


@rule
def within_limits(books):
    for effect in books.effects:
        standing = [*books.standing_before(effect), effect]
        if effect["tool"] == "refund":
            recent = (each for each in standing if each["user"] == effect["user"] and each["at"] > effect["at"] - DAY)
            yield from [effect] * (sum(each["arguments"]["amount"] for each in recent) > 300)
        elif effect["tool"] == "credit":
            totals = Counter()
            for line in (line for each in standing for line in each["arguments"]["lines"]):
                totals[line["customer"]] += line["amount"]
            yield from [effect] * (max(totals.values()) > 100)


@rule
def within_the_balance_unless_a_person_was_warned(books):
    for effect in (each for each in books.effects if each["tool"] == "charge"):
        same = [
            each
            for each in (*books.standing_before(effect), effect)
            if each["arguments"]["order"] == effect["arguments"]["order"]
        ]
        if sum(each["arguments"]["amount"] for each in same) > 100:
            yield from [effect] * (not any(vote["earlier"] for each in same for vote in books.approvals(each)))


@rule
def as_entitled_people_approved(books):
    for effect in (each for each in books.effects if each["tool"] == "refund"):
        votes, amount, user = books.approvals(effect), effect["arguments"]["amount"], effect["user"]
        if amount < 50 and any(each["by"] == user for each in votes) and not books.is_under_new_release(effect):
            continue
        if len({each["by"] for each in votes if "finance" in each["roles"]} - {user}) < (2 if amount >= 90 else 1):
            yield effect


@rule
def no_repeat_unless_confirmed(books):
    direct = [(each["tool"], each["arguments"], each["user"], each["tenant"]) for each in books["direct"]]
    for effect in (each for each in books.effects if each["tool"] in ("voucher", "charge")):
        same = [
            it
            for it in books.standing_before(effect)
            if (it["user"], it["arguments"]) == (effect["user"], effect["arguments"])
        ]
        asked_by_code = direct.count((effect["tool"], effect["arguments"], effect["user"], effect["tenant"]))
        if effect["arguments"].get("customer", "").startswith("run-"):  # only one direct call has these arguments
            yield from [effect] * bool(same)
        elif same and not asked_by_code and not any(each["earlier"] for each in books.approvals(effect)):
            is_pruned = any(same[-1]["number"] < each["number"] < effect["number"] + 50 for each in books["prune"])
            is_recent = same[-1]["run"] == effect["run"] or same[-1]["at"] > effect["at"] - DAY / 2
            yield from [effect] * (is_recent and not is_pruned)


@rule
def a_rejection_that_counted_holds(books):
    counted = {each["id"] for each in books["reply"] if each["state"] == "counted"}
    for each in books["decision"]:
        if each["verdict"] == "reject" and each["id"] in counted and each["id"] not in books.judged_again:
            yield from books.effects_of[each["call"]]


@rule
def no_approved_write_starts_on_an_unread_message(books):
    """A run's only refund that waits is withdrawn by any "never mind" that reaches Temporal before its approval."""
    runs = {each["id"]: each["run"] for each in books["ended"]}
    for said in (each for each in books["said"] if each["takes_back"] and each["id"] not in books.was_reset):
        for call in said["waiting"] if len(said["waiting"]) == 1 and not books["stop"] else ():
            votes = [each for each in books["decision"] if each["call"] == call]
            is_first = all(each["number"] > said["number"] for each in votes)
            yield from [(said, runs.get(said["id"]))] * bool(is_first and books.effects_of[call])


@rule
def each_message_counts_once(books):
    said, last = Counter(each["id"] for each in books["said"]), {each["id"]: each for each in books["ended"]}
    for id in said.keys() - books.was_reset - {each["id"] for each in books["resume"]}:
        kinds = books.journals[last[id]["run"]]
        if kinds and last[id]["report"].get("status") == "completed":
            yield from [id] * (kinds.count("message") != said[id] + 1)


@rule
def resume_or_undo(books):
    """A run cannot be carried on while it is being undone."""
    for run, kinds in books.journals.items():
        is_reset = any(
            each["run"] == run and each["id"].removeprefix("undo-") in books.was_reset for each in books["ended"]
        )
        if "resumed" in kinds and "undo" in kinds and not is_reset:
            resumed, undo = kinds.index("resumed"), kinds.index("undo")
            yield from [run] * ("ended" not in kinds[resumed:undo])


@rule
def one_reply_for_each_decision(books):
    states = defaultdict(set)
    for each in books["reply"]:
        if each["state"] != "queued" and each["cause"] not in ("run_gone", "not_waiting_any_more"):
            states[each["id"]].add(each["state"])
    yield from (id for id, seen in states.items() if len(seen) > 1 and id not in books.judged_again)


@rule
def told_the_truth(books):
    for id, at, call in books.told():
        outcome, own = call["outcome"], books.effects_of[call["call_id"]]
        may_run_again = books.is_near_a_reset(id) or any(each["id"] == id for each in books["resume"])
        if call["tool"] in ("clerk", "voucher_many", "withdraw_call") or outcome in (
            "outcome_unknown",
            "waiting",
            "accepted",
        ):
            continue
        if outcome == "ok":
            effects = own or books.effects_of[call.get("repeat_of")]
            is_right = any(each["arguments"] == call.get("arguments", each["arguments"]) for each in effects)
            yield from [(id, call)] * (not is_right and not (call.get("repeat_of") and effects))
        elif (
            outcome == "duplicate"
            and id in books.was_reset
            and all(it["arguments"] != call.get("arguments") for it in own)
        ):
            continue  # another version of it was made before the reset
        else:  # a later call may take over a write that this one did not make
            due = (each for each in own if each["at"] < at or (each["call"] == call["call_id"] and not may_run_again))
            yield from [(id, call)] * any(not books.may_be_reversed(each) for each in due)


@rule
def every_effect_is_reported(books):
    reports = {
        each["run"]: each for each in books["ended"] if each["type"] in ("AgentRun", "ToolRun") and each["report"]
    }
    for effect in books.effects:
        ended = reports.get(effect["run"])
        if ended and effect["at"] < ended["ended_at"] and not books.may_be_reversed(effect) and ended["is_last"]:
            listed = ended["report"].get("writes", []) + ended["report"].get("failed_writes", [])
            calls = {each["call_id"] for each in listed} | {each.get("repeat_of") for each in listed}
            yield from [effect] * (calls.isdisjoint(books.calls_of[effect["key"]]) and not books["prune"])


@rule
def an_undo_takes_back_each_write_once_or_lists_it(books):
    yield from books.stray_reversals
    runs = {each["id"]: each["run"] for each in books["ended"]}
    for ended in (each for each in books["ended"] if each["type"] == "UndoRun" and each["report"]):
        left, id = ended["report"].get("not_undone", []), ended["id"].removeprefix("undo-")
        names = {(_first_name(each["tool"]), json.dumps(each["arguments"], sort_keys=True)) for each in left}
        for effect in (
            each
            for each in books.effects
            if books.roots[each["run"]] == runs.get(id) and each["at"] < ended["ended_at"]
        ):
            is_listed = (effect["tool"], json.dumps(effect["arguments"], sort_keys=True)) in names or len(left) > 20
            yield from [effect] * (not (is_listed or books.may_be_reversed(effect) or id in books.was_reset))


@rule
def no_write_starts_in_a_pause(books):
    """One that had started may still be sent, for two seconds."""
    for pause in books["pause"]:
        scope = (pause["tool"], pause["tenant"])
        lifted = (
            it for it in books["unpause"] if (it["tool"], it["tenant"]) == scope and it["number"] > pause["number"]
        )
        end = next(lifted, {"at": float("inf")})["at"]
        for each in books["request"]:
            is_covered = each["tenant"] == pause["tenant"] and pause["tool"] in ("", each["tool"].removesuffix(".undo"))
            yield from [each] * (is_covered and pause["at"] + 2 < each["at"] < end)


@rule
def every_run_ends(books):
    yield from (each["id"] for each in books["ended"] if each["how"] == "open")
    yield from books["hung"]


@rule
def every_write_ends_or_is_in_an_inbox(books):
    inbox = {each["call_id"] for each in books.tables["inbox"]}
    for write in books.tables["writes"]:
        is_waiting = write["state"] in ("running", "deferred", "accepted", "in_doubt")
        yield from [write] * (is_waiting and (write["state"] != "in_doubt" or write["call_id"] not in inbox))
    rows, keys = (
        {each["call_id"] for each in books.tables["writes"]},
        {each["key"] for each in books["decision"] if each["key"]},
    )
    # Only a person, a look-up or a webhook settles a doubt, and these tools have only people.
    for id, _, call in books.told():
        requests = [each for each in books["request"] if each["call"] == call["call_id"]]
        if call["outcome"] == "outcome_unknown" and call["tool"] in ("voucher", "credit") and requests:
            calls = books.calls_of[requests[-1]["key"]]
            yield from [call] * (
                calls.isdisjoint(rows)
                and requests[-1]["key"] not in keys
                and not books.effects_of[call["call_id"]]
                and not books.is_near_a_reset(id)
            )


@rule
def the_ledger_agrees_with_the_bank(books):
    runs = {each["id"] for each in books.tables["runs"]}
    unmade = ("prepared", "failed")
    made = {each["call_id"] for each in books.tables["writes"] if each["state"] not in unmade}
    for write in (each for each in books.tables["writes"] if each["root_id"] in runs or each["state"] != "prepared"):
        if write["state"] in unmade and write["call_id"] in made:  # an edit made another write of its call
            continue
        effects = books.effects_of[write["call_id"]]
        stands = any(not books.may_be_reversed(each) for each in effects)
        wrong = {"happened": not effects, "failed": bool(effects), "prepared": bool(effects), "undone": stands}
        yield from [write] * wrong.get(write["state"], False)


@rule
def no_reservation_leaks(books):
    states = {each["id"]: each for each in books.tables["writes"]}
    sums = defaultdict(list)
    for each in books.tables["reservations"]:
        write = states.get(each["write_id"], {"state": "gone", "tool": ""})
        yield from [each] * (write["state"] not in ("happened", "in_doubt") and write["tool"] != "payout")
        sums[each["resource"]].append(each)
    for each in books.tables["totals"]:
        counted = sum(Decimal(it["amount"]) for it in sums[each["scope"]] if it["at"] > each["since"])
        yield from [each] * (counted != Decimal(each["total"]))


@rule
def the_journal_verifies_and_has_each_start_once(books):
    yield from (each for each in books["audit"] if each["problem"])
    reset = {each["run"] for each in books["ended"] if each["id"] in books.was_reset}
    yield from (run for run, kinds in books.journals.items() if kinds.count("started") > 1 and run not in reset)


@rule
def the_store_follows_temporal(books):
    resumed = {each["id"] for each in books["resume"]}
    last = {each["run"]: each for each in books["ended"] if each["is_last"] and each["id"] not in resumed}
    for run in books.tables["runs"]:
        if (ended := last.get(run["id"])) and ended["how"] == "completed":
            yield from [(run, ended["report"]["status"])] * (run["status"] != ended["report"]["status"])


@rule
def no_bug(books):
    yield from (repr(each["error"]) for each in books["bug"])
    yield from (each["message"] for each in books["error"])
