"""The one queue interface that channels see, whether the queue is local or remote."""
