"""Log lines, plain or JSON, that carry the ids of their run and call."""

import contextlib
import json
import logging
import math
import re
import sys
import sysconfig
from collections.abc import Iterator
from datetime import UTC, datetime

from surecall.codec.failures import unreadable_behind
from surecall.telemetry import core_logs, step
from surecall.telemetry.settings import TelemetrySettings

# Characters that could control a terminal, start a new line, or reverse the text's direction.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_IN_PLAIN_LINES = ("tenant", "workflow_id", "call_id", "repeat_of", "error")
_STDLIB = sysconfig.get_path("stdlib")


@contextlib.contextmanager
def to_stderr(settings: TelemetrySettings) -> Iterator[None]:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Json() if settings.log_format == "json" else _Plain())
    handler.addFilter(_is_wanted)
    handler.addFilter(_missing_codec_in_one_line)
    if settings.log_format == "json":
        core_logs.forward_to_python()
    root = logging.getLogger()
    handlers, level = root.handlers, root.level
    root.handlers = [handler]
    root.setLevel(settings.log_level.upper())
    logging.captureWarnings(True)
    try:
        yield
    finally:
        logging.captureWarnings(False)
        root.handlers = handlers
        root.setLevel(level)


def _is_wanted(record: logging.LogRecord) -> bool:
    """Drops libraries' records below WARNING, which hold URLs and request bodies, unless their logger was given a
    level.
    """
    package, path = record.name.partition(".")[0], record.pathname
    is_library = "site-packages" in path or "dist-packages" in path or path.startswith(_STDLIB)
    if record.levelno >= logging.WARNING or package == "surecall" or not is_library:
        return True
    return package != "root" and any(logging.getLogger(name).level for name in (package, record.name))


def _missing_codec_in_one_line(record: logging.LogRecord) -> bool:
    """Shortens the SDK's log of a missing codec to one line, since its traceback adds nothing."""
    if record.exc_info and (unreadable := unreadable_behind(record.exc_info[1])):
        record.msg, record.args, record.exc_info, record.exc_text = str(unreadable), (), None, None
    return True


def _escaped(text: str) -> str:
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


class _Formatter(logging.Formatter):
    def fields(self, record: logging.LogRecord) -> dict[str, object]:
        """The ids, and what was passed as `extra`."""
        here = step.current.get()
        extra = {name: _scalar(value) for name, value in vars(record).items() if name not in _STANDARD}
        return {**(here.ids if here else {}), **extra}

    def traceback(self, record: logging.LogRecord) -> str:
        return step.masked(self.formatException(record.exc_info)) if record.exc_info else ""


def _scalar(value: object) -> object:
    is_plain = value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_plain else step.masked(str(value))


class _Json(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": step.masked(record.getMessage()),
        }
        line |= {name: value for name, value in self.fields(record).items() if name not in line}
        if tracing := sys.modules.get("opentelemetry.trace"):
            span = tracing.get_current_span().get_span_context()
            if span.is_valid:
                line |= {"trace_id": f"{span.trace_id:032x}", "span_id": f"{span.span_id:016x}"}
        if traceback := self.traceback(record):
            line["exception"] = traceback
        return _escaped(json.dumps(line, ensure_ascii=False))


class _Plain(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = self.fields(record)
        named = "".join(f" {name}={fields[name]}" for name in _IN_PLAIN_LINES if name in fields)
        time = self.formatTime(record, "%Y-%m-%d %H:%M:%S")
        first = f"{time} {record.levelname} {record.name}: {step.masked(record.getMessage())}{named}"
        return "\n    ".join(map(_escaped, [first, *self.traceback(record).splitlines()]))
