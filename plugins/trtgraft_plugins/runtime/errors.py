"""What goes wrong."""


class PluginError(Exception):
    """The base of every refusal."""


class FieldError(PluginError):
    """A field is unknown, missing, or has a value that the plugin cannot take."""
