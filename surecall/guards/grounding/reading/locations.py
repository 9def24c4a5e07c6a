"""URLs and paths."""

import re

from surecall.guards.grounding.characters import IN_WORD, UNSPACED
from surecall.guards.grounding.reading.token import FULL_STOP, Read, Token
from surecall.guards.grounding.spelling import spelling

# Chinese text can follow a path with no space. It counts as part of the path only at the start of a name, or before
# an extension.
_PROSE = "(?<!新建)文件夹|目录|这个|那个|[下里中]面?的|复制|拷贝|移动|[移挪]到|删[掉除了]|改名|重命名|发给"
_CHINESE_NAME = (
    rf"(?<=[/\\=_#-])[{UNSPACED}](?:(?!{_PROSE})[{UNSPACED}])*+"
    rf"|(?<!\.[a-z]{{2}})(?<!\.[a-z]{{3}})(?<!\.[a-z]{{4}})(?:(?!{_PROSE}|[和与及或到为成])[{UNSPACED}]){{1,20}}+"
    rf"(?=[0-9{UNSPACED}]{{0,20}}+\.[A-Za-z])"
)
_INNER = rf"(?!{FULL_STOP})[.:=?!]++(?=[{IN_WORD}/\\*%])"  # at the end of a path, these marks belong to the sentence
_BRACKETS = rf"\([{IN_WORD}.,-]{{1,60}}\)|\{{[{IN_WORD},]{{1,60}}\}}|\[[{IN_WORD}]{{0,60}}\]"
_PIECE = rf"[{IN_WORD}/~@%+&#$-]++|\\|{_CHINESE_NAME}|{_INNER}|{_BRACKETS}|'(?![sS]\b)(?=[{IN_WORD}])"
_GLOB = r"(?<=[/\\])\*\*?|(?<!\*)\*(?!\*)|(?<=[/\\])\.\.?(?=\s)"
_SPACED_FOLDER = r"\\ |(?: (?:[A-Z][A-Za-z0-9]{1,30}|\([a-z0-9]{1,8}\))){1,3}(?=[/\\])"  # C:\Program Files\App

_ROOT = r"(?:~|\.\.?|\$[A-Z_]{1,30})?/|[A-Za-z]:[\\/]|\\\\|\.\.?\\"
_PATH = re.compile(
    rf"(?<![{IN_WORD}/<])(?!(?<=[{UNSPACED}])/[{UNSPACED}])(?:{_ROOT})(?=[{IN_WORD}{UNSPACED}.*~$@])"
    rf"(?:{_SPACED_FOLDER}|{_PIECE}|{_GLOB})++"
)
_URL = re.compile(
    r"(?:[A-Za-z][A-Za-z0-9+]{0,30}://|(?:[A-Za-z0-9-]{1,63}+\.){1,8}+[A-Za-z]{2,24}+(?::[0-9]{1,5})?(?=/|\?\w+=)"
    r"|git@[a-z0-9.-]{1,100}:)"
    rf"(?:{_PIECE}|{_GLOB}|[,;](?![a-z]{{2,10}}://)(?=[{IN_WORD}])|=)++"
)
_ONE_PATH = rf"(?:{_ROOT})[^\s/](?:(?![:,.;] | [/~-])[^\n\"'`」》，。]){{0,1000}}+"
_QUOTED_PATH = re.compile(rf"(?<=[\"'`「《]){_ONE_PATH}(?=[\"'`」》])")
_ONLY_A_PATH = re.compile(_ONE_PATH)
_HOST = re.compile(r"(?:[a-z0-9-]++\.)++[a-z]{2,}+(?:[:/?].*)?")


def read_location(text: str, at: int) -> Read:
    found = _QUOTED_PATH.match(text, at) or _URL.match(text, at) or _PATH.match(text, at)
    if found is None:
        return None
    word = spelling(found[0])
    return [Token(word, web_readings(word) or (word.replace("\\ ", " "),))], found.end()


def is_one_path(field: str) -> bool:
    """Whether a whole field is one path. In a field, a path may have spaces without being in quotes."""
    return _ONLY_A_PATH.fullmatch(field) is not None


def web_readings(word: str) -> tuple[str, ...]:
    """Returns a URL's other forms, since people may leave out the `https://` that a tool asks for, or the reverse."""
    if word.startswith(("https://", "http://")):
        return (word.partition("://")[2],)
    return (f"https://{word}", f"http://{word}") if _HOST.fullmatch(word) else ()
