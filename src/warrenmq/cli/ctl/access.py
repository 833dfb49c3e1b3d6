"""`warrenctl`'s verbs for users, permissions and virtual hosts."""

import os
import sys
from getpass import getpass
from random import SystemRandom
from typing import Final

from warrenmq.cli.ctl.session import CtlSession, VerbError, chosen_columns, usage_error


def add_user(
    ctl: CtlSession, user: str, password: str | None = None, *, pre_hashed_password: bool = False
) -> None:
    """Create a user. The password may come from standard input."""
    secret = {"password_hash" if pre_hashed_password else "password": _password(password)}
    ctl.announce(f'Adding user "{user}" ...')
    ctl.call("add_user", name=user, **secret)
    ctl.announce("Done. The user can do nothing until set_permissions allows it.")


def delete_user(ctl: CtlSession, user: str) -> None:
    """Delete a user, and close that user's connections."""
    ctl.announce(f'Deleting user "{user}" ...')
    ctl.call("delete_user", name=user)


def change_password(ctl: CtlSession, user: str, password: str | None = None) -> None:
    """Give a user a new password."""
    password = _password(password)
    ctl.announce(f'Changing password for user "{user}" ...')
    ctl.call("change_password", name=user, password=password)


def clear_password(ctl: CtlSession, user: str) -> None:
    """Leave a user unable to log in by password."""
    ctl.announce(f'Clearing password for user "{user}" ...')
    ctl.call("change_password", name=user, password="")


def authenticate_user(ctl: CtlSession, user: str, password: str | None = None) -> None:
    """Check a user's password."""
    password = _password(password)
    ctl.announce(f'Authenticating user "{user}" ...')
    if not ctl.call("authenticate_user", name=user, password=password):
        raise VerbError(
            os.EX_DATAERR,
            f"failed to authenticate user \"{user}\"\nuser '{user}' - invalid credentials",
        )
    ctl.show({"node": ctl.name, "result": "ok"}, ["Success"])


def hash_password(ctl: CtlSession, password: str | None = None) -> None:
    """Print a password's hash, for a definitions file. It needs no node."""
    # It loads the catalog's records, which no other verb should wait for.
    from warrenmq.core.catalog import passwords

    hashed = passwords.hash_password(_password(password).encode(), SystemRandom())
    ctl.show({"result": "ok", "value": hashed}, [hashed])


def clear_auth_backend_cache(ctl: CtlSession) -> None:
    """Make every node forget what LDAP and HTTP backends have said."""
    ctl.announce("Clearing the authentication and authorisation cache on every node ...")
    if unreachable := ctl.call("clear_login_caches"):
        ctl.warn(f"not cleared, as they cannot be reached: {', '.join(unreachable)}")


def set_user_tags(ctl: CtlSession, user: str, *tags: str) -> None:
    """Replace a user's tags."""
    ctl.announce(f'Setting tags for user "{user}" to [{", ".join(tags)}] ...')
    ctl.call("set_user_tags", name=user, tags=tags)


def list_users(ctl: CtlSession) -> None:
    """List the users and their tags."""
    ctl.announce("Listing users ...")
    ctl.show_rows(ctl.call("list_users"), ["user", "tags"])


def set_permissions(ctl: CtlSession, user: str, configure: str, write: str, read: str) -> None:
    """Say, by regular expressions, what a user may touch in a vhost."""
    ctl.announce(f'Setting permissions for user "{user}" in vhost "{ctl.vhost}" ...')
    ctl.call(
        "set_permissions", vhost=ctl.vhost, user=user, configure=configure, write=write, read=read
    )


def set_permissions_globally(
    ctl: CtlSession, user: str, configure: str, write: str, read: str
) -> None:
    """The same, in every vhost that exists now."""
    ctl.announce(f'Setting permissions for user "{user}" in all virtual hosts ...')
    patterns = {"configure": configure, "write": write, "read": read}
    for vhost in ctl.call("list_vhosts"):
        ctl.call("set_permissions", vhost=vhost["name"], user=user, **patterns)


def clear_permissions(ctl: CtlSession, user: str) -> None:
    """Shut a user out of a vhost."""
    ctl.announce(f'Clearing permissions for user "{user}" in vhost "{ctl.vhost}" ...')
    ctl.call("clear_permissions", vhost=ctl.vhost, user=user)


def list_permissions(ctl: CtlSession) -> None:
    """List the permissions in a vhost."""
    ctl.announce(f'Listing permissions for vhost "{ctl.vhost}" ...')
    rows = ctl.call("list_permissions", vhost=ctl.vhost)
    ctl.show_rows(rows, ["user", "configure", "write", "read"])


def list_user_permissions(ctl: CtlSession, user: str) -> None:
    """List a user's permissions in every vhost."""
    ctl.announce(f'Listing permissions for user "{user}" ...')
    ctl.show_rows(ctl.call("list_permissions", user=user), ["vhost", "configure", "write", "read"])


def set_topic_permissions(ctl: CtlSession, user: str, exchange: str, write: str, read: str) -> None:
    """Limit the keys that a user may use on a topic exchange."""
    ctl.announce(
        f'Setting topic permissions on "{exchange}" for user "{user}" in vhost "{ctl.vhost}" ...'
    )
    ctl.call(
        "set_topic_permissions",
        vhost=ctl.vhost,
        user=user,
        exchange=exchange,
        write=write,
        read=read,
    )


def clear_topic_permissions(ctl: CtlSession, user: str, exchange: str | None = None) -> None:
    """Lift those limits, on one exchange or on all."""
    where = "" if exchange is None else f' on "{exchange}"'
    ctl.announce(f'Clearing topic permissions{where} for user "{user}" in vhost "{ctl.vhost}" ...')
    ctl.call("clear_topic_permissions", vhost=ctl.vhost, user=user, exchange=exchange)


