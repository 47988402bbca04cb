"""Recognise, by its first bytes, a file that is not the model or engine that it was given as."""

from pathlib import Path

from trtgraft.core.errors import InputError

START_BYTES = 256

_ZIP = b"PK\x03\x04"
_RTX_HEADER = b"vtrt\0\0\0\0\2\0\0\0\0\0\0\0"  # the next 8 bytes are the plan's size
_FAILED_DOWNLOADS = {
    b"version https://git-lfs": "a Git LFS pointer. Fetch the file with `git lfs pull`",
    b"<": "a web page. Download the file itself",
}
_NOT_MODELS = {
    **_FAILED_DOWNLOADS,
    _ZIP: "a zip archive, such as a PyTorch checkpoint or a staged engine. "
    "Give the ONNX file, which torch.onnx.export makes of a checkpoint",
    b"\x80": "a pickle, such as a PyTorch checkpoint. Export it with torch.onnx.export",
    **dict.fromkeys((b"ftrt", b"vtrt"), "a TensorRT engine. Give the model that it was built from"),
}


def check_model_start(path: Path, start: bytes) -> None:
    if kind := _recognise(start, _NOT_MODELS):
        raise InputError(f"{path} is not an ONNX model: it is {kind}.")


def check_plan_start(path: Path) -> None:
    """Refuse a file that is plainly not an engine. A full check would need a GPU."""
    with path.open("rb") as file:
        start = file.read(START_BYTES)
    if start[1:4] != b"trt" and not start.startswith(_ZIP):  # the first byte varies by release
        state = "damaged or of another format" if start else "empty"
        kind = _recognise(start, _FAILED_DOWNLOADS) or f"{state}. Make one with `trtgraft convert`"
        raise InputError(f"{path} is not a TensorRT engine: it is {kind}.")
    declared = int.from_bytes(start[len(_RTX_HEADER) :][:8], "little")
    if start.startswith(_RTX_HEADER) and path.stat().st_size < declared:
        raise InputError(f"{path} is damaged: it was cut short.", "Copy or convert it again.")


def _recognise(start: bytes, kinds: dict[bytes, str]) -> str | None:
    text = start.lstrip(b"\xef\xbb\xbf \t\r\n")
    return next((kind for magic, kind in kinds.items() if text.startswith(magic)), None)
