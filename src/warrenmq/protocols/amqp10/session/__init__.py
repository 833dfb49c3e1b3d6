"""A session: its windows, its unsettled deliveries, and attaching its links."""
