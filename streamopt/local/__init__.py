"""Local searches, which finish what a global one has found."""
