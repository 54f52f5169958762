"""Settings. Each field is a key of the config file, a flag, and a variable: `MCP_BRIDGE_` plus its name in capitals."""

from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    SecretStr,
    field_validator,
    model_validator,
)
from yarl import URL

from bridge.config_values import Header, HeaderName, HeaderVariable, NamedKey, Variable, checked_url, expanded

ENV_PREFIX = "MCP_BRIDGE_"
MIB = 2**20
CREDENTIAL_HEADERS = ("Authorization", "X-API-Key", "Api-Key")
_CREDENTIALS = {name.lower() for name in CREDENTIAL_HEADERS}

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class _Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, hide_input_in_errors=True)


class Limits(_Model):
    """Each holds for one server. A share is what one caller may take of a total."""

    max_message_bytes: PositiveInt = Field(128 * MIB, description="One body, line or event, in either direction")
    max_depth: int = Field(500, ge=8, le=800, description="Nesting of a client's JSON")
    max_batch: PositiveInt = Field(1000, description="Messages in one batch")
    max_calls: PositiveInt = Field(20_000, description="Requests in flight")
    max_calls_per_caller: PositiveInt = Field(
        4096, description="The share of those for one caller or anonymous session"
    )
    max_sessions: PositiveInt = Field(50_000, description="Sessions, counted on each side")
    max_sessions_per_caller: PositiveInt = Field(20_000, description="The share of those for one caller")
    max_children: PositiveInt = Field(512, description="Child processes")
    max_children_per_caller: PositiveInt = Field(256, description="The share of those for one caller")
    max_parked: PositiveInt = Field(10_000, description="Calls that wait for a modern client's answers")
    max_parked_per_caller: PositiveInt = Field(2048, description="The share of those for one caller")
    max_tasks: PositiveInt = Field(10_000, description="Tasks that have not expired")
    max_tasks_per_caller: PositiveInt = Field(2048, description="The share of those for one caller")
    max_questions: PositiveInt = Field(4096, description="Open questions of one server session, or of one round")
    max_rounds: PositiveInt = Field(10, description="Times that the bridge repeats one call with answers")
    max_subscriptions: PositiveInt = Field(10_000, description="Resources that one session watches")
    max_backlog_bytes: PositiveInt = Field(16 * MIB, description="Notifications that one stream's reader is behind")
    max_replay_bytes: PositiveInt = Field(
        256 * MIB, description="Results kept for a resumed stream or a repeated retry"
    )
    max_cache_bytes: PositiveInt = Field(32 * MIB, description="Cached results")

    connect_timeout: Seconds = Field(10, description="Seconds to connect to an HTTP server")
    start_timeout: Seconds = Field(180, description="Seconds for a server to start and finish its handshake")
    call_timeout: Seconds = Field(3600, description="Seconds that a call may go without progress or an answer")
    call_lifetime: Seconds = Field(86_400, description="Seconds that a call may last, whatever its progress")
    idle_timeout: Seconds = Field(1800, description="Seconds until an unused session ends")
    answer_timeout: Seconds = Field(
        600, description="Seconds for a modern client to answer, and that any open question pauses the call timeout"
    )
    question_timeout: Seconds = Field(
        10, description="Seconds that a question waits for a call to carry it or, if it holds up a call, for a stream"
    )
    replay_timeout: Seconds = Field(300, description="Seconds that a finished stream can be resumed")
    task_timeout: Seconds = Field(86_400, description="Seconds that a task lasts where the server sets no end")
    keepalive: Seconds = Field(15, description="Seconds of silence before an event stream gets a comment")
    unready_timeout: Seconds = Field(10, description="Seconds that /readyz holds a failed request against its server")
    drain_timeout: Seconds = Field(5, description="Seconds that calls in flight get to finish at shutdown")


