"""Reading models' headers. tests/live/test_models.py holds the same figures against llama.cpp."""

import json
import os
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudoctor import BadInput
from gpudoctor.model.sizes import MIB
from gpudoctor.probes.host import Host
from gpudoctor.selection.models.find import find_model
from gpudoctor.selection.models.memory import need_of
from tests.support import model_files as files
from tests.support.model_files import invented, packed, write_gguf, write_safetensors

CONFIG = {"num_hidden_layers": 4, "hidden_size": 512, "num_attention_heads": 8, "vocab_size": 1000}
SHAPES = {
    "model.embed_tokens.weight": [1000, 512],
    **{f"model.layers.{n}.mlp.up_proj.weight": [1024, 512] for n in range(4)},
}
BYTES = 2 * 512 * (1000 + 4 * 1024)


def read(given, root="/nowhere", **env):
    return find_model(str(given), Host(str(root), env))


def cache_mib(model, context=16384):
    return need_of(model, context).cache / MIB


def folder_with(folder, shapes=SHAPES, **config):
    write_safetensors(folder / "model.safetensors", shapes)
    (folder / "config.json").write_text(json.dumps(CONFIG | config))
    return folder


@pytest.mark.parametrize(
    ("model", "mib"),
    [
        # llama.cpp allocates these four.
        (invented(), 96),
        (files.sliding("gemma2"), 52.5),
        (files.sliding("gemma3"), 23.5),
        (files.latent(), 108),
        (invented(keys={"attention.head_count_kv": None}), 4 * 96),
        (invented(keys={"attention.head_count_kv": [2, 0, 0] * 4}), 32),
        (invented(keys={"attention.key_length": 128}), 144),
        (invented(keys={"full_attention_interval": 4}), 24),
        (invented(keys={"attention.shared_kv_layers": 6.0}), 48),
        (invented(keys={"attention.causal": False}), 0),
        (invented(keys={"attention.head_count": 0, "attention.head_count_kv": None}), 0),
        (invented("unheard-of", {"attention.sliding_window": 1024}), 96),
        (
            invented(
                keys={
                    "attention.sliding_window": 1024,
                    "attention.sliding_window_pattern": [True, False] * 6,
                }
            ),
            52.5,
        ),
    ],
)
def test_the_cache_of_a_gguf_model(tmp_path, model, mib):
    assert cache_mib(read(write_gguf(tmp_path / "m.gguf", *model))) == mib


@pytest.mark.parametrize(
    ("config", "mib"),
    [
        ({}, 128),
        ({"num_key_value_heads": 2}, 32),
        ({"num_key_value_heads": 2, "head_dim": 128}, 64),
        ({"multi_query": True}, 16),
        ({"kv_lora_rank": 256, "qk_rope_head_dim": 32}, 36),
        ({"sliding_window": 512, "model_type": "gemma2"}, 68),
        ({"sliding_window": 512, "sliding_window_pattern": 2, "use_sliding_window": False}, 128),
        ({"sliding_window": 512, "layer_types": ["sliding_attention", "mamba"] * 2}, 4),
        ({"text_config": {"num_key_value_heads": 1}, "limit": float("inf")}, 16),
    ],
)
def test_the_cache_of_a_safetensors_model(tmp_path, config, mib):
    assert cache_mib(read(folder_with(tmp_path, **config))) == mib


def test_a_model_in_hugging_faces_cache_is_named_for_its_repository(tmp_path):
    revision = tmp_path / "models--some-lab--tiny" / "snapshots" / "607a30d7"
    revision.mkdir(parents=True)
    assert read(folder_with(revision)).name == read(revision.parents[1]).name == "some-lab/tiny"


def test_the_weights_say_what_config_json_leaves_out(tmp_path):
    keys = {f"model.layers.{n}.self_attn.k_proj.weight": [128, 512] for n in range(4)}
    seeing = {"vision_tower.layers.0.self_attn.k_proj.weight": [512, 512]}
    assert cache_mib(read(folder_with(tmp_path, SHAPES | keys | seeing))) == 32


