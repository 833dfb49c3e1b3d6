"""`warrenctl`'s verbs for federation links."""

from typing import Final

from warrenmq.cli.ctl.session import CtlSession

_COLUMNS: Final = (
    "id vhost type exchange queue upstream upstream_exchange upstream_queue consumer_tag uri node "
    "status last_changed forwarded obstacle error"
)


def federation_status(ctl: CtlSession, *, only_down: bool = False) -> None:
    """List the cluster's federation links, or those that have failed."""
    ctl.announce(f"Listing federation links{' which are down' if only_down else ''} ...")
    links = ctl.call("list_federation_links", vhost=ctl.chosen_vhost, only_down=only_down)
    ctl.show_rows([link | {"last_changed": link["timestamp"]} for link in links], _COLUMNS.split())


def restart_federation_link(ctl: CtlSession, link_id: str) -> None:
    """Have a link connect again. federation_status shows its id."""
    ctl.announce(f"Restarting federation link {link_id} ...")
    ctl.call("restart_federation_link", link_id=link_id)


VERBS: Final = (federation_status, restart_federation_link)
