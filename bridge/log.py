"""The log. Event names are fixed strings, and no entry holds a credential or a payload."""

import structlog

log: structlog.typing.FilteringBoundLogger = structlog.get_logger()
