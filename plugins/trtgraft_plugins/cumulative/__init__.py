from trtgraft_plugins.cumulative.spec import Cumulative

__all__ = ["Cumulative"]
