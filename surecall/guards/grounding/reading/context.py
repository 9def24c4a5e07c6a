"""Using nearby words to interpret digits: `users 101,102` are two ids, and `$101,102` is one amount."""

import re

_CODES = "usd|eur|gbp|cny|rmb|jpy|hkd|twd|cad|aud|nzd|sgd|chf|inr|krw|sek|nok|dkk|pln|czk|rub|brl|mxn|zar|aed|thb"
CURRENCY_SIGN = rf"(?:(?:us|hk|nt|[acsr])?\$|[€£¥₹₩₽]|(?:{_CODES})(?![a-z]))"
CURRENCY_AFTER = (
    rf"(?:(?:{_CODES}|dollars?|bucks?|euros?|pounds?|yuan|yen|rupees?|francs?|kr)(?![a-z0-9])"
    r"|[$€£¥₹₩₽](?! ?[0-9])|[美欧港日澳加]?[元圆]|块|英镑|美金|港币|人民币)"
)
_THING = (
    "user|customer|client|member|employee|order|invoice|ticket|issue|case|item|product|account|record|row|room"
    "|payment|booking|task|job|message|post|line|page|port|seat|number|id|uid|pr"
)
LABEL = rf"(?:{_THING}|no|nr|num|ref)"
"""A word that says what a number is, and is no part of it."""
CHINESE_LABEL = "(?:用户|客户|会员|员工|订单|工单|发票|商品|记录|房间|任务|端口|[编单账帐工学序]号)"

_WINDOW = 40


def _before(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?:{words})(?: (?:is|are|was|of|me|him|her|them|at|on)\b|[是为了给]|[ :=#\"'(\[])*\Z", re.I)


_MONEY = _before(rf"(?<![a-z]){CURRENCY_SIGN}|人民币")
_AMOUNT = _before(
    r"(?<![a-z])(?:pay|paid|refund|transfer|send|wire|charge|deposit|withdraw|amount|total|sum|price|costs?|balance"
    r"|budget|salary|fee|limit|worth)|转账?|付款?|退款?|汇款?|充值|金额|余额|价格|总计|合计|预算|工资"
)
_SEVERAL = _before(rf"(?<![a-z])(?:(?:{_THING})s|delete|remove|block|ban)|{CHINESE_LABEL}(?:id|号)?|删除")
_ONE = _before(rf"(?<![a-z]){LABEL}\.?|#")
_ACCOUNT = _before(
    r"(?<![a-z])(?:(?:phone|mobile|cell|tel|fax|card|account|acct)(?: number| no)?\.?|call|dial|text|sms)"
    r"|(?:电话|手机|座机|传真)(?:号码?)?|[卡账帐]号|账户|银行卡|拨打|致电"
)
_MONEY_AFTER = re.compile(f" ?{CURRENCY_AFTER}", re.IGNORECASE)


def is_money(text: str, start: int, end: int) -> bool:
    return precedes_currency(text, end) or _MONEY.search(text, max(0, start - 8), start) is not None


def precedes_currency(text: str, at: int) -> bool:
    return _MONEY_AFTER.match(text, at) is not None


def follows_amount_word(text: str, at: int) -> bool:
    return _follows(_AMOUNT, text, at)


def follows_list_word(text: str, at: int) -> bool:
    return _follows(_SEVERAL, text, at)


def follows_label(text: str, at: int) -> bool:
    return _follows(_ONE, text, at) or follows_list_word(text, at)


def follows_account_word(text: str, at: int) -> bool:
    return _follows(_ACCOUNT, text, at)


def _follows(words: re.Pattern[str], text: str, at: int) -> bool:
    return at > 0 and words.search(text, max(0, at - _WINDOW), at) is not None
