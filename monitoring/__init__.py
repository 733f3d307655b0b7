"""The Django apps, one for each subject, and the few helpers that they share."""
