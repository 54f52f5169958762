import pytest

from tests.kit.programs import installed
from tests.replicas.fleet import Fleet, RedisServer


@pytest.fixture
async def store(request, tmp_path):
    if getattr(request, "param", "redis") == "memory":
        yield None
        return
    installed("redis-server")
    await (store := RedisServer(tmp_path)).start()
    yield store
    await store.stop()


@pytest.fixture
async def fleet(stage, store):
    yield (fleet := Fleet(stage, store))
    await fleet.close()
