"""Feeds each parser that we wrote with damaged input. One seed is one case, and replays it."""
