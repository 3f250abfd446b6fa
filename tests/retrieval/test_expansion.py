"""--expand."""

import numpy as np
import pytest

import evenstep_api
from evenstep.datasets.photos.photo import Photo
from evenstep.retrieval import index_store
from evenstep.retrieval.expansion import expanded_ranking
from evenstep.retrieval.index_parts import Entry
from evenstep.retrieval.index_store import Descriptors
from evenstep.retrieval.neighbours import unit
from evenstep.scoring.retrieval import Described, average_precision_at_100, search
from tests.harness import printed, user_error
from tests.samples import empty_index


def described(count, seed):
    """Noisy views of ten objects, far from the origin."""
    objects, labels = np.random.default_rng(0).normal(2, 1, (10, 24)), np.arange(count) % 10
    descriptors = unit(np.random.default_rng(seed).normal(objects[labels], 1.2)).astype(np.float32)
    return {"descriptors": descriptors, "labels": labels, "identities": np.arange(count) + 1000 * seed}


def scores_of(queries, index, expand=0):
    def photos(rows):
        pairs = zip(rows["labels"], rows["identities"], strict=True)
        return Described([Photo("", str(label), "", identities=(n,)) for label, n in pairs], rows["descriptors"])

    return search(photos(queries), photos(index), expand).scores()


def stored(folder, descriptors):
    index = Descriptors(empty_index(folder))
    index.add([Entry(str(number), 0, 0) for number in range(len(descriptors))], descriptors)
    return index


def test_a_neighbour_of_a_neighbour_moves_up():
    angles = np.radians([0, 30, -65, 70, -100])
    query, *candidates = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    order, scores = expanded_ranking(query + 5, np.array(candidates) + 5, np.full(2, 5), neighbours=1)
    assert order.tolist() == [0, 2, 1, 3]
    weight = np.cos(np.radians(40)) ** 2
    first, third = unit(candidates[0] + weight * candidates[2]), unit(candidates[2] + weight * candidates[0])
    assert scores[1] == pytest.approx(third @ unit(query + (query @ first) ** 2 * first))


def test_search_and_eval_rank_alike_and_better(tmp_path):
    queries, index = described(30, 1), described(400, 2)
    found = stored(tmp_path / "index", index["descriptors"]).search(queries["descriptors"], 100, expand=7)
    precisions = [
        average_precision_at_100([int(path) % 10 == label for path, _ in results], 40)
        for results, label in zip(found, queries["labels"], strict=True)
    ]
    expanded = scores_of(queries, index, expand=7)["map@100"]
    assert expanded == pytest.approx(np.mean(precisions)) and expanded > scores_of(queries, index)["map@100"] + 0.1


def test_a_query_is_not_expanded_by_itself_in_eval():
    images = described(4, 1) | {"labels": np.array([0, 1, 0, 1]), "descriptors": np.eye(4, dtype=np.float32)}
    images["descriptors"] = unit(images["descriptors"] + images["descriptors"][[1, 0, 3, 2]] / 2)
    assert scores_of(images, images, expand=1)["recall@1"] == 0


def test_added_and_changed_photos_count_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(index_store, "CANDIDATES", 20)
    queries, photos = described(3, 1)["descriptors"], described(60, 2)["descriptors"]
    grown = stored(tmp_path / "grown", -photos[:5])
    grown.search(queries, 5, expand=3)
    for numbers in (range(30), range(30, 60)):
        grown.add([Entry(str(number), 1, 1) for number in numbers], photos[numbers])
    found, expected = (each.search(queries, 99, expand=3) for each in (grown, stored(tmp_path / "whole", photos)))
    for results, wanted, few in zip(found, expected, grown.search(queries, 4, expand=3), strict=True):
        assert dict(results) == pytest.approx(dict(wanted), abs=1e-5) and len(results) == 60 and few == results[:4]


def test_an_index_of_one_photo_gives_a_finite_score(tmp_path):
    photo = described(1, 1)["descriptors"]
    assert stored(tmp_path / "index", photo).search(photo, 10, expand=7) == [[("0", 0)]]
    assert scores_of(described(1, 1), described(1, 1), expand=7) == {"queries": 0}


@pytest.mark.slow
def test_the_flag_reaches_search_eval_and_python(released, delg_run, records, tmp_path):
    photo = min((released / "photos").glob("*/*"))
    [answer] = printed("search", index_path=released / "index", images=photo, expand=3)
    index = evenstep_api.open_index(released / "index")
    assert index.search(photo, expand=3) == [answer] != index.search(photo)

    sets = {"query_file_pattern": records / "validation-*", "index_file_pattern": records / "train-*"}
    plain, expanded = (evenstep_api.evaluate(logdir=delg_run, expand=each, output=tmp_path, **sets) for each in (0, 3))
    assert expanded["map@100"] != plain["map@100"]
    assert "--expand is for retrieval" in user_error("eval", logdir=released / "classifier", expand=3)
