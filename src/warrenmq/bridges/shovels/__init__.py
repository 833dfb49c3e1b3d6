"""Dynamic shovels: each moves the messages of one queue or exchange to another."""