class LoginSettings(_Model):
    """How the bridge gets a token of its own for a protected server."""

    login: Literal["browser", "device", "client-credentials", "stored", "off"] | None = Field(
        None, description="How to log in; `stored` only uses and renews a login (default: browser, but off for serve)"
    )
    scope: tuple[str, ...] = Field((), description="Ask for this scope, in place of those that the server names")
    client_id: str | None = Field(None, description="The id of an OAuth client that is already registered")
    client_secret: SecretStr | None = Field(None, description="That client's secret; ${VAR} is filled in")
    client_key_file: str | None = Field(None, description="That client's private key as PEM, in place of a secret")
    client_metadata_url: str | None = Field(
        None, pattern=r"^https://[^/]+/.", description="Where your client ID metadata document is published"
    )
    callback_host: Literal["127.0.0.1", "localhost"] = Field(
        "127.0.0.1", description="The host in the redirect address, http://HOST:PORT/oauth/callback"
    )
    callback_port: int | None = Field(None, ge=1, le=65535, description="The port in it (default: a free one)")
    resource: str | None = Field(None, repr=False, description="The resource to ask a token for (default: the server)")
    no_resource: bool = Field(False, description="Leave out `resource`, for a login server that rejects it")
    allow_http: bool = Field(False, description="Accept login addresses on plain HTTP, or on a private network")
    login_wait: Seconds = Field(45, description="Seconds that a request waits for a login, which then goes on")
    login_timeout: Seconds = Field(600, description="Seconds that a person has to log in")

    _expand = field_validator("client_id", "client_secret", mode="before")(expanded)

    @model_validator(mode="after")
    def _whole_client(self) -> Self:
        proof = self.client_secret or self.client_key_file
        if proof and not self.client_id:
            raise ValueError("a client's secret or key needs its --client-id")
        if self.login == "client-credentials" and not proof:
            raise ValueError("--login client-credentials needs --client-id, and --client-secret or --client-key-file")
        return self


class AccessSettings(_Model):
    """Who may call a served server, and what of a request's headers reaches it."""

    api_key: tuple[NamedKey, ...] = Field(
        (), description="Admit the caller who presents this key, written NAME=KEY; ${VAR} is filled in"
    )
    api_key_file: str | None = Field(None, description="A file with one NAME=KEY to a line")
    issuer: str | None = Field(None, description="Admit callers with a JWT from this OAuth issuer")
    jwks_url: str | None = Field(None, repr=False, description="The issuer's keys (default: as its metadata says)")
    audience: tuple[str, ...] = Field((), description="Accept tokens for this audience (default: the bridge's address)")
    require_scope: tuple[Annotated[str, Field(pattern=r"^[!#-\[\]-~]+$")], ...] = Field(
        (), description="Refuse tokens that lack this scope"
    )
    pass_token: bool = Field(False, description="Bridge and server are one resource, so the server gets the token too")
    caller_header: HeaderName | None = Field(None, description="The header in which a trusted ingress names the caller")
    forward_header: tuple[HeaderName, ...] = Field((), description="Pass this header of each request on to the server")
    header_env: tuple[HeaderVariable, ...] = Field(
        (), description="Put a header into the environment of the caller's own child, written HEADER=VARIABLE"
    )
    oauth_path: tuple[Annotated[str, Field(pattern=r"^/[^/]")], ...] = Field(
        (), description="Also relay this path and those below it, for the pages of a server's own login"
    )

    _urls = field_validator("issuer", "jwks_url")(checked_url)

    @property
    def checks_credentials(self) -> bool:
        return bool(self.api_key or self.api_key_file or self.issuer)

    @property
    def keeps_tokens(self) -> bool:
        """A caller's token is for the bridge, and the server never sees it."""
        return self.checks_credentials and not self.pass_token

    @property
    def verifies_callers(self) -> bool:
        return self.checks_credentials or self.caller_header is not None

    @model_validator(mode="after")
    def _whole_access(self) -> Self:
        if not self.issuer and (self.jwks_url or self.audience or self.require_scope):
            raise ValueError("--jwks-url, --audience and --require-scope need an --issuer")
        chosen = {name.lower() for name in (*self.forward_header, *dict(self.header_env))}
        if self.checks_credentials and chosen & _CREDENTIALS:
            raise ValueError("a header that may hold the bridge's own key or token is not passed on. See --pass-token")
        if {name.lower() for name in self.forward_header} & {"host", "accept", "content-type", "connection", "cookie"}:
            raise ValueError("--forward-header cannot take Host, Accept, Content-Type, Connection or Cookie")
        return self


