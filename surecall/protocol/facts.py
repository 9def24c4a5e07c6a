"""What a call's checks found. The journal keeps it, so that other rules can be tried as things stood then."""

from decimal import Decimal

from surecall.protocol.calls import ApprovalRule
from surecall.protocol.packing import HistoryModel
from surecall.protocol.payloads import ErrorType


class HookAnswer(HistoryModel):
    approval: ApprovalRule | None = None
    amount: Decimal | None = None
    refusal: ErrorType | None = None


class Facts(HistoryModel):
    answers: dict[str, HookAnswer] = {}  # by the hook's fingerprint
    rule: ApprovalRule | None = None
    demands: dict[str, ApprovalRule | None] = {}
    amounts: dict[str, Decimal] = {}  # what it adds to each limit that has a `sum`
    has_bad_values: bool = False  # a type, a validator or a guard refused it
    is_conversation: bool = False
    trial: str = ""
