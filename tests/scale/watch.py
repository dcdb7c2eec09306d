"""Watching what torch allocates, and what would cross between a device and the host."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Largest(TorchDispatchMode):
    """The most values in any one tensor made inside the block."""

    values = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        self.values = max([self.values, *(tensor.numel() for tensor in _tensors(result))])
        return result


class Crossings(TorchDispatchMode):
    """The operations that mix devices. Scalars on the host are passed by value, and do not count.

    Under the `meta` device, anything that reads a value back fails by itself.
    """

    def __init__(self):
        super().__init__()
        self.seen, self.operations = [], 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        tensors = _tensors((args, kwargs, result))
        devices = {t.device.type for t in tensors if t.ndim or not t.is_cpu}
        self.operations += bool(devices - {"cpu"})
        if len(devices) > 1:
            self.seen.append(str(operation))
        return result


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]
