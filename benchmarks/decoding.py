"""Tokens a second after 1,024 cached positions: python -m benchmarks.decoding OUT

A session with --kv-cache races a loop over `run` on an engine without it, and compiled PyTorch with
a static cache. All three are in FP16, keep their cache on the GPU, and bring each greedy token to
the host. The model is a Llama of 8 layers with random weights. This needs torch and transformers.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import transformers

import trtgraft
from benchmarks import timing
from benchmarks.zoo.export import Positional
from benchmarks.zoo.parts import Call

BATCHES, CACHED, STEPS = (1, 8), 1024, 64
CAPACITY = CACHED + STEPS
WORDS, LAYERS, SHARED_HEADS, WIDTH = 8000, 8, 4, 64
PAST = [f"past_{number}" for number in range(2 * LAYERS)]
PRESENT = [f"present_{number}" for number in range(2 * LAYERS)]
ROUNDS, MIB = 15, 2**20

Tokens = Iterator[np.ndarray]  # The first follows the prompt.
Side = Callable[[np.ndarray], Tokens]


def llama() -> torch.nn.Module:
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=WORDS,
        hidden_size=1024,
        intermediate_size=2816,
        num_hidden_layers=LAYERS,
        num_attention_heads=16,
        num_key_value_heads=SHARED_HEADS,
    )
    return transformers.LlamaForCausalLM(config).eval()


def export(model: torch.nn.Module, path: Path) -> None:
    def step(m, input_ids, attention_mask, **past):
        cache = transformers.DynamicCache()
        for layer in range(LAYERS):
            cache.update(past[PAST[2 * layer]], past[PAST[2 * layer + 1]], layer)
        logits = m(input_ids, attention_mask=attention_mask, past_key_values=cache).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    axes = {"input_ids": {0: "batch", 1: "new"}, "attention_mask": {0: "batch", 1: "total"}}
    axes |= {name: {0: "batch", 2: "past"} for name in PAST}
    example = [torch.ones(2, 3, dtype=torch.long), torch.ones(2, 8, dtype=torch.long)]
    example += [torch.zeros(2, SHARED_HEADS, 5, WIDTH) for _ in PAST]
    names = {"input_names": [*axes], "output_names": ["logits", *PRESENT], "dynamic_axes": axes}
    with torch.no_grad():
        module = Positional(Call(model, step), [*axes]).eval()
        torch.onnx.export(module, (example,), str(path), dynamo=False, opset_version=20, **names)


def build(model: Path, batch: int, has_buffers: bool) -> Path:
    """The engine without buffers is built for single tokens, and its cache is FP16 too."""
    plan = model.with_name(f"{'buffers' if has_buffers else 'growing'}{batch}.engine")
    past, total = (f"{CACHED + n}:{CACHED + n}:{CAPACITY + n}" for n in (0, 1))
    how = {"dims": f"batch={batch},new=1,past={past},total={total}", "half_io": True}
    if has_buffers:
        how = {"kv_cache": CAPACITY, "dims": f"batch={batch}"}
    if not plan.exists():
        trtgraft.convert(model, plan, precision="fp16", validate=False, **how)
    return plan


def in_a_session(session, prompt: np.ndarray) -> Tokens:
    session.reset()
    tokens = prompt
    while True:
        tokens = session.run({"input_ids": tokens})["logits"][:, -1:].argmax(-1)
        yield tokens


def by_runs(engine, compiled: "Compiled", prompt: np.ndarray) -> Tokens:
    """PyTorch reads the prompt, which is not timed."""
    first = next(compiled(prompt))
    tokens, batch = torch.from_numpy(first).cuda(), len(prompt)
    layers = compiled.cache.layers
    past = [x[:, :, :CACHED].contiguous() for layer in layers for x in (layer.keys, layer.values)]
    ones = torch.ones(batch * CAPACITY, dtype=torch.long, device="cuda")
    yield first
    for total in range(CACHED + 1, CAPACITY + 1):
        mask = ones[: batch * total].view(batch, total)
        feeds = {"input_ids": tokens, "attention_mask": mask, **dict(zip(PAST, past, strict=True))}
        outputs = engine.run(feeds)
        past = [outputs[name] for name in PRESENT]
        tokens = torch.from_dlpack(outputs["logits"]).argmax(-1)
        yield tokens.cpu().numpy()


class Compiled:
    """PyTorch's decode step as one CUDA graph, with the choice of the token inside it."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self.cache = transformers.StaticCache(model.config, max_cache_len=CAPACITY)
        self._fast = torch.compile(self._step, mode="reduce-overhead", dynamic=False)

    def _step(self, tokens, positions):
        outputs = self._model(tokens, position_ids=positions, past_key_values=self.cache)
        return outputs.logits[:, -1:].argmax(-1)

    @torch.no_grad()
    def __call__(self, prompt: np.ndarray) -> Tokens:
        self.cache.reset()
        places = torch.arange(CAPACITY, device=self._model.device)[None]
        tokens = self._step(torch.from_numpy(prompt).to(places.device), places[:, :CACHED])
        for position in places[:, CACHED:].clone().split(1, 1):
            yield tokens.cpu().numpy()
            tokens = self._fast(tokens.clone(), position.clone())
        yield tokens.cpu().numpy()


