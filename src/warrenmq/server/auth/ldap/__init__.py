"""The LDAP backend, which needs the `ldap` extra."""
