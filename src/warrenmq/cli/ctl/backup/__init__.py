"""`warrenctl backup` and `restore`, and their file."""
