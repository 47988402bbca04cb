"""Put outputs before the validator directly, with no rewriting or building."""

import tempfile
from pathlib import Path

from tests.support import save
from trtgraft.core.options import Options
from trtgraft.graph.io.load import load_model
from trtgraft.validate.cases import Case
from trtgraft.validate.validator import Validator


def loaded(model, folder):
    work = Path(tempfile.mkdtemp(dir=folder))
    return load_model(save(model, work), work)


def validator_for(model, folder, samples, **options):
    """Return a validator and its cases, one for each dict of inputs."""
    cases = [Case(f"case {n}", feeds, generated=False) for n, feeds in enumerate(samples)]
    return Validator(loaded(model, folder), cases, Options.parse(options).tolerances), cases


def results(validator, run, precision="fp32"):
    return [r for check in validator.check("engine", run, precision).checks for r in check.outputs]


def verdicts(validator, run, precision="fp32"):
    return {result.verdict for result in results(validator, run, precision)}
