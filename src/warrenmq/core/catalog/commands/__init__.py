"""The commands that change the catalog, one module for each kind of record."""