class ServerSettings(Limits, LoginSettings, AccessSettings):
    """One server, and how the bridge treats it."""

    name: str = Field("", description="Its key in the config file. A server from the command line has none")
    url: str | None = Field(None, repr=False, description="The server's address")
    command: tuple[str, ...] = Field((), repr=False, description="The command that starts the server")
    header: tuple[Header, ...] = Field((), description='Send "Name: value" to the server; ${VAR} is filled in')
    ca_file: str | None = Field(None, description="Also trust the certificate authorities in this PEM file")
    env: tuple[Variable, ...] = Field((), description="Set NAME=value for the command; ${VAR} is filled in")
    cwd: str | None = Field(None, description="The folder in which the command starts")
    upstream_era: Literal["auto", "legacy", "modern"] = Field(
        "auto", description="Skip the search for the server's era"
    )
    isolation: Literal["caller", "single", "pool"] | None = Field(
        None, description="Which modern clients share a legacy server's session (default: caller)"
    )
    extension: tuple[str, ...] = Field((), description="Let the extension with this identifier through")
    allow_tool: tuple[str, ...] = Field((), description="Offer only tools whose names match; * and ? are wildcards")
    deny_tool: tuple[str, ...] = Field((), description="Neither list nor call tools whose names match, even if allowed")
    ttl_ms: int = Field(0, ge=0, description="Milliseconds that a modern client may cache a legacy server's lists")

    _expand_url = field_validator("url", mode="before")(expanded)
    _url = field_validator("url")(checked_url)

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise ValueError("name one server: a URL, -- and a command, or --config and a file")
        if self.url and (self.env or self.cwd):
            raise ValueError("--env and --cwd are for a command. A server at a URL takes --header")
        if self.command and (self.header or self.login not in (None, "off")):
            raise ValueError("--header and --login are for a URL. A command takes --env")
        if self.command and (self.forward_header or self.pass_token or self.oauth_path):
            raise ValueError("--forward-header, --pass-token and --oauth-path are for a URL. See --header-env")
        if self.header_env and (self.url or self.isolation in ("single", "pool")):
            raise ValueError("--header-env needs a command whose children are not shared, as with --isolation caller")
        return self

    @property
    def has_own_key(self) -> bool:
        """The server takes every caller for the holder of a configured credential."""
        url = URL(self.url or "")
        return bool(url.user or url.password) or any(name.lower() in _CREDENTIALS for name, _ in self.header)

    @property
    def relays_login(self) -> bool:
        """Clients log in for the server itself."""
        displaced = any(name.lower() == "authorization" for name, _ in self.header)
        return bool(self.url) and not (self.issuer or self.keeps_tokens or displaced)


class ListenerSettings(_Model):
    """Where `serve` listens, and for whom."""

    host: str | None = Field(None, description="The address to listen on (default: both loopback addresses)")
    port: int = Field(8080, ge=0, le=65535, description="The port to listen on; 0 takes a free one")
    public_url: str | None = Field(None, description="Where clients reach the bridge, if that is behind a proxy")
    allow_host: tuple[str, ...] = Field((), description="Accept this name in the Host header")
    allow_origin: tuple[str, ...] = Field((), description="Accept requests from web pages of this origin")
    max_connections: PositiveInt = Field(80_000, description="Open connections; at the limit an idle one makes room")
    upload_timeout: Seconds = Field(60, description="Seconds that a request's body may stall")
    admin_port: int | None = Field(None, ge=0, le=65535, description="Serve /metrics and /status on this port")
    admin_host: str = Field("127.0.0.1", description="The address for that port")
    store: SecretStr | None = Field(None, description="Share sessions with other replicas through this redis:// URL")
    secret: SecretStr | None = Field(None, description="Seals what they share; best given as MCP_BRIDGE_SECRET")

    _url = field_validator("public_url")(checked_url)
    _expand = field_validator("store", "secret", mode="before")(expanded)

    @model_validator(mode="after")
    def _sealed_store(self) -> Self:
        if self.store and not self.store.get_secret_value().startswith(("redis://", "rediss://", "unix://")):
            raise ValueError("--store takes the URL of Redis or Valkey: redis://, rediss:// or unix://")
        if self.store and not self.secret:
            raise ValueError(f"--store needs {ENV_PREFIX}SECRET: a long random text, the same for every replica")
        return self

    @property
    def public_base(self) -> str:
        """The public address may be given with or without the endpoint's own path."""
        return (self.public_url or "").partition("?")[0].rstrip("/").removesuffix("/mcp").removesuffix("/sse")


class LogSettings(_Model):
    log_level: Literal["debug", "info", "warning", "error"] = Field("info", description="The least severe entry to log")
    trace: bool = Field(False, description="Log each message before and after translation, with secrets masked")


class FileSettings(_Model):
    config: str | None = Field(None, description="Read servers and settings from TOML, or a desktop client's JSON")
    server: tuple[str, ...] = Field((), description="Use only the server of this name from that file")


class Settings(_Model):
    """All that one run of the bridge was told, by flags, variables and a file."""

    listener: ListenerSettings
    log: LogSettings
    servers: tuple[ServerSettings, ...]
