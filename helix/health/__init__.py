"""Health checks of the installation and of a home, and repair of damaged databases."""
