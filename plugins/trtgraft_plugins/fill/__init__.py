from trtgraft_plugins.fill.spec import Fill

__all__ = ["Fill"]