def list_topic_permissions(ctl: CtlSession) -> None:
    """List the topic permissions in a vhost."""
    ctl.announce(f'Listing topic permissions for vhost "{ctl.vhost}" ...')
    rows = ctl.call("list_topic_permissions", vhost=ctl.vhost)
    ctl.show_rows(rows, ["user", "exchange", "write", "read"])


def list_user_topic_permissions(ctl: CtlSession, user: str) -> None:
    """List a user's topic permissions in every vhost."""
    ctl.announce(f'Listing topic permissions for user "{user}" ...')
    rows = ctl.call("list_topic_permissions", user=user)
    # rabbitmqctl prints no header for this one verb.
    ctl.table_headers = False
    ctl.show_rows(rows, ["vhost", "exchange", "write", "read"])


def add_vhost(
    ctl: CtlSession,
    name: str,
    *,
    description: str = "",
    tags: str = "",
    default_queue_type: str = "",
) -> None:
    """Create a virtual host, or update the one that exists."""
    ctl.announce(f'Adding vhost "{name}" ...')
    _put_vhost(ctl, "add_vhost", name, description, tags, default_queue_type)


def update_vhost_metadata(
    ctl: CtlSession,
    name: str,
    *,
    description: str = "",
    tags: str = "",
    default_queue_type: str = "",
    protected_from_deletion: bool = False,
) -> None:
    """Change what is given, of a virtual host that exists."""
    ctl.announce(f'Updating metadata of vhost "{name}" ...')
    _put_vhost(ctl, "update_vhost", name, description, tags, default_queue_type)
    if protected_from_deletion:
        ctl.call("protect_vhost", name=name, protected=True)


def set_vhost_tags(ctl: CtlSession, name: str, *tags: str) -> None:
    """Replace a virtual host's tags."""
    ctl.announce(f'Setting tags for virtual host "{name}" to [{", ".join(tags)}] ...')
    ctl.call("set_vhost_tags", name=name, tags=tags)


def enable_vhost_deletion_protection(ctl: CtlSession, name: str) -> None:
    """Refuse to delete a virtual host."""
    ctl.announce(f'Protecting virtual host "{name}" from deletion ...')
    ctl.call("protect_vhost", name=name, protected=True)


def disable_vhost_deletion_protection(ctl: CtlSession, name: str) -> None:
    """Allow that again."""
    ctl.announce(f'Removing deletion protection from virtual host "{name}" ...')
    ctl.call("protect_vhost", name=name, protected=False)


def trace_on(ctl: CtlSession) -> None:
    """Copy a virtual host's traffic, on every node, to amq.rabbitmq.trace."""
    ctl.announce(f'Starting tracing for vhost "{ctl.vhost}" ...')
    ctl.call("trace_vhost", name=ctl.vhost, tracing=True)
    ctl.conclude(f"Trace enabled for vhost {ctl.vhost}")


def trace_off(ctl: CtlSession) -> None:
    """Stop that."""
    ctl.announce(f'Stopping tracing for vhost "{ctl.vhost}" ...')
    ctl.call("trace_vhost", name=ctl.vhost, tracing=False)
    ctl.conclude(f"Trace disabled for vhost {ctl.vhost}")


def restart_vhost(ctl: CtlSession) -> None:
    """Check that a virtual host exists. It runs for as long as its node does."""
    ctl.call("list_vhost_limits", vhost=ctl.vhost)
    ctl.conclude(f"Vhost '{ctl.vhost}' is already running on node '{ctl.name}'")


def delete_vhost(ctl: CtlSession, name: str) -> None:
    """Delete a virtual host and all that is in it."""
    ctl.announce(f'Deleting vhost "{name}" ...')
    ctl.call_patiently("Deleting", "delete_vhost", name=name)


def list_vhosts(ctl: CtlSession, *columns: str) -> None:
    """List the virtual hosts."""
    chosen = chosen_columns(
        columns, "name", "description tags default_queue_type tracing protected_from_deletion"
    )
    ctl.announce("Listing vhosts ...")
    ctl.show_rows(ctl.call("list_vhosts"), chosen)


def _put_vhost(
    ctl: CtlSession, action: str, name: str, description: str, tags: str, kind: str
) -> None:
    split = tags.replace(",", " ").split()
    ctl.call(action, name=name, description=description, tags=split, default_queue_type=kind)


def _password(given: str | None) -> str:
    if given is not None:
        return given
    try:
        typed = getpass() if sys.stdin.isatty() else sys.stdin.buffer.readline().decode()
    except (EOFError, UnicodeError) as error:
        raise usage_error(f"could not read a password: {error}") from error
    if not (password := typed.rstrip("\r\n")):
        raise usage_error("give the password as an argument, or on standard input")
    return password


VERBS: Final = (
    add_user,
    delete_user,
    change_password,
    clear_password,
    authenticate_user,
    hash_password,
    clear_auth_backend_cache,
    set_user_tags,
    list_users,
    set_permissions,
    set_permissions_globally,
    clear_permissions,
    list_permissions,
    list_user_permissions,
    set_topic_permissions,
    clear_topic_permissions,
    list_topic_permissions,
    list_user_topic_permissions,
    add_vhost,
    update_vhost_metadata,
    set_vhost_tags,
    enable_vhost_deletion_protection,
    disable_vhost_deletion_protection,
    trace_on,
    trace_off,
    restart_vhost,
    delete_vhost,
    list_vhosts,
)
