"""The settings of logins. Those of a backend are imported only if the chain names it."""
