"""The sentences for each code of a `Reason`. No code ever reads them back."""

from typing import NamedTuple


class Wording(NamedTuple):
    en: str
    zh: str
    advice: str = ""  # what the model can do next. People are not shown it. In lower case, it ends the sentence


_ASK_A_PERSON = "tell the user that a person must check, and do not call it again."
WORDINGS = {
    # Parts of other reasons
    "verbatim": Wording("{text}", "{text}"),
    "field": Wording("{field}: {why}", "{field}：{why}"),
    "several": Wording("{reasons}", "{reasons}"),
    "and_also": Wording("{first} {second}", "{first}{second}"),
    "and_more": Wording("and {count} more", "另有 {count} 项"),
    "given_reason": Wording("The reason: {reason}", "理由：{reason}"),
    # Releases and dry runs
    "would_run": Wording(
        "This is a dry run, so nothing was changed. The call passed its checks, and would run.",
        "这是试运行，没有做任何改动。这次调用已通过检查，正式运行时会直接执行。",
        "Carry on with the rest of the request.",
    ),
    "would_wait": Wording(
        "This is a dry run, so nothing was changed. "
        "The call passed its checks, and would wait for approval by {people}.",
        "这是试运行，没有做任何改动。这次调用已通过检查，正式运行时需等待 {people} 批准。",
        "Carry on with the rest of the request.",
    ),
    "its_preview": Wording("Its preview: {preview}", "预览：{preview}"),
    "stricter_approval": Wording(
        "The call now needs more approval than it had.", "这次调用现在所需的批准比已有的更多。"
    ),
    "now_required": Wording("the parameter {name} is now required", "参数 {name} 现在是必填的"),
    "never_served": Wording(
        "No worker could run this call, for as long as a call may wait.",
        "直到等待期限结束，都没有能执行这次调用的工作进程。",
    ),
    # Why a decision does not count
    "not_waiting": Wording("no call with this id is waiting for a decision", "这次调用已无需处理"),
    "decision_too_late": Wording("the time for this decision has run out", "已超过处理期限"),
    "digest_changed": Wording(
        "the call has changed since this digest was taken: look at it again", "这次调用已有改动，请重新核对"
    ),
    "digest_required": Wording(
        "the call was edited or is pending again, so a decision must carry its digest",
        "调用已被修改或重新提请，决定必须带上摘要",
    ),
    "facts_changed": Wording(
        "the facts have changed since they were shown: look at the call again", "相关情况在展示之后已有变化，请重新核对"
    ),
    "run_stopping": Wording("the run is stopping", "运行正在停止"),
    "waits_for_approval": Wording("this call waits for approve or reject", "这次调用只接受批准或拒绝"),
    "waits_for_unknown_outcome": Wording(
        "this call waits for happened or not_happened", "这次调用只接受“已生效”或“未生效”"
    ),
    "waits_for_external": Wording("this call waits for the completion of its reference", "这次调用在等待外部结果"),
    "waits_for_question": Wording(
        "this call waits for the user's answer, which `say` gives", "这次调用在等待用户的回答"
    ),
    "edit_without_approval": Wording("only an approval can carry arguments", "只有批准才能附带参数"),
    "lacks_role": Wording("only the role {roles} may decide this call", "只有 {roles} 角色可以决定这次调用"),
    "not_the_user": Wording("only {name} may confirm this call", "只有 {name} 本人可以确认这次调用"),
    "own_call": Wording("the person who started the run may not decide this call", "发起人不能决定自己的调用"),
    "already_voted": Wording("{name} has already voted", "{name} 已经投过票"),
    "other_tenant": Wording("the call belongs to another tenant", "这次调用属于其他租户"),
    "already_started": Wording("it came too late: the call has already started", "来得太晚，调用已经开始执行"),
    "child_ended": Wording("the agent that made this call has ended", "发起这次调用的智能体已结束"),
    "decision_unchecked": Wording("the decision could not be checked: {cause}", "无法核对这项决定：{cause}"),
    "decision_malformed": Wording("the decision is malformed: {cause}", "这项决定的格式有误：{cause}"),
    "run_gone": Wording("run {id} has ended or does not exist", "运行 {id} 已结束或不存在"),
    "edit_refused": Wording("the edit is refused: {why}", "修改未被接受：{why}"),
    "edit_not_possible": Wording("the call cannot be changed in this way", "这次调用不能这样修改"),
    "not_yours_to_decide": Wording("this call does not wait for your confirmation", "这次调用不在等待您的确认"),
    "approval_withdrawn": Wording(
        "{why}. The approval before it is withdrawn, so the call waits again",
        "{why}。之前的批准已撤回，调用重新等待处理",
    ),
    # What follows a decision that counts
    "approved": Wording(
        "The call is approved. It runs if it passes its last checks.", "调用已获批准，通过最后的检查后即会执行。"
    ),
    "more_votes": Wording(
        "The vote is counted. The call waits for more votes.", "这一票已计入，调用还在等待更多人投票。"
    ),
    "other_approvers": Wording(
        "The edit is saved, but it is not a vote: the call waits for approval as it now is.",
        "修改已保存，但不计为投票：修改后的调用仍在等待批准。",
    ),
    "repeat": Wording(
        "The edit makes the call a repeat of an earlier write, so it will not run again.",
        "修改后的调用与更早的一次写操作相同，不会再次执行。",
    ),
    "rejected": Wording("The call is rejected, and will not run.", "调用已被拒绝，不会执行。"),
    "happened": Wording("The call is recorded as having happened.", "调用已记录为已生效。"),
    "retry": Wording(
        "The call is recorded as not having happened. It runs again if it passes its last checks.",
        "调用已记录为未生效，通过最后的检查后会再次执行。",
    ),
    "not_happened": Wording(
        "The call is recorded as not having happened. It has ended, so it does not run again.",
        "调用已记录为未生效。它已经结束，不会再次执行。",
    ),
    "conflict": Wording(
        "The vote is counted, but people disagree. The call waits until one side has the quorum.",
        "这一票已计入，但意见不一致。调用会等到某一方达到法定人数。",
    ),
    # While a call waits
    "call_waits": Wording(
        "This call has no result yet: it waits {why}. Its id is {id}.",
        "这次调用还没有结果：正在等待{why}。它的编号是 {id}。",
        "Do not make it again, or say that it is done. If the user takes it back, use withdraw_call.",
    ),
    "calls_still_wait": Wording(
        "This is not the user. These calls still wait: {reasons}.", "以下调用仍在等待：{reasons}。"
    ),
    "waiting_call": Wording("{id}, {tool} {arguments}, {why}", "{id}，{tool} {arguments}，等待{why}"),
    "waits_approval": Wording("for approval", "审批"),
    "waits_unknown_outcome": Wording("for a person to find out whether it happened", "有人核实是否已执行"),
    "waits_external": Wording("for the other service", "对方服务的结果"),
    "waits_question": Wording("for the user's answer", "用户的回答"),
    "waits_its_turn": Wording("to be run", "执行"),
    "same_still_waits": Wording(
        "The same call already waits, as {id}.", "同样的调用 {id} 已在等待。", "Tell the user so."
    ),
    "withdrawn": Wording("The call is withdrawn, and will never run.", "调用已撤回，不会再执行。"),
    "agent_stopped": Wording(
        "The agent is stopped. Its result says what it had done.", "智能体已停止，已完成的操作见其结果。"
    ),
    "not_withdrawn": Wording("It could not be withdrawn: {why}.", "未能撤回：{why}。", "Tell the user so."),
    "withdrawn_by_user": Wording("The user took this call back, so it did not run.", "用户撤回了这次调用，未执行。"),
    "was_withdrawn": Wording("the user has taken this call back", "用户已撤回这次调用"),
    "message_follows": Wording(
        "The user has written a message, which follows.",
        "用户发来了一条消息，见下文。",
        "It may answer your question, or be about something else.",
    ),
    # For the run's own user
    "write_waiting": Wording("Your request has been passed on for approval.", "您的请求已提交审批。"),
    "write_approved": Wording("Your request is approved.", "您的请求已获批准。"),
    "write_accepted": Wording("Your request is on its way.", "您的请求已受理，正在处理。"),
    "write_done": Wording("Your request is done.", "您的请求已完成。"),
    "write_not_done": Wording("Your request was not carried out.", "您的请求未执行。"),
    "write_unknown": Wording("It is not yet known whether your request went through.", "尚不确定您的请求是否已执行。"),
    "confirm": Wording("Confirm {tool}?", "确认执行 {tool} 吗？"),
    "confirm_repeat": Wording(
        "This has been done before. Please confirm that you want it again.",
        "这项操作已经执行过，请确认是否再执行一次。",
    ),
    "turn_stopped": Wording("Stopped.", "已停止。"),
    "run_cut_short": Wording("This conversation has ended before it was finished.", "本次对话尚未完成就已结束。"),
    # How a call ends without running
    "rejected_by": Wording("{name} rejected this call, so it did not run.", "{name} 拒绝了这次调用，未执行。"),
    "rejected_before": Wording(
        "A person has already rejected this same call.", "同样的调用已被人拒绝。", "Do not propose it again."
    ),
    "approval_expired": Wording(
        "Nobody approved this call in time, so it did not run.", "期限内无人批准，调用未执行。"
    ),
    "question_expired": Wording("The user did not answer in time.", "用户未在期限内回答。", "Do not guess the answer."),
    "run_stopped": Wording("The run was stopped before this call had a result.", "运行在这次调用得到结果之前已停止。"),
    "no_slot": Wording(
        "The service's rate limit leaves no slot within an hour, so the call did not run.",
        "一小时内都超出了该服务的速率限制，调用未执行。",
    ),
    "blocked_too_long": Wording(
        "Another write on the same thing did not end within an hour, so the call did not run.",
        "同一对象上的另一次写操作一小时内未结束，调用未执行。",
    ),
    "kept_changing": Wording(
        "The facts changed again after each approval, so the call did not run.",
        "每次批准后相关情况都有变化，调用未执行。",
        "Look at them anew.",
    ),
    "no_worker": Wording("No worker could finish this call: {cause}", "没有 worker 能完成这次调用：{cause}"),
    "not_made": Wording("The call could not be made.", "调用未能执行。"),
    "paused": Wording(
        "An operator has paused {tool}, so it did not run.",
        "管理员已暂停 {tool}，调用未执行。",
        "Tell the user to try again later.",
    ),
    "pause.no_agent": Wording(
        "No worker of an agent named {name} has used this store.", "没有名为 {name} 的智能体用过这个数据库。"
    ),
    "pause.no_tool": Wording("The agent has no tool named {name}.", "该智能体没有名为 {name} 的工具。"),
    "pause.no_tenant": Wording(
        "This store has no run of a tenant named {name}.", "这个数据库中没有租户 {name} 的运行。"
    ),
    "pause.not_a_write": Wording(
        "The tool {name} makes no write of its own, and a pause stops only writes.",
        "工具 {name} 本身不执行写操作，而暂停只能阻止写操作。",
    ),
    "pause.tools_unknown": Wording(
        "This store does not know the tools of {name} until a worker has started.",
        "在 worker 启动之前，这个数据库还不知道 {name} 有哪些工具。",
    ),
    "did_you_mean": Wording("Did you mean {name}?", "你是指 {name} 吗？"),
    "duplicate": Wording(
        "The {tool} for this {key} already happened, at {time}, so it was not made again.",
        "针对此 {key} 的 {tool} 已于 {time} 执行过，未再次执行。",
        "Tell the user.",
    ),
    "duplicate_items": Wording(
        "The {tool} already happened for {items}, at {time}, so none of this call ran.",
        "针对 {items} 的 {tool} 已于 {time} 执行过，这次调用整体未执行。",
        "leave those out, or tell the user.",
    ),
    "repeated": Wording(
        "This same {tool} already happened, at {time}, so it was not made again.",
        "同样的 {tool} 已于 {time} 执行过，未再次执行。",
        "tell the user, and do not call it again.",
    ),
    "earlier_result": Wording("Its result was: {result}", "当时的结果：{result}"),
    "made_before_reset": Wording(
        "This call was already sent with other arguments, before its run was reset: {arguments}.",
        "在运行被重置之前，这次调用已用另一组参数发出：{arguments}。",
        "Do not send it again.",
    ),
    "earlier_in_doubt": Wording(
        "An earlier {tool} like this may already have happened, so this one did not run.",
        "更早的一次同样的 {tool} 可能已经生效，因此这次调用未执行。",
        _ASK_A_PERSON,
    ),
    "over_limit": Wording(
        'The limit "{name}" allows {most}{scope}{window}. {used} of that is used, and this call needs {amount}, '
        "so it did not run.",
        "限额“{name}”的上限是 {most}{scope}{window}。已用 {used}，这次调用需要 {amount}，因此未执行。",
        "Tell the user, and do not split it into smaller calls.",
    ),
    "for_this": Wording(" for this {name}", "（按 {name} 计）"),
    "within_days": Wording(" within {count} day{plural}", "（{count} 天内）"),
    "within_hours": Wording(" within {count} hour{plural}", "（{count} 小时内）"),
    "within_minutes": Wording(" within {count} minute{plural}", "（{count} 分钟内）"),
    "within_seconds": Wording(" within {count} second{plural}", "（{count} 秒内）"),
    "not_an_amount": Wording(
        "{name} counts towards a limit, so it must be a number from 0 up.", "{name} 计入限额，必须是不小于 0 的数。"
    ),
    "not_accepted": Wording("{tool} does not accept these arguments.", "{tool} 不接受这些参数。"),
    "value_not_allowed": Wording("{value} is not allowed.", "不允许使用 {value}。", "Do not try other spellings."),
    "lacks_approval": Wording(
        "This call lacks the approval that {tool} needs.", "这次调用缺少 {tool} 所需的批准。", "Propose it again."
    ),
    "became_a_write": Wording(
        "{tool} has been changed into a write.", "{tool} 已改为写操作。", "Propose the call again."
    ),
    "read_differently": Wording(
        "{tool} now reads these arguments differently.",
        "{tool} 现在对这些参数的理解不同了。",
        "Propose the call again.",
    ),
    "calls_spent": Wording(
        "This run's budget of tool calls is spent, so the call did not run.",
        "这次运行的工具调用次数已用完，调用没有执行。",
    ),
    "reply_cut_off": Wording(
        "The model's reply was cut off, so none of its calls ran.",
        "模型的回复被截断，其中的调用均未执行。",
        "Send fewer or shorter calls.",
    ),
    "no_tool_allowed": Wording("No tool may be used for this request.", "这个请求不允许使用工具。", "Answer in words."),
    "not_json": Wording(
        "The arguments are not usable JSON ({cause}).", "参数不是可用的 JSON（{cause}）。", "Send the whole call again."
    ),
    "tool_gone": Wording("The tool {tool} no longer exists.", "工具 {tool} 已不存在。"),
    "needs_role": Wording(
        "{tool} needs the role {roles}, which this user does not have.", "{tool} 需要 {roles} 角色，该用户没有。"
    ),
    "read_only": Wording("{tool} writes, and this run is read-only.", "{tool} 会写入数据，而本次运行是只读的。"),
    # What became of a write
    "outcome_unknown": Wording(
        "It is not known whether this call happened.", "无法确定这次调用是否已生效。", _ASK_A_PERSON
    ),
    "worker_lost": Wording(
        "The worker stopped or lost contact while this call was running.", "调用执行期间，worker 停止或失联。"
    ),
    "no_answer": Wording("{tool} gave no answer within {seconds} s.", "{tool} 在 {seconds} 秒内没有响应。"),
    "completion_overdue": Wording(
        "Its result was to come later, and did not come in time.", "它的结果本应稍后送达，但未按时送达。"
    ),
    "completions_disagree": Wording(
        "The service first reported one outcome, and then the opposite.", "对方服务先后报告了相反的结果。"
    ),
    "shared_reference": Wording(
        "It returned a reference that another call has used already.", "它返回的引用号已被另一次调用使用。"
    ),
    "check_found_nothing": Wording("The tool's check finds no trace of it so far.", "工具的核查暂未发现它的记录。"),
    "check_raised": Wording("The tool's check raised {error}.", "工具的核查抛出了 {error}。"),
    "not_resent_while_paused": Wording("It is paused, so it is not tried again.", "该工具已暂停，因此不会重试。"),
    "confirmed_by_check": Wording(
        "This call did happen, as the tool's own check confirmed. Its result was lost.",
        "工具的核查确认这次调用已生效，但结果已丢失。",
    ),
    "confirmed_by": Wording(
        "{name} confirmed that this call happened.{dissent} Its result was lost.",
        "{name} 确认这次调用已生效。{dissent}结果已丢失。",
    ),
    "dissent": Wording(" {names} disagreed.", "{names} 持不同意见。"),
    "ruled_out_by": Wording("{name} found that this call did not happen.", "{name} 核实这次调用并未生效。"),
    "undone": Wording(
        "This write was made, and has since been undone.", "这次写操作曾经执行，之后已被撤销。", "Tell the user."
    ),
    "no_undo": Wording("{tool} declares no undo.", "{tool} 没有声明撤销方式。"),
    "record_lost": Wording(
        "The store lost its record of this write, which may have been sent.",
        "数据库丢失了这次写操作的记录，它可能已经发出。",
    ),
    "completion_recovered": Wording(
        "Its completion was recovered from Temporal, without its content.", "完成通知已从 Temporal 恢复，但不含其内容。"
    ),
    "words_erased": Wording("Its arguments were erased.", "它的参数已被清除。"),
    "undo_left": Wording("Its undo did not succeed. {why}", "撤销没有成功。{why}"),
    "undo_stopped": Wording("The undo ended before it reached this write.", "撤销在处理到这次写操作之前已经结束。"),
    # What a person is told of a write: whether anything happened, and what to do next
    "state.waiting": Wording("Nothing has happened yet.", "尚未执行。"),
    "state.running": Wording("It has no result yet.", "还没有结果。"),
    "state.accepted": Wording("It is on its way. Its result comes later.", "已受理，正在处理，结果稍后送达。"),
    "state.done": Wording("It was done.", "已完成。"),
    "state.repeat": Wording("It had been done already, and was not done again.", "此前已经完成，没有再次执行。"),
    "state.undone": Wording("It was done, and then taken back.", "曾经执行，之后已撤销。"),
    "state.not_done": Wording(
        "It failed, and nothing was changed. You can ask again.", "执行失败，没有任何改动。可以重新发起。"
    ),
    "state.unknown": Wording(
        "It is not known whether this happened. Do not ask for it again until someone has checked.",
        "无法确定是否已生效。在有人核实之前，请不要重新发起。",
    ),
    "state.dry_run": Wording("This was a dry run, so nothing was changed.", "这是试运行，没有任何改动。"),
    "state.no_result": Wording("It gave no result.", "没有得到结果。"),
    "outcome.invalid_result": Wording(
        "It was done, but its result could not be read. Do not ask for it again.",
        "已执行，但结果无法读取。请不要重新发起。",
    ),
    **{
        f"outcome.{outcome}": Wording(f"Nothing was changed: {english}", f"没有任何改动：{chinese}")
        for outcome, english, chinese in (
            ("rejected", "it was rejected.", "已被拒绝。"),
            ("cancelled", "it was stopped before it ran.", "执行之前已被停止。"),
            ("expired", "nobody approved it in time. You can ask again.", "期限内无人批准。可以重新发起。"),
            (
                "invalid_arguments",
                "its details were not valid. Correct them, and ask again.",
                "内容有误。请更正后重新发起。",
            ),
            (
                "ungrounded",
                "a value had no source. Give the exact value, and ask again.",
                "有一个值没有来源。请提供准确的值。",
            ),
            ("unknown_tool", "the assistant has no such tool.", "助手没有这个工具。"),
            ("permission", "it is not permitted. Ask someone who may do it.", "没有权限。请联系有权限的人。"),
            ("duplicate", "it repeats another call.", "它与另一次调用重复。"),
            ("over_limit", "it would go over a limit. Ask for less, or later.", "会超出限额。请减少数额，或稍后再试。"),
            ("paused", "an operator has paused this. Try again later.", "管理员已暂停这项操作。请稍后再试。"),
            ("rate_limited", "the service is too busy. Try again later.", "对方服务繁忙。请稍后再试。"),
            ("unavailable", "the service could not be reached. Try again later.", "无法连接对方服务。请稍后再试。"),
            ("timeout", "the service did not answer in time. Try again later.", "对方服务响应超时。请稍后再试。"),
        )
    },
    # A file in the console's chat
    "file.too_much": Wording(
        "One message takes at most {count} files, of {kilobytes} KB in all. Attach less.",
        "一条消息最多附 {count} 个文件，合计不超过 {kilobytes} KB。请减少附件。",
    ),
    "file.empty": Wording("{name} is empty.", "{name} 是空文件。"),
    "file.not_utf8": Wording(
        "{name} is not UTF-8 text, so the assistant might misread it. Save it as UTF-8, and attach it again.",
        "{name} 不是 UTF-8 编码，助手可能读到乱码。请另存为 UTF-8 后重新添加。",
    ),
    "file.unreadable": Wording(
        "The assistant cannot read {name}. Attach a picture, a PDF file or UTF-8 text.",
        "助手无法读取 {name}。请添加图片、PDF 或 UTF-8 文本。",
    ),
    "file.not_kept": Wording(
        "{name} was not kept during the sign-in. Attach it again.", "登录期间未能保留 {name}，请重新添加。"
    ),
    # The closing line of an answer
    "closing_line": Wording("[System note: {reasons}.]", "【系统提示：{reasons}。】"),
    "closing_not_done": Wording("{count} action{plural} did not happen ({tools})", "{count} 项操作未完成（{tools}）"),
    "closing_in_doubt": Wording(
        "it is not known whether {count} action{plural} happened ({tools})",
        "{count} 项操作无法确定是否已生效（{tools}）",
    ),
    "closing_not_repeated": Wording(
        "{count} action{plural} did not happen a second time ({tools})", "{count} 项操作未再次执行（{tools}）"
    ),
    # Why people are asked
    "other_call_in_doubt": Wording(
        "It is not known whether an earlier call of {tool} in this run happened: {arguments}",
        "无法确定本次运行中更早的一次 {tool} 调用是否已生效：{arguments}",
    ),
    "lock_in_doubt": Wording(
        "It is not known whether an earlier write on the same thing happened: {call_id}.",
        "无法确定同一对象上更早的一次写操作是否已生效：{call_id}。",
    ),
    "may_be_invented": Wording(
        "Check {names}: the model may have made a value up, since no tool returned it.",
        "请核对 {names}：没有任何工具返回过这个值，可能是模型编造的。",
    ),
    # A card in a chat
    "card.approval": Wording("{tool} needs approval", "{tool} 等待审批"),
    "card.unknown_outcome": Wording("Did {tool} happen?", "请核实 {tool} 是否生效"),
    "card.reminder": Wording("Reminder: {title}", "再次提醒：{title}"),
    "card.escalation": Wording("Escalated: {title}", "已升级：{title}"),
    "card.approval.yes": Wording("Approve", "批准"),
    "card.approval.no": Wording("Reject", "拒绝"),
    "card.unknown_outcome.yes": Wording("It happened", "已生效"),
    "card.unknown_outcome.no": Wording("It did not happen", "未生效"),
    "card.run_again": Wording("It did not happen: run it again", "未生效，再次执行"),
    "card.why": Wording("Why do you reject it? The assistant is told.", "拒绝的理由是什么？助手会得知。"),
    "card.said_since": Wording("The user has since said: {text}", "用户随后又说：{text}"),
    "card.edit": Wording("Edit", "修改"),
    "card.open": Wording("Open in Surecall", "在 Surecall 中打开"),
    "card.replaced": Wording("There is a newer card for this call.", "这次调用已有更新的卡片。"),
    "card.too_large": Wording("This call does not fit on a card: open it to see it.", "这次调用内容过多，请打开查看。"),
    "card.agent": Wording("Agent: {name}", "智能体：{name}"),
    "card.tenant": Wording("Tenant: {name}", "租户：{name}"),
    "card.user": Wording("Asked by: {name}", "发起人：{name}"),
    "card.request": Wording("Request: {text}", "请求：{text}"),
    "card.preview": Wording("Preview: {text}", "预览：{text}"),
    "card.preview_of": Wording("Preview, {name}: {text}", "预览，{name}：{text}"),
    "card.previous_preview": Wording(
        "⚠ The facts changed after an approval, so the earlier votes are void. Before: {text}",
        "⚠ 批准之后情况有变，之前的投票已作废。此前：{text}",
    ),
    "card.warning": Wording("⚠ {why}", "⚠ {why}"),
    "card.argument": Wording("• {name}: {value}", "• {name}：{value}"),
    "card.item": Wording("⚠ Item {number}, {value}: {why}", "⚠ 第 {number} 项，{value}：{why}"),
    "card.see_items": Wording("Open it to see what becomes of each item.", "各项的结果请打开查看。"),
    "card.not_given": Wording("not given", "未提供"),
    "card.runs_as": Wording("{given} (the tool gets {value})", "{given}（工具收到 {value}）"),
    "card.same_key": Wording("⚠ This operation already happened, at {time}.", "⚠ 这项操作已于 {time} 执行过。"),
    "card.same_arguments": Wording("⚠ The same call already ran, at {time}.", "⚠ 同样的调用已于 {time} 执行过。"),
    "card.earlier_arguments": Wording("Its arguments were: {text}", "当时的参数：{text}"),
    "card.limit": Wording(
        "Limit {name}: {used} of {most} used when it was asked. This adds {amount}.",
        "限额 {name}：提请时已用 {used}，上限 {most}，本次增加 {amount}。",
    ),
    "card.over_by": Wording("⚠ That is over by {amount}.", "⚠ 超出 {amount}。"),
    "card.edited": Wording("{name} changed {before} to {after}", "{name} 把 {before} 改为 {after}"),
    "card.count": Wording("{count} of {quorum} votes from {roles}", "{roles} 已投 {count} 票，需要 {quorum} 票"),
    "card.needed": Wording("Needed: {what}", "仍需：{what}"),
    "card.given": Wording("Given: {what}", "已有：{what}"),
    "card.from_roles": Wording("{quorum} from {roles}", "{roles} 的 {quorum} 票"),
    "card.to_confirm": Wording("the confirmation of {name}", "{name} 的确认"),
    "card.expires": Wording("Expires: {time}", "截止时间：{time}"),
    "card.approved_by": Wording("Approved by {names}.", "{names} 已批准。"),
    "card.rejected_by": Wording("Rejected by {names}.", "{names} 已拒绝。"),
    "card.happened_by": Wording("{names} said that it happened.", "{names} 确认已生效。"),
    "card.not_happened_by": Wording("{names} said that it did not happen.", "{names} 确认未生效。"),
    "card.queued_by": Wording(
        "A decision of {name} is queued, and not counted yet.", "{name} 的决定已排队，尚未计入。"
    ),
    "card.lost_by": Wording("A queued decision of {name} was not counted.", "{name} 排队中的决定未被计入。"),
    "card.refused_by": Wording("A queued decision of {name} was refused: {why}", "{name} 排队中的决定未被接受：{why}"),
    "card.happened": Wording("It is now known to have happened.", "现已确认生效。"),
    "card.not_happened": Wording("It is now known not to have happened.", "现已确认未生效。"),
    "card.expired": Wording("The time for a decision has run out.", "已超过处理期限。"),
    "card.withdrawn": Wording("It was withdrawn, and needs no decision.", "已撤回，无需处理。"),
    "card.ran": Wording("It has run.", "已执行。"),
    "card.submitted": Wording("It was submitted, and its result comes later.", "已提交，结果稍后送达。"),
    "card.outcome_unknown": Wording("It is not known whether it happened.", "无法确定是否已生效。"),
    "card.failed": Wording("It did not succeed.", "未能成功执行。"),
    # What someone who clicks on a card is told
    "click.counted": Wording("Counted. {follows}", "已计入。{follows}"),
    "click.refused": Wording("Your decision is not counted: {why}", "你的决定未被计入：{why}"),
    "click.queued": Wording(
        "No worker answered in time, so your decision was queued. The card shows what becomes of it.",
        "worker 未及时响应，你的决定已进入队列。后续结果见卡片。",
    ),
    "click.unknown": Wording(
        "It is not known whether your decision arrived. Sending it again is safe.",
        "无法确定你的决定是否已送达，可以放心重试。",
    ),
    "click.outsider": Wording("you are from another workspace or company.", "你属于其他工作区或企业。"),
    "click.unlinked": Wording(
        "you are linked to no account that could decide it. Ask for: surecall accounts link NAME --{service} {member}",
        "你没有关联可处理它的账号。请管理员执行：surecall accounts link NAME --{service} {member}",
    ),
    "click.lapsed": Wording("first sign in again, at {url}", "请先重新登录：{url}"),
    "click.no_reason": Wording("first write why you reject it.", "请先填写拒绝的理由。"),
    # Batches
    "batch_items": Wording("{count} × {tool}{totals}.", "{count} 项 {tool}{totals}。"),
    "batch_totals": Wording(", in all {totals}", "，合计 {totals}"),
    "batch_refused": Wording("Refused: {count}.", "另有 {count} 项未通过检查。"),
    "batch_repeats": Wording("Repeats: {count}.", "其中 {count} 项疑似重复。"),
    "batch_would_not_run": Wording("This is a dry run. No item would run.", "这是试运行。没有可执行的项。"),
    "batch_would_run": Wording("This is a dry run. It would run.", "这是试运行。正式运行时会直接执行。"),
    "batch_would_wait": Wording(
        "This is a dry run. It would wait for approval by {people}.", "这是试运行。正式运行时需要 {people} 批准。"
    ),
    "batch_failing": Wording(
        "Stopped, because most of the latest items failed. Mend the cause, then resume the batch.",
        "最近的大多数项都失败了，批次已停止。请排除原因后继续运行。",
    ),
    "batch_incomplete": Wording(
        "Only {stored} of the batch's {total} items arrived, so none ran.",
        "批次的 {total} 项中只收到 {stored} 项，因此均未执行。",
    ),
    "item_not_run": Wording("The batch stopped before this item ran.", "批次在执行这一项之前已停止。"),
    "item_dropped": Wording("{name} dropped this item, so it did not run.", "{name} 剔除了这一项，未执行。"),
    "item_duplicate": Wording(
        "Item {number} is the same operation, so this one does not run.", "与第 {number} 项是同一操作，因此不执行。"
    ),
    "item_alike": Wording("Item {number} has the same arguments.", "与第 {number} 项的参数相同。"),
    "item_ran_before": Wording("The same write already happened, at {time}.", "同样的写操作已于 {time} 执行过。"),
    "item_beyond": Wording('It goes beyond the limit "{name}".', "这一项超出限额“{name}”。"),
    "item_over_limit": Wording(
        'The items before it use up the limit "{name}". It runs only if some of those fail or are dropped.',
        "前面的项已用完限额“{name}”。只有其中一些失败或被剔除，这一项才会执行。",
    ),
    "items_only": Wording(
        "give either `items`, or the numbers of the items to `drop`", "请给出 items，或在 drop 中给出要剔除的项的序号"
    ),
    "no_such_item": Wording("item {number} does not wait for this decision", "第 {number} 项不在这次审批之中"),
    "items_added": Wording("an edit may drop or change items, but not add any", "修改可以剔除或更改各项，但不能新增"),
    "items_unmatched": Wording(
        "it is not clear which items were changed: drop items in one edit, and change them in another",
        "无法确定更改的是哪些项，请分两次分别剔除和更改",
    ),
    "item_fixed": Wording("it can be dropped, but not changed", "只能剔除，不能更改"),
    "no_items_left": Wording("no item would be left: reject the batch instead", "剔除后没有可执行的项，请直接拒绝"),
    "item": Wording("item {number}: {why}", "第 {number} 项：{why}"),
    # Why an audit does not verify
    "record_changed": Wording("record {number} was changed or removed", "第 {number} 条记录被修改或删除"),
    "records_lost": Wording(
        "the store lost the sealed records, and was recovered", "数据库丢失了已封印的记录，之后做过恢复"
    ),
    "erasure_unknown": Wording(
        "its words are gone, and Temporal knows of no erasure", "记录中的文字已消失，但 Temporal 中没有对应的清除"
    ),
    "records_rewritten": Wording(
        "the records were rewritten: they do not match the run's seal", "记录被整体改写，与封印不符"
    ),
    "records_cut": Wording("the records after {number} were removed", "第 {number} 条之后的记录被删除"),
    "records_removed": Wording("its records were removed", "它的记录被删除"),
    "parent_removed": Wording("the run that it worked for was removed", "它的上级运行被删除"),
    "run_field_changed": Wording("the run's {field} was changed", "运行的 {field} 被修改"),
    "message_changed": Wording(
        "the message of record {number} was changed or removed", "第 {number} 条记录的消息被修改或删除"
    ),
    "transcript_changed": Wording(
        "what record {number} stored for the model was changed or removed",
        "第 {number} 条记录为模型保存的内容被修改或删除",
    ),
    "message_added": Wording("a message was added that no record names", "多出了一条没有记录的消息"),
    "result_changed": Wording(
        "the stored result of record {number} was changed or removed", "第 {number} 条记录保存的结果被修改或删除"
    ),
    "seal_not_yet": Wording("the run is still open", "运行结束时才会生成封印"),
    "seal_missing": Wording("the run ended without one", "运行结束时没有留下封印"),
    "run_unknown_to_temporal": Wording(
        "this Temporal namespace does not know the run", "Temporal 的这个命名空间中没有这次运行"
    ),
    "history_expired": Wording(
        "the run's history has expired in Temporal, unless it is in another namespace",
        "这次运行在 Temporal 中的历史已过期（或位于其他命名空间）",
    ),
    "temporal_unreachable": Wording("Temporal is out of reach", "无法连接 Temporal"),
    # One field's value
    "must_satisfy": Wording("must satisfy {keyword}: {rule}", "必须满足 {keyword}：{rule}"),
    "must_be": Wording("must be {wanted}, not {given}", "必须是 {wanted}，不能是 {given}"),
    "must_be_iso": Wording("must be an ISO date such as {example}", "必须是 {example} 这样的日期"),
    "out_of_range": Wording("the number is out of range", "数值超出范围"),
    "would_be_rounded": Wording(
        "the number would be rounded: give at most 15 significant digits", "这个数会被舍入，请最多给出 15 位有效数字"
    ),
    "unknown_mask": Wording(
        "this mask names no value that belongs here. Send the mask as it is shown, or the value.",
        "这个掩码不对应此处的任何值。请保持掩码原样，或输入完整的值。",
    ),
}

