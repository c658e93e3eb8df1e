"""Seeded fuzzing: a corrupt file either loads or raises a ValueError that names it."""

import io
import json
import os
import random
import re
import tarfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import gnrl
from gnrl.tracks import read_motion, read_skeleton, read_tracks
from gnrl_experiments.datasets.babi import read_babi

ROUND_COUNT = int(os.environ.get("FUZZ_ROUNDS", 30))
FIXTURES = Path(__file__).parent / "version-1"
INVALID_TOKENS = [
    "",
    "0",
    "-1",
    "1e308",
    "1e-308",
    "nan",
    "9" * 30,
    "x",
    '"',
    "\0",
    "\n",
    "\t",
    ",",
    "²",
    "?",
]
INVALID_JSON_VALUES = [None, -1, 0, 1, 10**4, 10**9, 10**30, 0.5, float("nan"), "x", [], {}, [[]], True]
VALID_TEXTS = {
    "log.csv": "t,q,v,u\n" + "".join(f"{row / 50},{row / 9:.2f},5.5,{row % 3}\n" for row in range(12)),
    "tracks.csv": "time,object,x\n" + "".join(f"{row // 2},{'ab'[row % 2]},{row / 4}\n" for row in range(12)),
    "body.asf": ":units\nlength 0.45\n:root\norder TX RY\naxis XYZ\n:bonedata\nbegin\nname leg\n"
    "direction 0 -1 0\nlength 2\naxis 0 90 0 XYZ\ndof rx\nend\n:hierarchy\nroot leg\n",
    "walk.amc": ":DEGREES\n1\nroot 1 2\nleg 0\n2\nroot 0 0\nleg 90\n3\nroot 0 9\nleg 0\n",
    "babi.tar": "1 Ann sat.\n2 Bo left.\n3 Who left?\tBo\t2\n1 Cy sat.\n2 Who sat?\tCy\t1\n",
}


def corrupt_bytes(content, rng):
    offset = rng.randrange(len(content))
    resume_offset = rng.randrange(len(content))
    noise = rng.randbytes(rng.randint(1, 4))
    return content[:offset] + rng.choice(
        [b"", content[resume_offset:], noise + content[offset + len(noise) :]]
    )


def corrupt_text(text, rng):
    words = re.split(r"([\s,])", text)
    words[rng.randrange(len(words))] = rng.choice([*INVALID_TOKENS, rng.choice(words)])
    return "".join(words)


def corrupt_json(value, rng):
    if not value or not isinstance(value, dict | list) or rng.random() < 0.1:
        return rng.choice(INVALID_JSON_VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = corrupt_json(value[key], rng)
    return value


def corrupt_header_or_array(header, arrays, rng):
    if rng.random() < 0.6:
        return json.dumps(corrupt_json(json.loads(header), rng)), arrays
    name = rng.choice(sorted(arrays))
    original = np.atleast_1d(arrays[name])
    options = [
        original[:0],
        original[1:],
        original[None],
        original.astype(bool),
        np.full(original.shape, np.nan),
        np.zeros_like(original),
    ]
    return header, arrays | {name: rng.choice(options)}


@cache
def load_header_and_arrays(name):
    if name == "data.npz":
        arrays = dict(np.load(FIXTURES / name))
        return str(arrays.pop("header")), arrays
    with safetensors.safe_open(FIXTURES / name, "np") as file:
        return file.metadata()["header"], file.get_tensors()


def serialize_npz(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def make_file_content(name, rng=None):
    """Return the bytes of the file `name`. With `rng`, the content is corrupted inside a valid container."""
    if name == "log.npz":
        arrays = dict(
            zip("tqvu", np.loadtxt(VALID_TEXTS["log.csv"].split()[1:], delimiter=",").T, strict=True)
        )
        return serialize_npz(**(corrupt_header_or_array("{}", arrays, rng)[1] if rng else arrays))
    if name not in VALID_TEXTS:
        header, arrays = (
            corrupt_header_or_array(*load_header_and_arrays(name), rng)
            if rng
            else load_header_and_arrays(name)
        )
        is_data = name == "data.npz"
        return (
            serialize_npz(header=header, **arrays)
            if is_data
            else safetensors.numpy.save(arrays, {"header": header})
        )
    text = (corrupt_text(VALID_TEXTS[name], rng) if rng else VALID_TEXTS[name]).encode()
    if name != "babi.tar":
        return text
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for part in ("train", "test"):
            member = tarfile.TarInfo(f"en-10k/qa1_a_{part}.txt")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))
    return buffer.getvalue()


def read_amc(path):
    path.with_name("valid.asf").write_text(VALID_TEXTS["body.asf"])
    return read_motion(path, read_skeleton(path.with_name("valid.asf")))


read_log = partial(gnrl.import_logs, time="t", positions="q", velocities="v", controls="u")
READERS = {
    "data.npz": lambda path: [group.summarize() for group in gnrl.load_data(path)],
    "model.safetensors": lambda path: gnrl.load(path).summarize_training(),
    "log.csv": read_log,
    "log.npz": read_log,
    "tracks.csv": read_tracks,
    "body.asf": read_skeleton,
    "walk.amc": read_amc,
    "babi.tar": read_babi,
}


@pytest.mark.parametrize("name", READERS)
def test_corrupt_file_loads_or_raises_error_that_names_it(name, tmp_path):
    path = tmp_path / name
    valid_content = make_file_content(name)
    messages = []
    path.write_bytes(valid_content)
    READERS[name](path)
    for seed in range(ROUND_COUNT):
        rng = random.Random(seed)
        path.write_bytes(make_file_content(name, rng) if seed % 3 else corrupt_bytes(valid_content, rng))
        try:
            READERS[name](path)
        except ValueError as error:
            messages.append(str(error))
    assert len(messages) > ROUND_COUNT / 5
    assert {message for message in messages if name not in message} == set()
