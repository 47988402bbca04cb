"""The rewrites for --kv-cache, which keep a decoder's cache in buffers of a fixed size."""