def decoded(tokens: Tokens) -> tuple[list[float], np.ndarray]:
    """Return the seconds of each step after the prompt, and the tokens."""
    steps, times = zip(*((t, time.perf_counter()) for t in islice(tokens, 1 + STEPS)), strict=True)
    return list(np.diff(times)), np.hstack(steps)


def race(sides: list[Side], prompt: np.ndarray) -> list[float]:
    """Return each side's tokens a second at its median step, from rounds that alternate."""
    rounds = [[decoded(side(prompt))[0] for side in sides] for _ in range(ROUNDS)]
    return [len(prompt) / np.median(times) for times in zip(*rounds, strict=True)]


def used_memory() -> int:
    """Return the MiB that this process holds on the GPU."""
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    rows = (line.split(",") for line in subprocess.check_output(query, text=True).splitlines())
    return sum(int(size) for process, size in rows if int(process) == os.getpid())


def started(plan: Path, batch: int, weights: int) -> tuple[Side, str]:
    """Return a session that has run, and the memory that it took beside what it needs."""
    before, engine = used_memory(), trtgraft.load(plan)
    session = partial(in_a_session, engine.session())
    decoded(session(prompt_of(batch)))
    cache = len(PAST) * batch * SHARED_HEADS * CAPACITY * WIDTH * 2
    needs = (weights, cache, engine._executor._plain._engine.device_memory_size_v2)
    return session, f"{used_memory() - before} | {' + '.join(str(n // MIB) for n in needs)}"


def compare(sides: list[Side], batch: int) -> str:
    ours, *theirs = (decoded(side(prompt_of(batch)))[1] for side in sides)
    # Random weights give near ties, after which two right answers part for good.
    if any((ours[:, :2] == tokens[:, :2]).mean() < 0.5 for tokens in theirs):
        raise SystemExit(f"At batch {batch}, the sides give different tokens.")
    rates = race(sides, prompt_of(batch))
    return " | ".join([*(f"{r:.0f}" for r in rates), *(f"{rates[0] / r:.2f}" for r in rates[1:])])


def prompt_of(batch: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, WORDS, (batch, CACHED))


def main(out: Path) -> None:
    timing.print_machine()
    out.mkdir(parents=True, exist_ok=True)
    model, path = llama(), out / "llama.onnx"
    if not path.exists():
        export(model, path)
    with ThreadPoolExecutor() as pool:
        plans = {n: [pool.submit(build, path, n, each) for each in (False, True)] for n in BATCHES}
        model = model.half().cuda()
        compiled = {batch: Compiled(model) for batch in BATCHES}
        for batch in BATCHES:
            decoded(compiled[batch](prompt_of(batch)))
    weights = sum(each.nbytes for each in model.parameters())
    # The sessions start before the loops run, whose freed memory they would take unseen.
    loops = {n: partial(by_runs, trtgraft.load(plans[n][0].result()), compiled[n]) for n in BATCHES}
    sessions = {n: started(plans[n][1].result(), n, weights) for n in BATCHES}
    print(
        "| Batch | Session | Loop over `run` | Compiled PyTorch | Session / loop "
        "| Session / PyTorch | GPU memory, MiB | Weights + cache + activations |"
    )
    print("|---" * 8 + "|")
    for n, (session, memory) in sessions.items():
        print(f"| {n} | {compare([session, loops[n], compiled[n]], n)} | {memory} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
