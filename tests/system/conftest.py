import subprocess
import sys
import textwrap
from contextlib import suppress

import psutil
import pytest


@pytest.fixture
def program():
    """Starts Python source as a process with three pipes, and ends it after the test."""
    started = []

    def start(source, *arguments, before=(), **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*before, sys.executable, "-c", textwrap.dedent(source), *arguments]
        started.append(subprocess.Popen(command, **pipes | options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        with suppress(BrokenPipeError), process:
            pass


@pytest.fixture
def alive():
    def check(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return check
