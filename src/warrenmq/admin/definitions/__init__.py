"""Export and import of definitions."""
