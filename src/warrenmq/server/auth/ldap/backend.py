"""Logs a user in by binding as it, and answers questions with the configured queries."""

from functools import partial

from warrenmq.server.auth.backend import Account, Backend, BackendError, DeniedError, Question
from warrenmq.server.auth.ldap.directory import Directory, LdapConnection
from warrenmq.server.auth.ldap.queries import Evaluation, NeedsDirectoryError, fill, fill_dn
from warrenmq.server.config.logins.ldap import LdapLogin, LdapSettings


class LdapBackend(Backend):
    def __init__(self, settings: LdapSettings) -> None:
        self.settings = settings
        self.directory = Directory(settings)

    async def authenticate(self, name: str, password: bytes | None) -> Account:
        # To a directory, no password asks for an anonymous bind, which succeeds.
        if password == b"":
            raise DeniedError("the password is empty")
        # It also ignores spaces at the ends, so "guest " would escape the rules for "guest".
        if not name or name != name.strip() or not name.isprintable():
            raise DeniedError("the name is empty, or has a space at an end or a control character")
        if password is None and self.settings.other_bind is None:
            raise DeniedError("a login without a password needs auth_ldap.other_bind")
        return await self.directory.run(partial(self._log_in, name, password), is_login=True)

    async def authorize(self, name: str, password: bytes | None) -> Account:
        """The password is another backend's, and is tried only if there is no other way in."""
        return await self.authenticate(name, None if self.settings.other_bind else password)

    async def close(self) -> None:
        self.directory.close()

    def _log_in(self, name: str, password: bytes | None, connection: LdapConnection) -> Account:
        settings, values = self.settings, _name_variables(name)
        if settings.lookup_attribute and (settings.lookup_bind or password is None):
            _bind_as_service(connection, settings.lookup_bind or settings.other_bind)
            dn = self._look_up(connection, values)
            if password is not None:
                connection.bind(LdapLogin(dn, password))
        else:
            if password is not None:
                connection.bind(LdapLogin(fill_dn(settings.bind_pattern, values), password))
            dn = fill_dn(settings.dn_pattern, values)
            if settings.lookup_attribute:
                dn = self._look_up(connection, values)
        if settings.other_bind:
            _bind_as_service(connection, settings.other_bind)
        values["user_dn"] = dn
        evaluation = Evaluation(values, settings.group_base, connection)
        tags = tuple(tag for tag, query in settings.tag_queries.items() if evaluation.test(query))
        return _LdapAccount(
            self, values, tags, settings.other_bind or LdapLogin(dn, password or b"")
        )

    def _look_up(self, connection: LdapConnection, values: dict[str, str]) -> str:
        settings = self.settings
        value = fill(settings.dn_pattern, values)
        found = connection.find(settings.lookup_base, settings.lookup_attribute, value)
        if len(found) != 1:
            raise DeniedError(f"{len(found)} entries have that {settings.lookup_attribute}")
        return found[0]


class _LdapAccount(Account):
    def __init__(
        self, backend: LdapBackend, values: dict[str, str], tags: tuple[str, ...], bind: LdapLogin
    ) -> None:
        super().__init__(values["username"], tags)
        self._backend = backend
        self._values = values
        self._bind = bind

    def decide(self, question: Question) -> bool | None:
        try:
            return self._evaluate(question, None)
        except NeedsDirectoryError:
            return None

    async def ask(self, question: Question, tags: tuple[str, ...]) -> bool:
        def work(connection: LdapConnection) -> bool:
            _bind_as_service(connection, self._bind)
            return self._evaluate(question, connection)

        return await self._backend.directory.run(work, is_login=False)

    def _evaluate(self, question: Question, connection: LdapConnection | None) -> bool:
        settings, values = self._backend.settings, {**self._values, "vhost": question.vhost}
        query = settings.vhost_query
        if question.kind != "vhost":
            query = settings.resource_query
            values.update(resource=question.kind, name=question.name, permission=question.right)
        if question.kind == "topic":
            query = settings.topic_query
            values["routing_key"] = question.routing_key
            values["variable_map.username"] = self.name
            values["variable_map.vhost"] = question.vhost
        return bool(Evaluation(values, settings.group_base, connection).test(query))


def _bind_as_service(connection: LdapConnection, who: LdapLogin | None) -> None:
    """A refusal here is no verdict on the client, so it must not be cached as one."""
    assert who is not None
    try:
        connection.bind(who)
    except DeniedError as refusal:
        raise BackendError(str(refusal)) from None


def _name_variables(name: str) -> dict[str, str]:
    domain, *users = name.split("\\")
    windows = {"ad_domain": domain, "ad_user": users[0]} if len(users) == 1 else {}
    return {"username": name, **windows}
