"""Every page, API route and command, at three sizes of campus."""
