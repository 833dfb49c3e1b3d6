"""A node's login chain without the node, for trying many configurations quickly."""

import asyncio
from random import Random

from warrenmq.admin.reach import outcome
from warrenmq.core.broker.errors import LoginRefusedError
from warrenmq.core.broker.internal_users import InternalUsers
from warrenmq.core.broker.principal import AnswerPending, Credentials
from warrenmq.core.catalog.passwords import hash_password
from warrenmq.core.catalog.records import Permission, User
from warrenmq.core.catalog.state import Catalog, Transaction
from warrenmq.server.auth.chain import BackendChain
from warrenmq.server.config.settings import Options, load_config


def configured(folder, text, advanced="[]."):
    (folder / "rabbitmq.conf").write_text(text)
    (folder / "advanced.config").write_text(advanced)
    environment = {"RABBITMQ_ADVANCED_CONFIG_FILE": str(folder / "advanced.config")}
    return load_config(Options(config_file=folder / "rabbitmq.conf"), environment)


class Logins:
    """Its internal user "alice" has the password "internal", and may use what begins "own"."""

    def __init__(self, settings):
        catalog = Catalog()
        alice = User("alice", hash_password(b"internal", Random(1)), tags=("own",))
        catalog.apply(Transaction(1, [alice, Permission("/", "alice", *["^own"] * 3)], []))

        async def build():
            return BackendChain(settings, InternalUsers(catalog))

        self._runner = asyncio.Runner()
        self.run = self._runner.run
        self.chain = self.run(build())

    def close(self):
        self.run(self.chain.close())
        self._runner.close()

    async def logging_in(self, name, password):
        secret = password.encode() if isinstance(password, str) else password
        credentials = Credentials(name, secret, "127.0.0.1")
        return await outcome(lambda done: self.chain.authenticate(credentials, done))

    def log_in(self, name, password):
        return self.run(self.logging_in(name, password))

    def refusal(self, name, password):
        try:
            principal = self.log_in(name, password)
        except LoginRefusedError as error:
            return str(error)
        raise AssertionError(f"{principal.name} was let in")

    def settle(self, request):
        """Runs `request` again after each answer that it waits for, as a connection does."""

        async def repeat():
            while True:
                try:
                    return request()
                except AnswerPending as pending:
                    answered = asyncio.Event()
                    pending.wait(answered.set)
                    await answered.wait()

        return self.run(repeat())

    def may_enter(self, user, vhost):
        return self.settle(lambda: user.rights.may_enter(vhost))

    def may(self, user, right, name, kind="queue", vhost="/"):
        return self.settle(lambda: user.rights.may_access(vhost, right, kind, name))

    def may_route(self, user, key, right="write", exchange="amq.topic"):
        return self.settle(lambda: user.rights.may_use_topic("/", right, exchange, key))
