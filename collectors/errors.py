class InputError(ValueError):
    """Invalid user input. The message is one line, and is displayed to the user."""


def get_first_line(error: Exception) -> str:
    """Return the message without the hints and SQL that database drivers add on later lines."""
    return str(error).partition("\n")[0]


def describe_internal_error(action: str, error: Exception) -> str:
    """Return a message with the type of `error` but not its text, which may contain a secret."""
    return f"{action} failed inside Peakhold ({type(error).__name__}); its log has the details."
