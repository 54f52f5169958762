"""What the operator should know about translation, each said once."""

from bridge.log import log

_MOST = 512


class Reports:
    def __init__(self) -> None:
        self._said: set[tuple[str, str]] = set()

    def _is_new(self, *subject: str) -> bool:
        key = (subject[0], subject[1][:200])
        if key in self._said or len(self._said) >= _MOST:
            return False
        self._said.add(key)
        return True

    def lost(self, what: str) -> None:
        if self._is_new("lost", what):
            log.warning("converted with loss", what=what)

    def withheld(self, extension: str) -> None:
        if self._is_new("withheld", extension):
            log.info("extension withheld", extension=extension[:200], enable_with=f"--extension {extension[:200]}")
