import os
import shutil

import pytest

from tests.replicas.fleet import Fleet, RedisServer


@pytest.fixture
async def store(request, tmp_path):
    if getattr(request, "param", "redis") == "memory":
        yield None
        return
    if not shutil.which("redis-server"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("redis-server is not installed")
    await (store := RedisServer(tmp_path)).start()
    yield store
    await store.stop()


@pytest.fixture
async def fleet(stage, store):
    yield (fleet := Fleet(stage, store))
    await fleet.close()