# By pydantic's type of error. Its own message is the English one.
_IN_CHINESE = {
    "missing": "此项必填",
    "greater_than_equal": "不能小于 {ge}",
    "less_than_equal": "不能大于 {le}",
    "greater_than": "必须大于 {gt}",
    "less_than": "必须小于 {lt}",
    "multiple_of": "必须是 {multiple_of} 的倍数",
    "string_too_short": "至少 {min_length} 个字符",
    "string_too_long": "最多 {max_length} 个字符",
    "string_pattern_mismatch": "必须符合格式 {pattern}",
    "too_short": "至少 {min_length} 项",
    "too_long": "最多 {max_length} 项",
    "decimal_max_places": "最多 {decimal_places} 位小数",
    "decimal_max_digits": "最多 {max_digits} 位数字",
    **dict.fromkeys(("enum", "literal_error"), "必须是 {expected}"),
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "必须是整数"),
    **dict.fromkeys(("float_type", "float_parsing", "decimal_type", "decimal_parsing"), "必须是数字"),
    **dict.fromkeys(("date_type", "date_parsing", "date_from_datetime_parsing"), "不是有效的日期"),
    **dict.fromkeys(("datetime_type", "datetime_parsing", "datetime_from_date_parsing"), "不是有效的时间"),
}
WORDINGS |= {f"value.{kind}": Wording("{text}", chinese) for kind, chinese in _IN_CHINESE.items()}
