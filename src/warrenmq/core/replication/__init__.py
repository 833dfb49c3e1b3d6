"""Leaders, mirrors, the in-sync set and promotion."""
