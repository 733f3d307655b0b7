"""Reads the configuration of other monitors, which describes what each file measured."""