def test_a_mixture_reads_only_its_active_experts(tmp_path):
    model = read(write_gguf(tmp_path / "m.gguf", *files.mixture()))
    experts = 12 * 3 * 512 * 1024 * 8 * 2
    assert model.weights_bytes - model.active_bytes == experts * 6 // 8
    shapes = {f"model.layers.0.mlp.experts.{n}.w.weight": [512, 512] for n in range(4)}
    shapes |= {"model.embed_tokens.weight": [1000, 512], "lm_head.weight": [1000, 512]}
    model = read(folder_with(tmp_path / "hf", shapes, num_experts=4, num_experts_per_tok=1))
    assert model.active_bytes == 2 * 512 * (512 + 1000)


def test_a_tensor_of_an_unknown_type_is_sized_by_its_place(tmp_path):
    known, new = (read(write_gguf(tmp_path / "m", *invented(), kind)) for kind in (files.F16, 99))
    assert new.weights_bytes == pytest.approx(known.weights_bytes / 2, rel=0.01)


def test_a_split_model_is_read_from_any_part_or_its_folder(tmp_path):
    facts, shapes = invented()
    whole = read(write_gguf(tmp_path / "whole.gguf", facts, shapes)).weights_bytes
    items, first, second = (
        list(shapes.items()),
        *(tmp_path / f"split/m-0000{n}-of-00002.gguf" for n in (1, 2)),
    )
    write_gguf(first, facts | {"split.count": 2}, dict(items[:50]))
    with pytest.raises(BadInput, match="part 2 of 2 is missing"):
        read(first)
    write_gguf(second, {"split.count": 2}, dict(items[50:]))
    assert {read(path).weights_bytes for path in (first, second, first.parent)} == {whole}
    with pytest.raises(BadInput, match="one part of a split model"):
        read(first.rename(tmp_path / "renamed.gguf"))
    with pytest.raises(BadInput, match="holds 2 models; name one"):
        read(tmp_path)


def test_a_second_copy_of_the_weights_is_not_counted(tmp_path):
    (folder_with(tmp_path) / "model.safetensors").rename(tmp_path / "consolidated.safetensors")
    names = {key: f"model-0000{n}-of-00005.safetensors" for n, key in enumerate(SHAPES, 1)}
    for key, name in names.items():
        write_safetensors(tmp_path / name, {key: SHAPES[key]})
    assert read(tmp_path).weights_bytes == read(tmp_path / name).weights_bytes == BYTES
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": names}))
    assert (read(tmp_path).weights_bytes, read(tmp_path).quantization) == (BYTES, "BF16")
    (tmp_path / name).unlink()
    with pytest.raises(BadInput, match=name):
        read(tmp_path)


@pytest.mark.parametrize(
    ("manifest", "name"),
    [
        ("registry.ollama.ai/library/Tiny/latest", "tiny"),
        ("registry.ollama.ai/library/tiny/8b", "library/TINY:8b"),
        ("registry.ollama.ai/owner/tiny/8b", "owner/tiny:8b"),
        ("example.org/owner/tiny/Q4_K_M", "example.org/owner/tiny:Q4_K_M"),
    ],
)
def test_a_name_in_ollamas_store(tmp_path, manifest, name):
    store = tmp_path / "usr/share/ollama/.ollama/models"
    files.write_ollama(store, manifest, invented(), {"num_ctx": 2048}, projector=MIB)
    plain = read(store / "blobs/sha256-01").weights_bytes
    for place in (
        {"root": tmp_path},
        {"HOME": str(store.parents[1])},
        {"OLLAMA_MODELS": str(store)},
    ):
        model = read(name, **place)
        assert (model.weights_bytes, model.set_context) == (plain + MIB, 2048)
    with pytest.raises(BadInput, match=r"ollama has .*tiny:"):
        read("other", tmp_path)


