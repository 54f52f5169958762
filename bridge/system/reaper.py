"""A program that ends the bridge's children if the bridge is killed outright.

It reads lines of "MARK PID" (a tree exists; 0 while it is starting) and "MARK" (it is gone), and acts at the end of
its input. It idles for as long as the bridge runs, so it imports nothing until then. Its arguments are the import path.
"""

import sys

assert sys.platform != "win32"


def main() -> None:
    roots: dict[str, int] = {}
    for line in sys.stdin:
        if not line.endswith("\n"):  # half a number would name someone else's process
            break
        mark, _, root = line.strip().partition(" ")
        if root:
            roots[mark] = int(root)
        else:
            roots.pop(mark, None)
    if roots:
        sys.path[:] = sys.argv[1:]
        _end(roots)


def _end(roots: dict[str, int]) -> None:
    import signal
    import time

    from bridge.system.tree import Tree, survey

    trees = [Tree(mark) for mark in roots]
    for tree in trees:
        if roots[tree.mark]:
            tree.plant(roots[tree.mark])

    # The children's input ended with the bridge, so the first step only waits.
    for number, seconds in ((0, 0.5), (signal.SIGTERM, 2), *[(signal.SIGKILL, 0.1)] * 10):
        for tree in trees:
            tree.send(number)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            survey(trees)
            if not any(tree.groups for tree in trees):
                return
            time.sleep(0.05)


if __name__ == "__main__":
    main()
