"""The command line."""

import argparse
import sys
from collections.abc import Sequence
from functools import partial

from bridge import NAME, __version__
from bridge.cli.options import UsageError, add_flags, read
from bridge.config import ENV_PREFIX, Limits, ListenerSettings, LoginSettings, LogSettings, ServerSettings
from bridge.system import logs, runtime
from bridge.system.init import fork_if_init

_ABOUT = "Lets an MCP client of any revision reach an MCP server of any revision. It finds both by itself."
_EXAMPLES = f"""\
examples:
  {NAME} serve https://old.example/mcp          in front of a server, for clients of both eras
  {NAME} serve --port 8080 -- npx some-server   the same for a stdio server
  {NAME} stdio https://new.example/mcp          launched by a desktop client
  {NAME} stdio -- python server.py
  {NAME} login https://new.example/mcp          log in ahead of time, from a terminal

Every option can also come from the environment: --log-level is {ENV_PREFIX}LOG_LEVEL.
"""
_COMMANDS = {
    "serve": "Listen on HTTP: /mcp for clients of both eras, and /sse for those of 2024-11-05",
    "stdio": "Talk on stdin and stdout to the client that launched the bridge",
    "login": "Log in to a protected server, and store the login for later runs",
    "logout": "Revoke and remove what is stored for a server",
}
_BRIDGING = ("serve", "stdio")


def _parser() -> argparse.ArgumentParser:
    style = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(NAME, description=_ABOUT, epilog=_EXAMPLES, formatter_class=style)
    parser.add_argument("--version", action="version", version=f"{NAME} {__version__}")
    commands = parser.add_subparsers(dest="mode", metavar="COMMAND", required=True, title="commands")
    for name, about in _COMMANDS.items():
        command = commands.add_parser(
            name,
            help=about,
            description=about + ".",
            usage=f"{NAME} {name} [options] {'(URL | -- COMMAND [ARGUMENT ...])' if name in _BRIDGING else 'URL'}",
            epilog=_EXAMPLES,
            formatter_class=style,
            allow_abbrev=False,
        )
        command.add_argument("url", nargs="?", metavar="URL", help="The server's address, on any HTTP transport")
        if name == "serve":
            add_flags(command, "listener", ListenerSettings, ListenerSettings.model_fields)
        skipped = {"name", "url", "command", *Limits.model_fields, *LoginSettings.model_fields}
        own = [each for each in ServerSettings.model_fields if each not in skipped]
        add_flags(command, "server", ServerSettings, own if name in _BRIDGING else ["header", "ca_file"])
        add_flags(command, "login", LoginSettings, LoginSettings.model_fields)
        add_flags(command, "log", LogSettings, LogSettings.model_fields)
        add_flags(command, "limits", Limits, Limits.model_fields if name in _BRIDGING else ["connect_timeout"])
    return parser


def _parse(words: Sequence[str]) -> argparse.Namespace:
    split = words.index("--") if "--" in words else len(words)
    arguments, unknown = _parser().parse_known_args(words[:split])
    arguments.command = words[split + 1 :]
    if arguments.url and "://" not in arguments.url:
        raise UsageError("a URL starts with http:// or https://, and a command goes after --")
    if arguments.command and arguments.mode not in _BRIDGING:
        raise UsageError(f"{arguments.mode} takes a server's URL, since a command needs no login")
    if unknown:  # without their values, which may be secrets
        flags = [word.partition("=")[0] for word in unknown if word.startswith("-")]
        raise UsageError(f"unknown option {flags[0]}. See --help" if flags else "give one URL, or -- and a command")
    return arguments


def main(words: Sequence[str] | None = None) -> int:
    fork_if_init()
    try:
        arguments = _parse(sys.argv[1:] if words is None else words)
        server = read(ServerSettings, arguments)
        logs.configure(read(LogSettings, arguments).log_level)
        # Each command loads only what it uses.
        if arguments.mode == "serve":
            from bridge.cli.serve import serve

            return runtime.run(partial(serve, read(ListenerSettings, arguments), [server]))
        if arguments.mode == "stdio":
            from bridge.cli.stdio import stdio

            return runtime.run(partial(stdio, server))
        from bridge.cli.login import log_in, log_out

        return runtime.run(partial(log_in if arguments.mode == "login" else log_out, server))
    except UsageError as error:
        print(f"{NAME}: {error}", file=sys.stderr)
        return 2
    finally:
        logs.flush()
