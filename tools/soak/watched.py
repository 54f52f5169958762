"""The bridge's own command, which also describes itself on SIGUSR1: `watched.py FOLDER WORDS...`."""

import asyncio
import ctypes
import gc
import json
import os
import signal
import sys
from pathlib import Path

from bridge.budget import Budget
from bridge.cli.main import main


def describe(number, frame):
    gc.collect()
    # The bridge lets glibc keep 32 MiB of free memory, which a few large calls fill at any point of a run.
    ctypes.CDLL(None).malloc_trim(0)
    tasks = [task.get_coro().__qualname__ for task in asyncio.all_tasks()]
    held = sum(each.held for each in gc.get_referrers(Budget) if type(each) is Budget)
    draft = Path(sys.argv[1], f"{os.getpid()}.draft")
    draft.write_text(json.dumps({"tasks": tasks, "blocks": sys.getallocatedblocks(), "held": held}))
    draft.replace(draft.with_suffix(".census"))


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, describe)
    sys.exit(main(sys.argv[2:]))
