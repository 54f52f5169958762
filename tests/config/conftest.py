import json

import pytest


@pytest.fixture(autouse=True)
def own_state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
def saved(tmp_path):
    """Writes a config file: text, bytes, or a dict that stands for a desktop client's `mcpServers`."""

    def saved(content, name=None):
        path = tmp_path / (name or ("clients.json" if isinstance(content, dict) else "bridge.toml"))
        content = json.dumps({"mcpServers": content}) if isinstance(content, dict) else content
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return saved
