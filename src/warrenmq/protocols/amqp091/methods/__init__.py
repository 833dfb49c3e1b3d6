"""What each method does, one module for each class of methods."""
