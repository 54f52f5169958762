"""What each revision can do. Code asks for a feature and never compares dates."""

from dataclasses import dataclass
from enum import Enum


class Feature(Enum):
    """The value is the feature's row in the manual."""

    HANDSHAKE = "`initialize` and sessions"
    BATCHES = "JSON-RPC batches"
    VERSION_HEADER = "`MCP-Protocol-Version` header"
    EMPTY_EVENTS = "Empty events that make a stream resumable"
    AUDIO = "Audio content"
    TOOL_ANNOTATIONS = "Tool annotations"
    COMPLETIONS_FLAG = "The `completions` capability"
    TITLES = "`title` on tools, prompts and resources"
    RESOURCE_LINKS = "Resource links"
    STRUCTURED_OUTPUT = "Structured tool output"
    ANY_OUTPUT = "Structured output of any JSON type"
    BOOLEAN_SCHEMAS = "`true` and `false` as property schemas"
    FORMS = "Form elicitation"
    RICH_FORMS = "Defaults, titled choices and multiple choice in forms"
    URL_ELICITATION = "URL elicitation"
    ELICITATION_IDS = "`elicitationId` and error -32042"
    SAMPLING_TOOLS = "Tools in sampling"
    SAMPLING_CONTEXT = "The `sampling.context` capability"
    SAMPLING_ARRAYS = "Several content blocks in one sampling message"
    CORE_TASKS = "Tasks in the core protocol"


@dataclass(frozen=True, slots=True, eq=False)
class Revision:
    name: str
    features: frozenset[Feature]

    def has(self, feature: Feature) -> bool:
        return feature in self.features

    def then(self, name: str, adds: set[Feature], removes: set[Feature] | None = None) -> "Revision":
        return Revision(name, (self.features | adds) - (removes or set()))


F = Feature
OLDEST = Revision("2024-11-05", frozenset({F.HANDSHAKE}))
_MARCH_2025 = OLDEST.then("2025-03-26", {F.BATCHES, F.AUDIO, F.TOOL_ANNOTATIONS, F.COMPLETIONS_FLAG})
_JUNE_2025 = _MARCH_2025.then(
    "2025-06-18", {F.VERSION_HEADER, F.TITLES, F.RESOURCE_LINKS, F.STRUCTURED_OUTPUT, F.FORMS}, removes={F.BATCHES}
)
NEWEST_LEGACY = _JUNE_2025.then(
    "2025-11-25",
    {
        F.EMPTY_EVENTS,
        F.RICH_FORMS,
        F.URL_ELICITATION,
        F.ELICITATION_IDS,
        F.SAMPLING_TOOLS,
        F.SAMPLING_CONTEXT,
        F.SAMPLING_ARRAYS,
        F.CORE_TASKS,
    },
)
MODERN = NEWEST_LEGACY.then(
    "2026-07-28",
    {F.ANY_OUTPUT, F.BOOLEAN_SCHEMAS},
    removes={F.HANDSHAKE, F.EMPTY_EVENTS, F.ELICITATION_IDS, F.CORE_TASKS},
)

REVISIONS = {revision.name: revision for revision in (OLDEST, _MARCH_2025, _JUNE_2025, NEWEST_LEGACY, MODERN)}
"""Oldest first."""
LEGACY = {name: revision for name, revision in REVISIONS.items() if revision.has(F.HANDSHAKE)}
