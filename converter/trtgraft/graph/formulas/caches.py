"""Write new keys or values into a decoder's cache of a fixed size."""

from trtgraft.graph.builder import Builder, Value


def written_at(b: Builder, buffer: Value, new: Value, places: Value, axis: int) -> Value:
    """Return the buffer with `new` at `places` along `axis`. Every row has the same places."""
    shape = b.vector([b.shape(new, range(axis + 1)), 1])
    indices = [
        b.reshape(b.arange(b.size(new, each)), [-1, *[1] * (axis + 1 - each)])
        for each in range(axis)
    ]
    indices.append(b.reshape(places, [*[1] * axis, -1, 1]))
    return b.ScatterND(buffer, b.Concat(*(b.Expand(x, shape) for x in indices), axis=-1), new)
