"""`surecall migrate` in a process that is killed in the middle."""

import os
import signal
import subprocess
import sys

_PROGRAM = """
import os, signal, sys
from sqlalchemy import Engine, event
from surecall.cli import main

words, left = sys.argv.pop(), int(sys.argv.pop())

@event.listens_for(Engine, "after_execute")
def count(connection, statement, *_):
    global left
    if not (left := left - (words in str(statement))):
        os.kill(os.getpid(), signal.SIGKILL)

main()
"""


def migrate_until_killed(database_url, words, times=1):
    """It dies once it has run that many statements that have these words."""
    command = [sys.executable, "-c", _PROGRAM, "migrate", str(times), words]
    ended = subprocess.run(command, env={**os.environ, "SURECALL_DATABASE_URL": database_url}, check=False)
    assert ended.returncode == -signal.SIGKILL
