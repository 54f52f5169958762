"""`make docs`: rewrites the tables that come from the code. Each stands between two comments that name it."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from bridge import config
from bridge.cli.options import flag
from bridge.protocol.revisions import REVISIONS, Feature

DOCS = Path(__file__).parent
_MARKED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    header = list(header)
    lines = [f"| {' | '.join(cell.replace('|', '&#124;') for cell in row)} |\n" for row in (header, *rows)]
    return lines[0] + "|" + "---|" * len(header) + "\n" + "".join(lines[1:])


def _shown(name: str, default: object) -> str:
    if default in (None, (), {}) or default is False:
        return ""
    if name.endswith("_bytes") and isinstance(default, int):
        return f"{default} ({default / config.MIB:g} MiB)"
    return f"`{default}`" if isinstance(default, str) else str(default)


def _settings(model: type, wanted: Callable[[str], bool] = lambda name: True) -> str:
    rows = [
        (f"`{flag(name)}`", _shown(name, field.get_default(call_default_factory=True)), field.description or "")
        for name, field in model.model_fields.items()
        if wanted(name)
    ]
    return _table(("Flag", "Default", "Meaning"), rows)


def _features() -> str:
    rows = [
        (feature.value, *("yes" if each.has(feature) else "" for each in REVISIONS.values())) for feature in Feature
    ]
    return _table(("Feature", *REVISIONS), rows)


TABLES: dict[str, Callable[[], str]] = {
    "features": _features,
    "limits": lambda: _settings(config.Limits, lambda name: name.startswith("max_")),
    "timeouts": lambda: _settings(config.Limits, lambda name: not name.startswith("max_")),
    "listener": lambda: _settings(config.ListenerSettings),
    "log": lambda: _settings(config.LogSettings),
    "server": lambda: _settings(
        config.ServerSettings, lambda name: name not in {"name", "url", "command", *config.Limits.model_fields}
    ),
}


def current(page: str) -> str:
    return _MARKED.sub(lambda found: found[1] + TABLES[found[2]]() + found[3], page)


if __name__ == "__main__":
    for path in DOCS.glob("*.md"):
        if (page := current(before := path.read_text("utf-8"))) != before:
            path.write_text(page, "utf-8")
