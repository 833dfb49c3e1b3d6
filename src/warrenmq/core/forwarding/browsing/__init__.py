"""An operator's look at a queue's messages, and the moving, copying or deleting of chosen ones."""
