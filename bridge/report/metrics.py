"""The ledgers in Prometheus's format. No label holds text that a peer chose."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from bridge import __version__
from bridge.protocol.revisions import MODERN
from bridge.report.ledger import Ledger, Meter

Samples = Mapping[tuple[str, ...], float]
_Family = type[CounterMetricFamily] | type[GaugeMetricFamily]

_METERS: dict[Meter, tuple[_Family, str]] = {
    "client_sessions": (GaugeMetricFamily, "Open sessions of legacy HTTP clients"),
    "server_sessions": (GaugeMetricFamily, "Open sessions with a legacy server"),
    "requests_in_flight": (GaugeMetricFamily, "Requests that have not ended"),
    "parked_calls": (GaugeMetricFamily, "Calls that wait for a modern client's answers"),
    "children": (GaugeMetricFamily, "Child processes"),
    "cache_hits": (CounterMetricFamily, "Requests that were answered from the result cache"),
    "cache_misses": (CounterMetricFamily, "Cacheable requests that went to the server"),
}


class _Ledgers(Collector):
    def __init__(self, up: Mapping[Ledger, bool]) -> None:
        self._up = up

    def collect(self) -> Iterator[Metric]:
        build = GaugeMetricFamily("mcp_bridge_build_info", "The bridge's version", labels=["version"])
        build.add_metric([__version__], 1)
        yield build
        gauge, counter, of = GaugeMetricFamily, CounterMetricFamily, self._family
        yield of(gauge, "server_up", "0 while the server is failing", lambda ledger: {(): self._up[ledger]})
        yield of(gauge, "server_info", "What the server was found to be", _info, "era", "transport")
        yield of(counter, "requests", "Requests of clients, at their end", _requests, "method", "direction", "outcome")
        yield of(counter, "client_requests", "The same, by the client's revision", _by_revision, "revision")
        yield of(counter, "questions", "Requests of the server to clients", _questions, "method")
        yield of(counter, "deprecated_uses", "Uses of deprecated features", _uses, "feature")
        yield of(counter, "lossy_conversions", "Conversions that lost something", _losses, "what")
        yield of(counter, "sessions_lost", "Sessions that were opened again, without the server's state", _lost)
        for meter, (kind, about) in _METERS.items():
            yield of(kind, meter, about, _reader(meter))

    def _family(self, kind: _Family, name: str, about: str, read: Callable[[Ledger], Samples], *labels: str) -> Metric:
        family = kind(f"mcp_bridge_{name}", about, labels=["server", *labels])
        for ledger in self._up:
            for values, number in read(ledger).items():
                family.add_metric([ledger.name or "default", *values], number)
        return family


def _reader(meter: Meter) -> Callable[[Ledger], Samples]:
    return lambda ledger: {(): ledger.meters[meter]() if meter in ledger.meters else 0}


def _info(ledger: Ledger) -> Samples:
    return {(ledger.era, ledger.found.transport): 1} if ledger.found else {}


def _requests(ledger: Ledger) -> Samples:
    return _summed(
        ((method, f"{'modern' if revision in MODERN else 'legacy'}_to_{era}", outcome), count)
        for (method, revision, era, outcome), count in ledger.requests.items()
    )


def _by_revision(ledger: Ledger) -> Samples:
    return _summed(((revision,), count) for (_, revision, _, _), count in ledger.requests.items())


def _questions(ledger: Ledger) -> Samples:
    return {(method,): count for method, count in ledger.questions.items()}


def _uses(ledger: Ledger) -> Samples:
    record = ledger.record()
    counts = (record.uses, *(client.uses for client in record.clients))
    return _summed(((feature,), count) for uses in counts for feature, count in uses.items())


def _losses(ledger: Ledger) -> Samples:
    return {(what,): count for what, count in ledger.record().losses.items()}


def _lost(ledger: Ledger) -> Samples:
    return {(): ledger.sessions_lost}


def _summed(counts: Iterable[tuple[tuple[str, ...], int]]) -> Samples:
    sums: Counter[tuple[str, ...]] = Counter()
    for labels, count in counts:
        sums[labels] += count
    return sums


def exposition(up: Mapping[Ledger, bool], accept: str) -> tuple[bytes, str]:
    """The body and its type. `up` has each server's ledger, and whether that server is thought to work."""
    registry = CollectorRegistry()
    registry.register(_Ledgers(up))
    ProcessCollector(registry=registry)
    write, content_type = choose_encoder(accept)
    return write(registry), content_type
