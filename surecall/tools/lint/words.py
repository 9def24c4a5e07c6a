"""The English and Chinese wording that the linter goes by."""

import re

from surecall._utils.text import spell_out


def _any(english: str, chinese: str) -> re.Pattern[str]:
    """Whole English words, or Chinese anywhere. `\\b` would not do: a Chinese character counts as a letter."""
    return re.compile(rf"(?<![a-z])(?:{english})(?![a-z])|{chinese}", re.IGNORECASE)


WHEN_TO_USE = _any(
    r"when(?:ever)?|useful|ideal for|best for|good for|if (?:the |a )?(?:user|customer|you|someone|asked)"
    r"|(?:use|call|invoke)(?: this| it| me)?(?: tool| function)?(?: only)? (?:to|for|if|before|after|first|instead)"
    r"|use (?:this|it)|used (?:to|for)|for (?:questions|requests)",
    r"用于|用来|适用|适合|使用场景|(?:当|需要|想)[^。]{1,60}时|时[，,]?\s?(?:请|可|才)?(?:使用|调用|用)|如果用户|[前后]先?(?:使用|调用)",
)
ANYTHING = _any(
    r"(?:do|does|handles?|manages?) (?:anything|everything)|(?:all|general|multi)[- ]purpose tool"
    r"|(?:performs?|does|do|handles?|executes?|runs?) (?:any|all|every)(?: kinds? of)?"
    r"(?: \w+)? (?:operation|action|task)s?",
    r"万能|(?:执行|处理|完成)(?:任意|任何|所有|一切)[^，。]{0,4}(?:操作|任务|事)",
)
# Many tools describe a parameter in their own text, as "name: …".
PARAMETER_NOTE = re.compile(r"`(\w+)`[^`\n]*|\b(\w+)(?: \([^)\n]*\))?[:：].*")
SELECTOR = re.compile(r"(?:action|operation|op|command|cmd|method|mode|task|操作|动作)(?: type| name|类型)?")
_JOBS = [
    _any("get|read|list|query|search|find|view|fetch|look ?up", "查"),
    _any("create|add|insert|post|book", "创建|新建|新增|添加"),
    _any("update|edit|modify|set|put|patch|write", "更新|修改|编辑"),
    _any("delete|remove|drop|cancel", "删除|移除|取消"),
    _any("send|email|notify|export", "发送|通知|导出"),
    _any("pay|refund|transfer", "支付|退款|转账"),
]

# The last word of a name says what it holds: `max_price` is a price, and `price_id` is not.
QUANTITY_NAME = _any(
    r"(?:amount|price|cost|fee|budget|salary|income|balance|timeout|duration|delay|interval|ttl|timestamp|distance"
    r"|radius|height|width|weight|mass|speed|velocity|temperature|pressure|area|volume|file size)"
    r"(?: min| max| limit)?$",
    r"(?:金额|价格|时长|距离|重量|温度)$",
)
QUANTITY_TEXT = _any(
    r"^(?:the )?(?:amount of money|price|duration|distance|timeout|temperature)|how (?:long|far|heavy)",
    r"(?:金额|价格|单价|费用|预算|时长|间隔|超时时间|距离|半径|重量|体重|身高|温度|面积|速度)(?:$|[。，,（(])",
)
_UNITS = (
    r"(?:milli|micro|nano)?seconds?|secs?|ms|minutes?|mins|hours?|hrs?|days?|weeks?|months?|years?|unix|epoch"
    r"|(?:kilo|centi|milli|nano)?(?:met(?:er|re)|gram|lit(?:er|re))s?|[kcmn]ms?|beats|[km]g|ml|miles?|feet|foot|ft|inch(?:es)?"
    r"|pounds?|lbs?|ounces?|ton(?:ne)?s?|gallons?|acres?|hectares?|mph|kph|celsius|fahrenheit|kelvin|degrees?|pascals?"
    r"|atm\w*|psi|bar|pixels?|px|(?:kilo|mega|giga)?bytes?|[kmgt]i?b|percent(?:age)?|points|tokens|characters"
    r"|dollars?|cents?|euros?|yuan|yen|usd|eur|gbp|cny|rmb|jpy|currency|units?"
)
_CHINESE_UNITS = (
    r"单位|[秒天周米克斤吨升帕元℃°%$€£¥￥]|分钟|小时|个月|公里|英里|英[尺寸]|摄氏|华氏|像素|字节|百分|人民币"
)
UNIT = _any(
    rf"{_UNITS}|in [a-z]{{1,2}}|[a-z]/[a-z]|(?<= )[smg](?![\w'])|\([a-z]{{1,3}}\)",
    rf"{_CHINESE_UNITS}|[（(][年月日分度][）)]",
)
UNIT_IN_PROSE = _any(rf"in (?:{_UNITS})", "单位")
CURRENCY = re.compile(r"currency|\bccy\b|币", re.IGNORECASE)
UNIT_PARAMETER = re.compile(r"units?(?![a-z])|currenc|单位|币", re.IGNORECASE)
COUNTED = _any(
    r"number of|how many|count|rating|scale|year|month|sampling|randomness|ratio"
    r"|between \d+\D{0,20} and \d+|\d+ ?(?:-|to) ?\d+",
    r"数量|[人次个天]数|年份|月份|评分|权重|比例|\d[到至]\d",
)
CODE = re.compile(r"-?\d{1,2}|[A-Za-z]\d?|(?!on|no|up|in|ok|to|id)[a-z]{2}|[b-df-hj-np-tv-xz]{4,}", re.IGNORECASE)
WELL_KNOWN_CODES = _any(
    r"lang(?:uage)?|locale|country|region|units?|size|format|protocol|scheme|flag", "语言|国家|地区|单位|尺码|格式"
)

_OPEN_LIST = _any(
    r"e\.?g|such as|for (?:example|instance)|examples?|like|etc|format(?:ted)?", r"如|等(?!级|待)|格式|\.\.\.|…"
)
_CLOSED_LIST = _any(
    r"(?:one of|either|(?:options|choices|(?:valid|allowed|possible|supported|accepted) values)(?: are|:))"
    r"[^.]*(?:,| or |\|)[^.]*",
    r"(?:可选值?|可选项|取值|只能是|必须是)[为是有：:\s]*[^。，,：:]{1,12}[、或/]",
)
_QUOTED_CHOICE = re.compile(
    r"""['"“‘`][\w -]{1,20}['"”’`][^.。'"]{0,30}(?:\bor\b|或者?)\s*['"“‘`][\w -]{1,20}['"”’`]"""
)
_BARE_CHOICE = re.compile(
    r"(?:^|[:：(（])\s*[\w-]{1,15}?(?:(?:, |、)[\w-]{1,15})*(?:,? or |或|\s?\|\s?|、)[\w-]{1,15}\s*(?:[.。)）]|$)"
)


def lists_choices(text: str) -> bool:
    """Whether a description names all the values that there are, rather than some examples."""
    if _OPEN_LIST.search(text):
        return False
    bare = _BARE_CHOICE.search(text)
    # "ID or name" tells of two kinds of value. Without a colon or a bracket, it takes three words to make a list.
    is_list = bare and (bare[0][0] in ":：(（" or bare[0].count(",") + bare[0].count("、") > 1 or ", " in bare[0])
    return bool(_CLOSED_LIST.search(text) or _QUOTED_CHOICE.search(text) or is_list)


def jobs(text: str) -> list[re.Pattern[str]]:
    """The kinds of job that a text names."""
    return [job for job in _JOBS if job.search(spell_out(text))]
