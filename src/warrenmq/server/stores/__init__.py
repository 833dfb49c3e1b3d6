"""Where the catalog is committed: SQLite and etcd."""
