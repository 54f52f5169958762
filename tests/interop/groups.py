"""Every case: which client meets which server, and by which way."""

from functools import partial

from . import suite
from .case import Case, Check
from .expect import Contains
from .fixtures import converse, fixture
from .published import LATE_FILESYSTEM, SERVERS, own_folder
from .remote import CLIENTS, MODERN, MODERN_CLIENTS, PERIOD_CLIENTS, Remote
from .steps import error, request

OTHER = {"legacy": "modern", "modern": "legacy"}
SUITE_REVISION = {"legacy": "2025-11-25", "modern": MODERN}
FIXTURE_TRANSPORTS = ["http", "stdio"]


def _era(client):
    return "modern" if client.modern else "legacy"


# A way takes the client's era and transport, and the server's transport. It sets up a fixture and what stands in
# front of it, and returns where the client is to connect and the fixture's era.


async def _direct(stage, era, _front, back):
    return await fixture(stage, era, back), era


async def _bridged(stage, era, front, back):
    return await stage.bridge(front, await fixture(stage, OTHER[era], back)), OTHER[era]


async def _chained(stage, era, front, back):
    far = await stage.bridge("http", await fixture(stage, era, back))
    # The far bridge speaks both eras, so the near one is told which to use.
    return await stage.bridge(front, far, "--upstream-era", OTHER[era]), era


def _talk(name, way, client, front, back):
    async def script(stage):
        endpoint, era = await way(stage, _era(client), front, back)
        async for check in converse(stage, client, endpoint, server_era=era, bridged=way is not _direct):
            yield check

    return Case(name, script)


def _scored(name, way, era, back="http"):
    async def script(stage):
        endpoint, _ = await way(stage, era, "http", back)
        excused = None if way is _direct else suite.BEYOND_A_PROXY
        async for check in suite.score(stage, SUITE_REVISION[era], "server", "--url", endpoint.target, excused=excused):
            yield check

    return Case(name, script, alone=True)


async def _refusal(client, transport, steps, stage):
    endpoint = await fixture(stage, OTHER[_era(client)], transport)
    remote = await Remote.start(stage, client, endpoint, stage.folder)
    async for check in remote.play(steps):
        yield check


def _project(stage, name):
    (stage.folder / name).mkdir()
    return stage.folder / name


async def _published(server, client, front, back, stage):
    endpoint = await stage.bridge(front, await stage.server(back, server.commands[back]))
    project = _project(stage, "project")
    remote = await Remote.start(stage, client, endpoint, project)
    async for check in remote.play([request("connect"), *server.steps(project)]):
        yield check


async def _two_projects(client, stage):
    """Two copies of one client differ in nothing but their roots, and take turns on one bridge."""
    endpoint = await stage.bridge("http", await stage.server("stdio", LATE_FILESYSTEM.commands["stdio"]))
    projects = [_project(stage, name) for name in ["left", "right"]]
    remotes = {project: await Remote.start(stage, client, endpoint, project) for project in projects}
    for project, remote in remotes.items():
        yield Check(f"{project.name} connects", await remote.attempt(request("connect")))
    for turn in ["first", "again"]:
        for project, remote in remotes.items():
            async for check in remote.play([own_folder(project, f"{project.name} {turn}")]):
                yield check


def fixtures():
    """No bridge: each fixture serves its own era and refuses the other."""
    unsupported = [request("connect", reply=error(message=Contains("Unsupported protocol version")))]
    # Pinned like this, the Python client sends no probe, so an ordinary modern request is put to the test too.
    uninitialized = [request("connect"), request("tools/list", reply=error(message=Contains("not initialized")))]
    undiscovered = [request("connect", reply=error(message=Contains("server/discover")))]
    for back in FIXTURE_TRANSPORTS:
        for name, steps in {"ts-1.32.3": unsupported, "py-2.4.1": uninitialized, "ts-2.6.0": undiscovered}.items():
            client = CLIENTS[name]
            yield Case(f"{OTHER[_era(client)]}/{back}/refuses/{name}", partial(_refusal, client, back, steps))
            yield _talk(f"{_era(client)}/{back}/serves/{name}", _direct, client, back, back)
    for era, revision in SUITE_REVISION.items():
        yield _scored(f"{era}/http/passes/suite-{revision}", _direct, era)


def conformance():
    """The official suite's server scenarios, through the bridge, against the fixture of the other era."""
    for era, revision in SUITE_REVISION.items():
        yield _scored(f"server-{revision}", _bridged, era)


def period():
    """CLIENT/FRONT-BACK: each period client against the modern-only fixture."""
    for client in PERIOD_CLIENTS:
        for front in client.transports:
            for back in FIXTURE_TRANSPORTS:
                yield _talk(f"{client.name}/{front}-{back}", _bridged, client, front, back)


def published():
    """SERVER/CLIENT/FRONT-BACK: each modern-only client against the published legacy servers."""
    for server in SERVERS:
        for client in MODERN_CLIENTS:
            for front, back in [("stdio", "stdio"), *(("http", back) for back in server.commands)]:
                yield Case(
                    f"{server.name}/{client.name}/{front}-{back}", partial(_published, server, client, front, back)
                )
            if server is LATE_FILESYSTEM:
                yield Case(f"{server.name}/{client.name}/two-projects", partial(_two_projects, client))


def chain():
    """Two bridges with the other era between them."""
    names = {"legacy": "old-new-old", "modern": "new-old-new"}
    for client in map(CLIENTS.get, ["py-1.30.0", "ts-1.32.3", "py-2.4.1", "ts-2.6.0"]):
        for ends in FIXTURE_TRANSPORTS:
            yield _talk(f"{names[_era(client)]}/{client.name}/{ends}-{ends}", _chained, client, ends, ends)
    for era, revision in SUITE_REVISION.items():
        yield _scored(f"{names[era]}/suite-{revision}", _chained, era)


GROUPS = [fixtures, conformance, period, published, chain]
