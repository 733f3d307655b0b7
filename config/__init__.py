"""The project's settings, URLs, command-line entry point and process supervision."""
