"""The keys `management.oauth_*`: how the web UI logs in at an identity provider."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Final

from warrenmq.server.config import values
from warrenmq.server.config.file import ConfigFile
from warrenmq.server.config.logins.connecting import url
from warrenmq.server.config.logins.oauth import OAuthSettings, https_url, names_below

_ENABLED: Final = "management.oauth_enabled"
_SERVERS: Final = "management.oauth_resource_servers"


@dataclass(frozen=True)
class SignOnClient:
    """The web UI as a client of the provider of one resource server."""

    label: str = ""
    client_id: str = ""
    client_secret: str = field(default="", repr=False)
    scopes: str = "openid profile"
    # Whether the login begins at the provider's own page, which then posts a token.
    begins_at_provider: bool = False
    provider_url: str = ""
    metadata_url: str = ""
    authorization_fields: Mapping[str, str] = field(default_factory=dict)
    token_fields: Mapping[str, str] = field(default_factory=dict)

    @property
    def discovery_url(self) -> str | None:
        """None to use the provider's own."""
        usual = f"{self.provider_url.rstrip('/')}/.well-known/openid-configuration"
        return self.metadata_url or (usual if self.provider_url else None)


def sign_on_clients(file: ConfigFile, oauth: OAuthSettings | None) -> dict[str, SignOnClient]:
    if oauth is None:
        raise file.error(_ENABLED, "this needs oauth2 among the auth_backends")
    usual = _client(file, "management", SignOnClient())
    clients = {name: replace(usual, label=name) for name in oauth.servers}
    for name in names_below(file, _SERVERS):
        key = f"{_SERVERS}.{name}"
        server = file.take(f"{key}.id", values.text, name)
        if server not in clients:
            raise file.error(_ENABLED, f"{key} is for {server!r}, which is no resource server")
        label = file.take(f"{key}.label", values.text, server)
        clients[server] = _client(file, key, replace(usual, label=label))
        if file.take(f"{key}.disabled", values.boolean, False):
            del clients[server]
    usable = {}
    for server, client in clients.items():
        provider = oauth.providers[oauth.servers[server].provider]
        if client.begins_at_provider:
            if address := client.provider_url or provider.issuer:
                usable[server] = replace(client, provider_url=address)
        elif client.client_id:
            is_given = {"authorization_endpoint", "token_endpoint"} <= provider.endpoints.keys()
            source = client.discovery_url or provider.discovery_url
            if not is_given and not (source or "").startswith("https://"):
                raise file.error(_ENABLED, "this needs auth_oauth2.issuer, with https://")
            usable[server] = client
    if not usable:
        problem = "this needs management.oauth_client_id, or for idp_initiated the provider's URL"
        raise file.error(_ENABLED, problem)
    return usable


def _client(file: ConfigFile, key: str, usual: SignOnClient) -> SignOnClient:
    file.take(f"{key}.oauth_response_type", values.one_of("code"), None)
    kinds = values.one_of("sp_initiated", "idp_initiated")
    kind = file.take(f"{key}.oauth_initiated_logon_type", kinds, None)
    authorization = file.take_all(f"{key}.oauth_authorization_endpoint_params", str)
    token = file.take_all(f"{key}.oauth_token_endpoint_params", str)
    return replace(
        usual,
        client_id=file.take(f"{key}.oauth_client_id", values.text, usual.client_id),
        client_secret=file.take(f"{key}.oauth_client_secret", values.text, usual.client_secret),
        scopes=file.take(f"{key}.oauth_scopes", values.text, usual.scopes),
        begins_at_provider=kind == "idp_initiated" if kind else usual.begins_at_provider,
        provider_url=file.take(
            f"{key}.oauth_provider_url", url("https", "http"), usual.provider_url
        ),
        metadata_url=file.take(f"{key}.oauth_metadata_url", https_url, usual.metadata_url),
        authorization_fields=authorization or usual.authorization_fields,
        token_fields=token or usual.token_fields,
    )
