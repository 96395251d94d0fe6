"""Small models with random weights, against their own output for one input at a time."""

import json

import cv2
import numpy as np
import pytest
from distributed import Client

import dpmk

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SMALL = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 8,
}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefgh"]


def unit(hidden):
    return torch.nn.functional.normalize(hidden, dim=-1).detach().numpy()


@pytest.fixture
def vision(tmp_path):
    torch.manual_seed(0)
    model = transformers.ViTModel(transformers.ViTConfig(image_size=32, patch_size=8, **SMALL))
    model.save_pretrained(folder := tmp_path / "vision")
    preparation = {"size": 32, "image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.3, 0.4]}
    (folder / "preprocessor_config.json").write_text(json.dumps(preparation))
    return folder, model.eval()


@pytest.fixture
def language(tmp_path):
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(WORDS), max_position_embeddings=8, **SMALL)
    (model := transformers.BertModel(config)).save_pretrained(folder := tmp_path / "language")
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    return folder, model.eval()


@pytest.fixture
def pictures(source):
    pixels = np.random.default_rng(0).integers(256, size=(10, 32, 32, 3), dtype=np.uint8)
    for number, own in enumerate(pixels):
        twice_as_wide = own.repeat(2, axis=1).repeat(3, axis=0)
        (source / f"{number}.png").write_bytes(cv2.imencode(".png", twice_as_wide[..., ::-1])[1])
    return pixels


@pytest.fixture
def client():
    with Client(
        processes=False, n_workers=1, host="127.0.0.1", protocol="tcp://", dashboard_address=None
    ) as client:
        yield client


def test_patches_and_their_positions(source, pictures, vision, ingest, client):
    folder, model = vision
    pixels = torch.tensor((pictures / 255 - [0.5, 0.4, 0.3]) / [0.2, 0.3, 0.4]).float()
    expected = unit(model(pixels.permute(0, 3, 1, 2)).last_hidden_state[:, 1:])
    (source / "cut.png").write_bytes(b"no image")
    for where in (None, client):
        result = ingest(source, encoder=folder, client=where, skip_bad=True)
        np.testing.assert_allclose(np.stack(list(result.store)), expected, atol=1e-3)
        assert result.store[0].positions[[0, 1, 4]].tolist() == [[8, 12], [24, 12], [8, 36]]
        assert len(result.skipped) == 1


def test_queries_are_encoded_as_the_store_was(source, pictures, vision, ingest, tmp_path):
    folder, model = vision
    store = ingest(source, encoder=folder).store
    index = dpmk.build_index(store, tmp_path / "i.zarr", n_bits=0)
    assert index.search(source / "3.png", 1).positions.tolist() == [[3]]
    with pytest.raises(dpmk.DpmkError, match="takes no texts"):
        index.search(dpmk.Texts("a b"))
    type(model)(model.config).save_pretrained(folder)
    with pytest.raises(dpmk.InputError, match="encoder version"):
        index.search(source / "3.png")


def test_a_table_of_texts_is_searched_in_three_commands(tmp_path, language, cli):
    folder, model = language
    (tmp_path / "t.csv").write_text('id,post\nshort,a b\nlong,"c d e f g h\nh g f"\nnone,\n')
    reading = ["ingest", "t.csv", "--encoder", str(folder), "--text-column", "post"]
    assert not cli(*reading, "--store", "s.zarr").code
    store = dpmk.open_store("s.zarr")
    assert store.sizes.tolist() == [2, 9, 0]
    expected = unit(model(torch.tensor([[2, 5, 6, 3]])).last_hidden_state[0, 1:-1])
    np.testing.assert_allclose(store[0], expected, atol=1e-3)
    assert not cli(*reading, "--store", "s.zarr", "--append").code
    assert not cli("index", "--store", "s.zarr", "--out", "i.zarr").code
    found = cli("search", "--index", "i.zarr", "--text", "a b", "--json").json
    assert found["results"][0]["ids"][0] == "short"


def test_code_in_a_models_folder_is_never_run(source, pictures, vision, ingest):
    folder, _ = vision
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    auto = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": auto}))
    with pytest.raises(dpmk.DpmkError, match="never runs"):
        ingest(source, encoder=folder)
    assert not (folder / "ran").exists()
