"""`warrenctl`'s verbs for feature flags and deprecated features."""

from typing import Final

from warrenmq.cli.ctl.output import Row
from warrenmq.cli.ctl.session import CtlSession, chosen_columns, failure, usage_error


def list_feature_flags(ctl: CtlSession, *columns: str) -> None:
    """List the feature flags, and whether the cluster has enabled them."""
    chosen = chosen_columns(columns, "name state", "stability provided_by desc doc_url")
    ctl.announce("Listing feature flags ...")
    ctl.show_rows(_flags(ctl), chosen)


def enable_feature_flag(
    ctl: CtlSession, name_or_all: str, *, opt_in: bool = False, experimental: bool = False
) -> None:
    """Finish an upgrade. No node can be rolled back afterwards."""
    names = [flag["name"] for flag in _flags(ctl)]
    if name_or_all not in ("all", *names):
        raise usage_error(
            f"This feature flag is not supported by node {ctl.name}: see list_feature_flags"
        )
    if not names:
        raise failure(f"{ctl.name} runs WarrenMQ 0.1.0, which has no feature flags: upgrade it")
    what = "all feature flags" if name_or_all == "all" else f'feature flag "{name_or_all}"'
    ctl.announce(f"Enabling {what} ...")
    ctl.call("enable_feature_flag", name=name_or_all)


def list_deprecated_features(ctl: CtlSession, *columns: str, used: bool = False) -> None:
    """List what is deprecated, which is nothing."""
    chosen = chosen_columns(columns, "name deprecation_phase", "provided_by desc doc_url")
    ctl.announce("Listing deprecated features ...")
    ctl.call("is_running")
    ctl.show_rows([], chosen)


def check_if_any_deprecated_features_are_used(ctl: CtlSession) -> None:
    """Succeed if the node answers, as nothing is deprecated."""
    ctl.call("is_running")
    ctl.conclude("Cluster reported no deprecated features in use")


def _flags(ctl: CtlSession) -> list[Row]:
    is_first_release = ctl.call("status")["product_version"] == "0.1.0"
    return [] if is_first_release else list(ctl.call("list_feature_flags"))


VERBS: Final = (
    list_feature_flags,
    enable_feature_flag,
    list_deprecated_features,
    check_if_any_deprecated_features_are_used,
)