START = b"GGUF" + struct.pack("<I", 3)
ONE_KEY = START + struct.pack("<QQ", 0, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"<!DOCTYPE html>", "is not a GGUF or safetensors file"),
        (b"version https://git-lfs.example/spec/v1", "Git LFS pointer"),
        (b"GGUF\0\0\0\3", "big-endian"),
        (b"GGUF\1\0\0\0", "of version 1"),
        (START, "cut short inside its header"),
        (START + struct.pack("<QQ", 1 << 60, 0), "tensors, over the limit of 100,000"),
        (START + struct.pack("<QQ", 0, 1 << 60), "keys, over the limit of 10,000"),
        (ONE_KEY + struct.pack("<Q", 1 << 60), "limit of 100 MiB"),
        (ONE_KEY + packed("a") + struct.pack("<IIQ", 9, 4, 1 << 60), "limit of 100 MiB"),
        (ONE_KEY + packed("a") + struct.pack("<IIQ", 9, 8, 1 << 60), "limit of 4,000,000"),
        (ONE_KEY + packed("a") + struct.pack("<IIQ", 9, 9, 1), "unknown type 9"),
        (START + bytes(16), "is not a language model"),
    ],
)
def test_a_damaged_gguf_file_is_named_with_its_fault(tmp_path, content, message):
    (tmp_path / "m.gguf").write_bytes(content)
    with pytest.raises(BadInput, match=f"m.gguf .*{message}"):
        read(tmp_path / "m.gguf")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.safetensors", struct.pack("<Q", 1 << 60) + b"{", "limit of 100 MiB"),
        ("model.safetensors", struct.pack("<Q", 2) + b"{]", "is damaged"),
        ("model.safetensors", struct.pack("<Q", 8) + b'{"a": 1}', "is damaged"),
        ("model.safetensors", b"PK", "is not a safetensors file"),
        ("config.json", b"[" * 100_000, "is damaged"),
        ("config.json", b"{}", "is not a language model"),
        ("config.json", b'{"num_hidden_layers": "4"}', "num_hidden_layers is not a usable"),
        ("config.json", b'{"n_layer": 4, "n_embd": 8}', "does not give the attention heads"),
        ("config.json", None, "config.json is missing"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_damaged_folder(tmp_path, name, content, message):
    (folder_with(tmp_path) / name).unlink()
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(BadInput, match=message):
        read(tmp_path)


def test_an_unfinished_download_and_a_pipe(tmp_path):
    folder_with(tmp_path)
    for file in (write_gguf(tmp_path / "m.gguf", *invented()), tmp_path / "model.safetensors"):
        os.truncate(file, file.stat().st_size - MIB)
        with pytest.raises(BadInput, match="is cut short: it lacks 1 MiB"):
            read(file)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(BadInput, match="not a regular file"):
        read(tmp_path / "pipe")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    facts, _ = files.sliding()
    del facts["tokenizer.ggml.tokens"]
    shapes = {"token_embd.weight": (4, 4), "blk.0.ffn_up_exps.weight": (2, 2, 2)}
    file = write_gguf(tmp_path_factory.mktemp("small") / "m.gguf", facts, shapes)
    return file, file.read_bytes()


@given(st.integers(0, 700), st.binary(min_size=1, max_size=4))
def test_any_damage_gives_an_estimate_or_a_clear_error(small, place, damage):
    file, content = small
    file.write_bytes(content[:place] + damage + content[place + len(damage) :])
    try:
        assert min(need_of(read(file), 4096)) >= 0
    except BadInput as error:
        assert str(file) in str(error)


@pytest.mark.parametrize(
    ("text", "parameters", "bits", "active"),
    [
        ("30B", 30e9, 16, 1),
        ("70b:Q4", 70e9, 4.9, 1),
        (" 1.5B:q8_0", 1.5e9, 8.5, 1),
        ("135M-fp32", 135e6, 32, 1),
        ("30B-A3B:q4_k_m", 30e9, 4.9, 0.1),
    ],
)
def test_a_count_of_parameters(text, parameters, bits, active):
    model = read(text)
    assert model.weights_bytes == pytest.approx(parameters * bits / 8)
    assert model.active_bytes == pytest.approx(model.weights_bytes * active)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "--model is empty"),
        ("0B", "no model's size"),
        ("3B-A30B", "no model's size"),
        ("7B:q9", "unknown quantisation"),
        ("8x7B", "47B-A13B"),
        ("./gone.gguf", "no such file"),
        ("8GiB", "a size such as 70B:q4"),
    ],
)
def test_what_is_no_model(text, message):
    with pytest.raises(BadInput, match=message):
        read(text)
