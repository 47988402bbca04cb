from trtgraft_plugins.leaky_relu.spec import LeakyRelu

__all__ = ["LeakyRelu"]
