"""The rules as a page of the docs: python -m trtgraft.rewrites.table > docs/rules.md"""

from trtgraft.rewrites.lowering.vendors.names import DOMAINS
from trtgraft.rewrites.passes import NODE_RULES, PASSES

_PASSES = """# Rules

`python -m trtgraft.rewrites.table` writes this page from the code. [Rewrites](rewrites.md) explains
how the rules apply.

## Passes

They run in this order. `--disable PASS` leaves one out. An optional pass runs only when a
[recipe](reference.md#the-recipe) enables it.

| Pass | Phase | Does |
|---|---|---|"""
_NODE_RULES = """
## Node rules

A rule applies to a node that the installed parser refuses, or that TensorRT is known to mishandle.

| Rule | Operators | Result |
|---|---|---|"""
_MOST_LISTED = 30


def page() -> str:
    operators: dict[tuple[str, str], set[str]] = {}
    for rule in NODE_RULES:
        operators.setdefault((rule.name, rule.summary), set()).update(rule.ops)
    passes = (
        f"| `{p.name}` | {p.phase}{', optional' * p.optional} | {p.summary} |" for p in PASSES
    )
    rules = (f"| `{name}` | {_listed(ops)} | {text} |" for (name, text), ops in operators.items())
    return "\n".join([_PASSES, *passes, _NODE_RULES, *rules])


def _listed(ops: set[str]) -> str:
    ops = {op for op in ops if op.rpartition(".")[0] not in DOMAINS}
    # Such a set is read from the installed ONNX, and differs between its releases.
    return "any" if len(ops) > _MOST_LISTED else ", ".join(sorted(ops))


if __name__ == "__main__":
    print(page())
