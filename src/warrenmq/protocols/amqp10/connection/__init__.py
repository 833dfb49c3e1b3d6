"""The login, the frames of channel 0, idle time-outs and listings."""
