"""Says what holds a queue up: gathers evidence from every node, and puts it in plain words."""
