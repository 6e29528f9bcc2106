"""A model's files change, between two starts or under a running server."""

import hashlib
import json
import os
import shutil
import struct
from pathlib import Path

import openai
import pytest
from serving import LLAMA, MODELS, PATIENCE_SECONDS, generate, random_prompt, serve

PROMPT = random_prompt(1, 300)
PADDING_BYTES = 300 << 20  # the fingerprint then samples every second 4 KiB


@pytest.fixture
def large_model(tmp_path: Path) -> Path:
    """Its file ends with a tensor that takes no space on the disk."""
    folder = shutil.copytree(MODELS / "llama-tiny" / "hf", tmp_path / "model")
    weights = folder / "model.safetensors"
    stored = weights.read_bytes()
    (length,) = struct.unpack_from("<Q", stored)
    header, data = json.loads(stored[8 : 8 + length]), stored[8 + length :]
    header["padding"] = {
        "dtype": "F32",
        "shape": [PADDING_BYTES // 4],
        "data_offsets": [len(data), len(data) + PADDING_BYTES],
    }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    weights.write_bytes(struct.pack("<Q", len(text)) + text + data)
    os.truncate(weights, weights.stat().st_size + PADDING_BYTES)
    return folder


def set_last_byte(model: Path, value: bytes) -> None:
    """It lies between the samples, and the file keeps its size and mtime."""
    weights = model / "model.safetensors"
    before = weights.stat()
    with weights.open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(value)
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))


def is_cached(model: Path, cache: Path) -> bool:
    with serve(model, "--threads", "1", "--kv-cache-dir", str(cache)) as server:
        cached = generate(server, PROMPT, 1).cached
        server.process.terminate()
        assert server.process.wait(PATIENCE_SECONDS) == 0
    return cached > 0


def test_the_disk_cache_follows_every_weight(large_model: Path, tmp_path: Path) -> None:
    cache = tmp_path / "cache"
    assert not is_cached(large_model, cache)
    (record,) = cache.glob("*.weights")
    written = record.stat().st_ctime_ns
    assert is_cached(large_model, cache)
    assert record.stat().st_ctime_ns == written  # nothing was hashed again

    set_last_byte(large_model, b"\1")
    assert not is_cached(large_model, cache)
    set_last_byte(large_model, b"\0")
    assert is_cached(large_model, cache)

    for sidecar in (record, *cache.glob("*.maker")):
        sidecar.unlink()
    set_last_byte(large_model, b"\2")
    assert not is_cached(large_model, cache)


def test_blocks_without_a_hash_go_to_the_first_weights(large_model: Path, tmp_path: Path) -> None:
    assert not is_cached(large_model, tmp_path / "first")
    (maker,) = (tmp_path / "first").glob("*.maker")
    block = max((tmp_path / "first").glob("*.tkv"), key=lambda path: path.stat().st_size)
    # The first block again, but under the root of the sampled identity, which names that file.
    stored, root = block.read_bytes(), bytes.fromhex(maker.stem)
    cache = tmp_path / "cache"
    cache.mkdir()
    name = hashlib.sha256(root + stored[64 : 64 + 4 * 256]).hexdigest()
    (cache / f"{name}.tkv").write_bytes(stored[:32] + root + stored[64:])

    assert is_cached(large_model, cache)
    set_last_byte(large_model, b"\1")
    assert not is_cached(large_model, cache)
    set_last_byte(large_model, b"\0")
    assert is_cached(large_model, cache)


@pytest.mark.parametrize("kept_bytes", [0, LLAMA.stat().st_size])
def test_a_file_written_while_serving_stops_the_server(tmp_path: Path, kept_bytes: int) -> None:
    model = shutil.copyfile(LLAMA, tmp_path / "mine.gguf")
    with serve(model, "--threads", "1", "--kv-cache-dir", str(tmp_path / "cache")) as server:
        model.write_bytes(bytes(kept_bytes))
        with pytest.raises(openai.APIError):
            generate(server, PROMPT, 1)
        assert server.process.wait(PATIENCE_SECONDS) > 0
        assert f"{model} was changed" in server.log.read_text()
    assert not list((tmp_path / "cache").glob("*.tkv"))


def test_a_file_replaced_by_a_rename_is_harmless(tmp_path: Path) -> None:
    model = shutil.copyfile(LLAMA, tmp_path / "mine.gguf")
    with serve(model, "--threads", "1", "--no-enable-prefix-caching") as server:
        before = generate(server, PROMPT, 4)
        (tmp_path / "new").write_text("another model")
        (tmp_path / "new").rename(model)
        assert generate(server, PROMPT, 4) == before
