"""The errors that plugins raise."""


class PluginError(Exception):
    """A plugin cannot be created, compiled or run."""


class FieldError(PluginError):
    """A field is unknown, missing, or has a value that the plugin cannot take."""
