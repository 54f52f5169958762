"""What each feature costs the bridge."""

from functools import partial

from tests.bench import work
from tests.bench.measure import added, compare, repeat, staged
from tests.bench.proxies import bridge
from tests.bench.stage import Stage
from tests.bench.words import STEPS, TASKS

FORWARD, REVERSE = "old HTTP > new HTTP", "new HTTP > old HTTP"
_WATCHERS = 100


async def features(report):
    """CPU and added latency of sessions, lists, questions, progress, notifications and tasks."""
    time = partial(_time, report)
    for route in ("new HTTP > new HTTP", "old HTTP > old HTTP", "old SSE > new HTTP"):
        await time("A small call", route, work.echo)
    for route in (FORWARD, "old HTTP > old HTTP"):
        await time("Opening and ending a session", route, work.open_session)

    listing, many = partial(work.list_tools, filler=500), ["--filler", "500"]
    await time("A list of 500 tools", FORWARD, listing, server=many)
    await time("The same, cached", FORWARD, listing, server=[*many, "--ttl-ms", "600000"])
    await time("The same, each tool converted down", FORWARD, listing, server=[*many, "--too-new"])
    await time("A list of 500 tools", REVERSE, listing, server=many)

    tasks = {"flags": ["--extension", TASKS], "server": ["--tasks"], "capabilities": {"extensions": {TASKS: {}}}}
    for route in (FORWARD, REVERSE):
        await time("A call with an elicitation", route, work.elicit)
        await time(f"A call with {STEPS} progress events", route, work.progress)
        await time(f"A notification to {_WATCHERS} clients", route, work.fan_out, watchers=_WATCHERS, width=1)
        await time("A task, from its start to its result", route, work.task, **tasks)


async def _time(report, name, route, operation, *, watchers=0, width=16, **setup):
    async with staged({"bridge": Stage(bridge, route, **setup), "direct": Stage(None, route, **setup)}) as stages:
        for stage in stages.values():
            await repeat(stage, work.add_watcher, watchers)
        busy = await compare({"bridge": stages["bridge"]}, operation, width=width, turns=5)
        median, p99 = added(*(await compare(stages, operation, width=1, turns=4)).values())
    cells = {"Operation": name, "Route": route, "CPU (µs)": busy["bridge"].cpu_us}
    report.row("features", cells | {"Added median (ms)": median, "Added p99 (ms)": p99})
