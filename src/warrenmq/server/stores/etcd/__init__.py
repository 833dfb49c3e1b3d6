"""The catalog in etcd, and this node's etcd process."""
