"""Fetch what benchmarks.quantisation needs: python -m benchmarks.quantisation_data out

For each model it writes NAME.onnx, samples for the conversion in NAME-samples/, and other inputs in
NAME-test/. It needs the `dev` extra, torch, timm, pillow, scikit-image and scikit-learn.
"""

import importlib.util
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import timm
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from tokenizers import Tokenizer

from models.minilm import REPOSITORY

# A language model wrote these. The even ones are samples, and the odd ones are for the test.
SENTENCES = """The night bus skips our stop on public holidays.
Could you resend the invoice with the new address?
Salt lowers the freezing point of water, which is why roads are gritted in winter.
My laptop fan gets loud whenever the browser is open.
He scored twice in the second half, but the match still ended in a draw.
Where do swifts sleep during migration?
Fold the egg whites in gently, or the batter will collapse.
Interest rates were left unchanged for the third month running.
Thanks, that fixed it!
The tenant must give sixty days of notice in writing before leaving the flat.
A glacier carved this valley about twelve thousand years ago.
Take one tablet with food, twice a day, for a week.
The sequel is longer, louder and much less funny.
How do I undo my last commit without losing the changes?
Our flight was diverted to Lyon because of a storm over the Alps.
The museum's east wing reopens in March with a show of woodcuts.
Tomatoes split when heavy rain follows a dry spell.
Password reset link expired.
The jury deliberated for nine hours and then asked to see the footage again.
Every prime greater than three is next to a multiple of six.
I ordered the blue one in size 42 and received a green one in size 38.
Bees find their way home by the angle of the sun.
Nobody had told the new librarian about the door behind the atlases.
The bridge will carry two lanes of traffic and a path for bicycles.
Is it safe to freeze cooked rice?
Quarterly revenue rose by 7%, driven mostly by subscriptions in Asia.
The choir rehearses on Tuesdays in the hall behind the bakery.
A worn chain will ruin the gears long before it snaps.
Please keep your seat belt fastened until the sign is switched off.
The empire minted fewer silver coins after its mines were flooded.
What a miserable, wet, endless afternoon.
Children learn the sounds of their language before they learn any words.
The server returns a timeout only when the upload is larger than two gigabytes.
She sanded the table, oiled it, and left it by the window to dry.
Turnout was highest in the northern districts.
Light from the nearest star takes over four years to reach us.
Does the warranty cover a cracked screen?
The goalkeeper retired at forty and opened a restaurant by the harbour.
Antibiotics do nothing against a cold.
We missed the last train, so we walked home along the canal and talked until sunrise.
Room 214 has no hot water.
The poem has fourteen lines and never mentions the sea by name.
Copper turns green as it weathers.
Applicants need three years of experience and a driving licence.
The dog hides under the bed whenever it thunders.
Which is cheaper, gas or a heat pump?
Fishing boats stayed in port as the wind rose to a gale.
Add the totals in column B, then divide by the number of rows.""".splitlines()
SENTENCES_IN_A_BATCH = 2

# The photographs that ship with scikit-image and scikit-learn. Each gives one batch of crops.
PHOTOGRAPHS = {
    "samples": "astronaut brick china coffee coins gravel hubble_deep_field motorcycle_left retina",
    "test": "camera chelsea clock_motion flower grass ihc moon rocket",
}
SIDE, MEAN, DEVIATION = 224, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def write(folder: Path, batches: Sequence[dict[str, np.ndarray]]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, batch in enumerate(batches):
        np.savez(folder / f"{number:02}.npz", **batch)


def minilm(folder: Path) -> None:
    shutil.copyfile(hf_hub_download(REPOSITORY, "onnx/model.onnx"), folder / "minilm.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()

    def batch(sentences: list[str]) -> dict[str, np.ndarray]:
        texts = tokenizer.encode_batch(sentences)
        fields = {"input_ids": "ids", "attention_mask": "attention_mask"}
        fields["token_type_ids"] = "type_ids"
        return {name: np.array([getattr(t, f) for t in texts]) for name, f in fields.items()}

    for part, own in (("samples", SENTENCES[::2]), ("test", SENTENCES[1::2])):
        starts = range(0, len(own), SENTENCES_IN_A_BATCH)
        batches = [batch(own[start : start + SENTENCES_IN_A_BATCH]) for start in starts]
        write(folder / f"minilm-{part}", batches)


def crops(name: str) -> dict[str, np.ndarray]:
    """Return the largest central square of a photograph, and one half as wide."""
    packages = (importlib.util.find_spec(package) for package in ("skimage", "sklearn"))
    roots = [Path(spec.origin).parent for spec in packages if spec and spec.origin]
    path = next(path for root in roots for path in root.rglob(f"{name}.[jp][pn]g"))
    image = Image.open(path).convert("RGB")
    x, y, views = image.width // 2, image.height // 2, []
    for reach in (min(x, y), min(x, y) // 2):
        view = image.crop((x - reach, y - reach, x + reach, y + reach)).resize((SIDE, SIDE))
        views.append((np.asarray(view) / 255 - MEAN) / DEVIATION)
    return {"images": np.stack(views).transpose(0, 3, 1, 2).astype(np.float32)}


def resnet18(folder: Path) -> None:
    torch.onnx.export(
        timm.create_model("resnet18.a1_in1k", pretrained=True).eval(),
        (torch.zeros(2, 3, SIDE, SIDE),),
        str(folder / "resnet18.onnx"),
        input_names=["images"],
        output_names=["logits"],
        dynamic_axes={"images": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    for part, names in PHOTOGRAPHS.items():
        write(folder / f"resnet18-{part}", [crops(name) for name in names.split()])


if __name__ == "__main__":
    (out := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    minilm(out)
    resnet18(out)
