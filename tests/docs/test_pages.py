import re
import wave

import numpy as np
import pytest

from models.wav import write_wav
from tests.docs.pages import PAGES, ROOT, name_of
from trtgraft.rewrites.passes import PASSES
from trtgraft.rewrites.table import page


def test_the_table_of_rules_is_current():
    assert all(step.summary for step in PASSES)
    assert (ROOT / "docs" / "rules.md").read_text().strip() == page()


@pytest.mark.parametrize("path", PAGES, ids=name_of)
def test_links_lead_somewhere(path):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", path.read_text())
    assert [target for target in targets if not (path.parent / target).exists()] == []


@pytest.mark.parametrize("path", PAGES, ids=name_of)
def test_links_to_headings_do_too(path):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", path.read_text()):
        text = (path.parent / (target or path.name)).read_text()
        headings = (heading.lower() for heading in re.findall(r"^#+ (.*)", text, re.MULTILINE))
        assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], target


def test_the_piper_example_ends_in_a_wav_file(tmp_path):
    np.savez(tmp_path / "speech.npz", output=np.array([[[[0, 0.5, -2]]]], np.float32))
    write_wav(tmp_path / "speech.npz", tmp_path / "speech.wav")
    with wave.open(str(tmp_path / "speech.wav")) as file:
        assert file.getframerate() == 22050
        assert np.frombuffer(file.readframes(9), "<i2").tolist() == [0, 16384, -32767]
