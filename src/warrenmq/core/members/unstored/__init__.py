"""Server-named exclusive queues, in the moment before they are stored.

Such a queue's name cannot collide and only its connection can bind it, so its node needs nobody's
agreement. The node announces it to its peers, and stores it only if it lasts. Many do not.
"""
