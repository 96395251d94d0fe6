import cv2
import numpy as np
import pytest

from dpmk import InputError
from dpmk.ingest.api import read_sets
from dpmk.ingest.source_file import find_image


@pytest.fixture
def image():
    return cv2.resize(np.random.default_rng(0).integers(256, size=(8, 8), dtype="u1"), (64, 64))


def save(path, image):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix.lower(), image)[1])
    return path


def sift(image, places, size):
    keypoints = [cv2.KeyPoint(x, y, size, 0) for y in places for x in places]
    return cv2.SIFT_create().compute(image, keypoints)[1]


def test_a_folder_of_classes_gives_256_descriptors_an_image(source, image, ingest):
    path = save(source / "cafe\u0301" / "a #1.PNG", image)
    save(source / "dog" / "b.JPG", image)
    (source / "notes.csv").write_text("a,b")
    result = ingest(source)
    store = result.store
    assert store.ids.tolist() == ["café/a #1.PNG", "dog/b.JPG"]
    assert (store.labels.tolist(), store.dtype) == (["café", "dog"], np.uint8)
    assert np.array_equal(store[0], sift(image, range(2, 64, 4), 2))
    assert "1 .csv" in result.notes[0]
    assert find_image(store.extraction["sources"], store.ids[0]) == path
    assert find_image(store.extraction["sources"], "dog/gone.jpg") is None


def test_a_step_and_weighted_positions(source, image, ingest):
    save(source / "a.png", image)
    features = ingest(source, grid_step=16, position_weight=100).store[0]
    assert np.array_equal(features[:, :128], sift(image, [16, 32, 48], 8))
    assert features[:4, 128:].tolist() == [[25, 25], [50, 25], [75, 25], [25, 50]]


@pytest.mark.parametrize("max_side", [0, 32])
def test_positions_are_in_pixels_of_the_original_image(source, image, ingest, max_side):
    path = save(source / "a.png", image[:48])
    store = ingest(source, grid_points=4, max_side=max_side).store
    expected = [[16, 12], [48, 12], [16, 36], [48, 36]]
    assert store[0].positions.tolist() == expected
    assert read_sets(path, store.extraction)[0].features.positions.tolist() == expected
    with pytest.raises(InputError, match="`positions` names an array or columns"):
        ingest(source, positions="xy")


def test_an_image_without_keypoints_is_an_empty_set(source, image, ingest):
    save(source / "a.png", image * 0)
    save(source / "b.png", image)
    store = ingest(source, keypoints=True).store
    assert store[0].shape == (0, 128)
    assert np.array_equal(store[1], cv2.SIFT_create().detectAndCompute(image, None)[1])


def test_deep_and_large_images_keep_their_content(source, image, ingest):
    image[0, :2] = 0, 255
    save(source / "a.png", image)
    save(source / "b.png", image.astype(np.uint16) * 4)
    save(source / "c.png", image.repeat(2, 0).repeat(2, 1))
    plain, deep, large = ingest(source, max_side=64).store
    assert np.array_equal(deep, plain)
    assert np.array_equal(large, plain)


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_a_cut_off_image_is_named(source, image, ingest, suffix):
    path = save(source / f"cut{suffix}", image)
    path.write_bytes(path.read_bytes()[:-400])
    with pytest.raises(InputError, match=rf"cut\{suffix}.*cut short"):
        ingest(source)


def test_queries_are_extracted_like_the_store(source, image, ingest):
    path = save(source / "a.png", image)
    store = ingest(source, grid_step=16, position_weight=9).store
    assert np.array_equal(ingest(path, like=store.location).store[0], store[0])
    assert np.array_equal(read_sets(path, store.extraction)[0].features, store[0])
    with pytest.raises(InputError, match="grid step is 8, not 16"):
        ingest(path, like=store.location, grid_step=8)
    np.save(source / "a.npy", store[0])
    with pytest.raises(InputError, match="method is 'precomputed', not 'sift'"):
        ingest(source / "a.npy", like=store.location)
