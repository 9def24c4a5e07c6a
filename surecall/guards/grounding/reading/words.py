"""Ids, mail addresses, host names and plain words, all of which are written without spaces."""

import re

from surecall.guards.grounding.characters import IN_WORD, UNSPACED
from surecall.guards.grounding.reading.context import LABEL, follows_list_word
from surecall.guards.grounding.reading.locations import web_readings
from surecall.guards.grounding.reading.token import JOINT, WORD, Read, Reading, Token, number_readings
from surecall.guards.grounding.spelling import spelling

_LOCAL_PART = rf"[{IN_WORD}](?:[{IN_WORD}'%+&.-](?<!\.\.)){{0,63}}+"
_ADDRESS = re.compile(rf"{_LOCAL_PART}@[{IN_WORD}]++(?:(?=[.-]){JOINT}[{IN_WORD}]++)*+(?!@)")
_WORD = re.compile(
    rf"(?:(?<![{IN_WORD}.])(?:@|::|\*?\.(?=[a-z])))?{WORD}"
    rf"(?:(?!:[0-9]{{1,4}}[-/:][0-9]{{1,2}}(?![0-9A-Fa-f]|:[0-9A-Fa-f]{{2}}:))(?::{{1,3}}{WORD}){{2,}}+"  # arn:aws:s3
    rf"|::{WORD}"
    rf"|(?<=[0-9]):[0-9]{{1,2}}(?![{IN_WORD}{UNSPACED}.,])(?<![A-Za-z][0-9]:[0-9])(?<![A-Za-z][0-9]:[0-9]{{2}})"  # 16:9
    rf"|(?:\+\+|(?<=\b[A-Za-z])#)(?![{IN_WORD}])|[-_./]\*(?!\*)(?:\.{WORD})?|/(?![{IN_WORD}{UNSPACED}/]))?"
)
_PORT = re.compile(rf":[0-9]{{2,5}}(?![{IN_WORD}])")
_IP_ADDRESS = re.compile(r"(?:[0-9]{1,3}\.){3}[0-9]{1,3}")
_LABELLED = re.compile(rf"(?:(?![A-Z]{{4}})(?i:{LABEL})-|(?i:no|nr|num|ref|id)\.|(?i:id)(?=[0-9]))([A-Za-z]*+[0-9]++)")
_ALIKE = re.compile(r"([a-z]++[-_]?)[0-9]++(?:[-/+.]\1[0-9]++)++")
_NUMBERS = re.compile(r"[0-9]++(?:/[0-9]++)++")
_HYPHENATED_DIGITS = re.compile(r"(?=.{11})[0-9]{2,}+(?:-[0-9]{2,}+){2,}+")
_VERSION = re.compile(r"v[0-9]++(?:\.[0-9]++)++")


def read_word(text: str, at: int) -> Read:
    found = _ADDRESS.match(text, at) or _WORD.match(text, at)
    if found is None:
        return None
    word = spelling(found[0])
    if word.isalnum() and not word.startswith("id"):
        return [Token(word)], found.end()
    if _NUMBERS.fullmatch(word) and len(set(map(len, word.split("/")))) == 1 and follows_list_word(text, at):
        return [Token(part, number_readings(part)) for part in re.split("(/)", word)], found.end()
    readings = (*_values_in(found[0], word), *web_readings(word))
    if (web_readings(word) or _IP_ADDRESS.fullmatch(word)) and (port := _PORT.match(text, found.end())):
        return [Token(word + port[0], (word, *web_readings(word + port[0])))], port.end()
    return [Token(word, readings)], found.end()


def _values_in(written: str, word: str) -> tuple[Reading, ...]:
    if labelled := _LABELLED.fullmatch(written):  # user-42 and No.42, but not ORD-42
        return (spelling(labelled[1]), *number_readings(labelled[1]))
    if alike := _ALIKE.fullmatch(word):  # ORD1/ORD2
        return tuple(re.findall(f"{alike[1]}[0-9]+", word))
    if _HYPHENATED_DIGITS.fullmatch(word):  # 123-45-6789
        return (word.replace("-", ""),)
    if word.startswith("@") or _VERSION.fullmatch(word):
        return (word[1:],)
    return (word[:-1],) if word.endswith("/") else ()
