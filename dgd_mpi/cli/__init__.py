"""Command-line support: argument parsing, exit statuses and terminal output."""
