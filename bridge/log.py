"""The log. Event names are fixed strings, and no entry holds a credential or a payload."""

import sys

# Where rich is installed, structlog would spend 40 ms on loading it, for tracebacks that the bridge writes itself.
sys.modules.setdefault("rich", None)  # type: ignore[arg-type]  # None makes its import fail
try:
    import structlog
finally:
    if sys.modules["rich"] is None:
        del sys.modules["rich"]

log: structlog.typing.FilteringBoundLogger = structlog.get_logger()
