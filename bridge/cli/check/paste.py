"""The entry for a desktop client's config. Such a client has a short PATH, and starts in a folder of its own."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence

from bridge import NAME
from bridge.cli.check.secrets import without_secrets
from bridge.cli.options import flag
from bridge.cli.settings.file import ConfigFile
from bridge.config import FileSettings, ListenerSettings, ServerSettings
from bridge.protocol.raw import Json

_NOT_PASSED_ON = {flag(name) for model in (FileSettings, ListenerSettings) for name in model.model_fields}


def desktop_block(server: ServerSettings, title: str, words: Sequence[str], file: ConfigFile | None) -> Json:
    """`words` are those that `check` was given, up to any --."""
    arguments = list(_for_stdio(words))
    if file:
        arguments += ["--config", str(file.path), *(["--server", server.name] if server.name else [])]
    if server.command and not (file and (server.name or "command" in file.top)):
        program, *rest = server.command
        if server.cwd is None and any(os.path.exists(word) and not os.path.isabs(word) for word in rest):
            arguments += ["--cwd", os.getcwd()]
        arguments += ["--", os.path.abspath(found) if (found := shutil.which(program)) else program, *rest]
    installed = os.path.splitext(os.path.basename(sys.argv[0]))[0] == NAME
    command, *first = [os.path.abspath(sys.argv[0])] if installed else [sys.executable, "-m", "bridge"]
    # The entry may go into the very file that it reads, beside the one that it names.
    key = f"{server.name}-bridged" if file and file.is_desktop else server.name or title
    return {"mcpServers": {key: {"command": command, "args": [*first, "stdio", *without_secrets(arguments)]}}}


def _for_stdio(words: Sequence[str]) -> Iterator[str]:
    for before, word in zip(["", *words], words, strict=False):
        if before not in _NOT_PASSED_ON and word.partition("=")[0] not in (*_NOT_PASSED_ON, "--json"):
            yield os.path.abspath(os.path.expanduser(word)) if before == "--cwd" or _names_a_file(before) else word


def _names_a_file(word: str) -> bool:
    return word.startswith("--") and word.endswith("-file")
