"""Errors of the catalog's stores."""

from warrenmq.core.errors import BrokerError, UnavailableError


class StoreFileError(BrokerError):
    """A file that holds metadata cannot be used. The text is one line for the operator."""

    kind = "StoreFileError"


class EtcdError(UnavailableError):
    """etcd refused a request, or did not answer it."""

    kind = "EtcdError"
