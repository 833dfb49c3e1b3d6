"""`warrenctl`'s verbs for feature flags."""

from typing import Final

from warrenmq.cli.ctl.output import Row
from warrenmq.cli.ctl.session import CtlSession, chosen_columns, failure, usage_error


def list_feature_flags(ctl: CtlSession, *columns: str) -> None:
    """List the feature flags, and whether the cluster has enabled them."""
    chosen = chosen_columns(columns, "name state", "stability provided_by desc doc_url")
    ctl.announce("Listing feature flags ...")
    ctl.show_rows(_flags(ctl), chosen)


def enable_feature_flag(ctl: CtlSession, name_or_all: str) -> None:
    """Finish an upgrade. No node can be rolled back afterwards."""
    names = [flag["name"] for flag in _flags(ctl)]
    if name_or_all not in ("all", *names):
        raise usage_error(f"This feature flag is not supported by node {ctl.name}")
    if not names:
        raise failure(f"{ctl.name} runs WarrenMQ 0.1.0, which has no feature flags: upgrade it")
    what = "all feature flags" if name_or_all == "all" else f'feature flag "{name_or_all}"'
    ctl.announce(f"Enabling {what} ...")
    ctl.call("enable_feature_flag", name=name_or_all)


def _flags(ctl: CtlSession) -> list[Row]:
    is_first_release = ctl.call("status")["product_version"] == "0.1.0"
    return [] if is_first_release else list(ctl.call("list_feature_flags"))


VERBS: Final = (list_feature_flags, enable_feature_flag)
