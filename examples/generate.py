"""Continue a text, greedily: python examples/generate.py ENGINE TOKENIZER.json "Once upon a time"

The engine is a decoder that Optimum exported with its cache. Needs the `tokenizers` package.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import trtgraft


def greedy(session: Any, prompt: Sequence[int], once: Mapping[str, Any]) -> Iterator[int]:
    """Yield the likeliest next token, again and again. `once` holds any other inputs."""
    outputs = session.run({"input_ids": [prompt], **once})
    while True:
        yield (token := int(outputs["logits"][0, -1].argmax()))
        outputs = session.run({"input_ids": [[token]]})


if __name__ == "__main__":
    from tokenizers import Tokenizer

    plan, vocabulary, text = sys.argv[1:]
    tokenizer, session = Tokenizer.from_file(vocabulary), trtgraft.load(plan).session()
    tokens = islice(greedy(session, tokenizer.encode(text).ids, {}), 64)
    print(text + tokenizer.decode(list(tokens)))
