import asyncio
import inspect

import pytest
import structlog

from tests.kit.client import Client
from tests.kit.stage import Stage
from tests.kit.words import NEW, OLD

_TRAITS = set(inspect.signature(Client).parameters) | {"handshake"}


@pytest.fixture(autouse=True)
def state_folder(tmp_path_factory, monkeypatch):
    """No test reads or leaves a login in the user's own folder."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))


@pytest.fixture
def logged():
    with structlog.testing.capture_logs() as entries:
        yield entries


@pytest.fixture
async def stage(aiohttp_raw_server, logged):
    """Afterwards the bridge must have logged no error of its own, and left no task behind."""
    stage = Stage(aiohttp_raw_server)
    yield stage
    await stage.close()
    if left := {task for task in asyncio.all_tasks() if "/bridge/" in task.get_coro().cr_code.co_filename}:
        _, left = await asyncio.wait(left, timeout=1)
    assert not left
    assert [entry for entry in logged if entry["log_level"] == "error"] == []


@pytest.fixture
def connect(stage):
    """One client and one server, with the capabilities `offers`. Each option is a client's trait or a setting."""

    async def connect(client=OLD, server=NEW, offers=None, **options):
        scripted = await stage.server(server, offers)
        stage.bridge(scripted, **{key: value for key, value in options.items() if key not in _TRAITS})
        return await stage.client(client, **{key: value for key, value in options.items() if key in _TRAITS}), scripted

    return connect
