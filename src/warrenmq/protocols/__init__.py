"""The wire protocols, each a codec and a state machine on `core.broker`. None does I/O."""
