"""Search and scores, against cases worked out by hand and against plain sorting."""

import json
import pickle

import numpy as np
import pytest
import scipy.io

from evenstep.datasets.photos.photo import Photo
from evenstep.retrieval import neighbours
from evenstep.scoring import retrieval as metrics
from evenstep.scoring.plain_pickle import read_plain_pickle
from evenstep.scoring.revisited import read_ground_truth
from tests.harness import SHARED_DATA, evenstep, needs_shared_data, user_error


@pytest.mark.parametrize("seed", range(20))
def test_blocked_search_equals_a_stable_sort(seed, monkeypatch):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(neighbours, "_SCORES_PER_BLOCK", int(random.choice([1, 50, 10**6])))
    monkeypatch.setattr(neighbours, "_QUERIES_AT_ONCE", 4)
    index, queries = (random.integers(-3, 4, (random.integers(1, size), 3)).astype(np.float32) for size in (300, 9))
    k = int(random.integers(1, 40))
    rows, scores = neighbours.nearest(queries, np.split(index, np.sort(random.integers(0, len(index), 3))), k)
    expected = np.argsort(-queries @ index.T, axis=1, kind="stable")[:, :k]
    assert rows.tolist() == expected.tolist()
    assert scores.tolist() == np.take_along_axis(queries @ index.T, expected, 1).tolist()


def described(*rows):
    """Each row is an angle in degrees, a class, an identity and perhaps a group."""
    photos = [Photo("", row[1], "", group="".join(row[3:]), identities=(row[2],)) for row in rows]
    angles = np.radians([row[0] for row in rows])
    return metrics.Described(photos, np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32))


def test_a_query_ignores_itself_and_its_copies_and_needs_something_to_find():
    gallery = described((0, "a", 1), (1, "b", 1), (10, "b", 2), (20, "a", 3), (30, "a", 4), (90, "c", 5))
    scores = metrics.search(described((0, "a", 1), (90, "c", 5), (11, "b", 9)), gallery).scores()
    expected = {"queries": 2, "map@100": ((1 / 2 + 2 / 3) / 2 + (1 + 2 / 3) / 2) / 2, "recall@1": 0.5, "recall@5": 1}
    assert scores == pytest.approx(expected)


def test_a_query_ignores_junk_and_its_class_in_its_own_group_alone():
    gallery = described((1, "a", 1, "c1"), (2, "-1", 2, "c2"), (3, "b", 3, "c1"), (4, None, 4), (5, "a", 5, "c2"))
    queries = described((0, "a", 8, "c1"), (0, "-1", 9))
    assert metrics.search(queries, gallery).scores() == pytest.approx(
        {"queries": 1, "map@100": 1 / 3, "recall@1": 0, "recall@5": 1}
    )
    assert metrics.recognitions(queries, gallery)[0].label == "b"


def test_a_burst_of_more_than_100_does_not_crowd_out_what_counts():
    gallery = described(*((n / 100, "a", n + 1, "burst") for n in range(300)), (50, "a", 999), (60, "b", 998))
    assert metrics.search(described((0, "a", 1, "burst")), gallery).scores()["map@100"] == 1


def test_map_stops_at_100_and_repeats_earn_nothing():
    assert metrics.average_precision_at_100([True] * 150, relevant=150) == 1
    assert metrics.average_precision_at_100([False] * 100 + [True], relevant=1) == 0
    assert metrics.first_hits(["a", "a", "x", "b"], {"a", "b"}) == [True, False, False, True]


def scored(tmp_path, protocol, predictions, solution, run=evenstep):
    (tmp_path / "p.csv").write_text(predictions)
    if isinstance(solution, str):
        (tmp_path / "s.csv").write_text(solution)
        solution = tmp_path / "s.csv"
    result = run("score", protocol=protocol, predictions=tmp_path / "p.csv", solution=solution)
    return json.loads(result.out) if run is evenstep else result


RETRIEVAL = "id,images,Usage\nq1,a b,Public\nq2,c,Public\nq3,d,Private\nq4,None,Ignored\n"


@pytest.mark.parametrize("predictions", ["id,images\nq1,x a a b\nq3,d\nq4,a\n", "\ufeffq1;x a a b\r\n\r\nq3;d\r\nq2;"])
def test_landmark_retrieval(tmp_path, predictions):
    scores = scored(tmp_path, "gld_retrieval", predictions, RETRIEVAL)
    assert scores["public"] == {"map@100": 25, "p@1": 0, "p@5": 20, "p@10": 10} and scores["private"]["map@100"] == 100


def test_landmark_recognition(tmp_path):
    solution = "id,landmarks,Usage\na,1 2,Public\nb,3,Public\nc,,Public\nd,4,Public\ne,5,Public\n"
    predictions = "id,landmarks\nd,4 0.5\nc,9 0.5\nb,7 0.8\na,2 0.9\ne,\n"
    # In order: right, wrong, wrong (c ties with d and comes first), right. Four images have a landmark.
    assert scored(tmp_path, "gld_recognition", predictions, solution) == {"public": {"gap": 37.5, "top1": 50}}


@pytest.mark.parametrize(
    ("protocol", "predictions", "words"),
    [
        ("gld_retrieval", "id,images\nq1,a\nq1,b", "lines 2 and 3"),
        ("gld_retrieval", "id,images\nq9,a", "line 2, answers 'q9'"),
        ("gld_retrieval", "id,images\nq1,a,b", "more than two cells"),
        ("gld_retrieval", "id,images\n", "no rows"),
        ("gld_retrieval", "id,landmarks\nq1,5 0.1", "--protocol=gld_recognition"),
        ("gld_retrieval", '{"query": "q1", "results": [{"path": "x/a.jpg"}, {"path": "y/a.jpg"}]}', "share the id"),
        ("gld_recognition", "id,images\nq1,a", "--protocol=gld_retrieval"),
        ("revisited", "id,images\nq1,a", "ground truth"),
    ],
)
def test_faulty_results_are_named(tmp_path, protocol, predictions, words):
    assert words in scored(tmp_path, protocol, predictions, RETRIEVAL, user_error)


TRUTH = {
    "imlist": list("abcdefghij"),
    "qimlist": ["q"],
    "gnd": [{"easy": [0], "hard": [8], "junk": [1], "bbx": [0.4, 1, 8.6, 9]}],
}


@pytest.mark.parametrize("suffix", ["pkl", "mat"])
def test_revisited_protocols(tmp_path, suffix):
    if suffix == "pkl":
        (tmp_path / "gnd.pkl").write_bytes(pickle.dumps(TRUTH))
    else:
        truth = {key: np.add(value, key != "bbx") for key, value in TRUTH["gnd"][0].items()}
        names = {key: np.array(TRUTH[key], object) for key in ("imlist", "qimlist")}
        scipy.io.savemat(tmp_path / "gnd.mat", names | {"gnd": [truth]})
    assert read_ground_truth(str(tmp_path / f"gnd.{suffix}")).queries["q"].box == (0, 1, 9, 9)
    scores = scored(tmp_path, "revisited", "id,images\nq,q a b c d e f g h i j", tmp_path / f"gnd.{suffix}")
    # Medium has its positives at the ranks 0 and 7, and hard its one at rank 6.
    assert scores["medium"]["map"] == round(100 * (1 + (1 / 7 + 2 / 8) / 2) / 2, 2) and scores["medium"]["mp@10"] == 25
    assert (
        scores["hard"]["map"] == round(100 / 14, 2) and scores["hard"]["mr@5"] == 0 and scores["easy"]["mp@10"] == 100
    )


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_is_read_but_never_run(protocol, tmp_path):
    class Call:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    assert read_plain_pickle(pickle.dumps(TRUTH | {"pair": (None, 2**40)}, protocol)) == TRUTH | {"pair": [None, 2**40]}
    with pytest.raises(ValueError, match="runs no pickle's code"):
        read_plain_pickle(pickle.dumps(Call(), protocol))
    assert not (tmp_path / "ran").exists()


@needs_shared_data
def test_a_perfect_ranking_of_oxford_scores_100(tmp_path):
    truth = read_ground_truth(str(path := SHARED_DATA / "wild/revisitop/gnd_roxford5k.pkl"))
    assert (len(truth.images), len(truth.queries)) == (4993, 70)
    lines = []
    for name, query in truth.queries.items():
        first = [*query.groups["junk"], *query.groups["hard"], *query.groups["easy"], *truth.images[:50]]
        results = [{"path": f"jpg/{each}.jpg"} for each in dict.fromkeys(first)]
        lines.append(json.dumps({"query": f"jpg/{name}.jpg", "results": results}))
    scores = scored(tmp_path, "revisited", "\n".join(lines), path)
    assert [scores[level][key] for level in ("easy", "medium", "hard") for key in ("map", "mp@10")] == [100] * 6


def test_many_copies_of_one_query_deepen_no_other_search(monkeypatch):
    random = np.random.default_rng(0)
    descriptors, labels = random.normal(size=(600, 4)).astype(np.float32), random.integers(0, 5, 600)
    identities = np.maximum(np.arange(600), 399)
    photos = [Photo("", str(label), "", identities=(n,)) for label, n in zip(labels, identities, strict=True)]
    queries, index = metrics.Described(photos[398:], descriptors[398:]), metrics.Described(photos, descriptors)
    expected = []
    for row in range(398, 600):
        others = np.flatnonzero(identities != identities[row])
        is_hit = labels[others[np.argsort(-descriptors[others] @ descriptors[row], kind="stable")]] == labels[row]
        expected.append(metrics.average_precision_at_100(is_hit, is_hit.sum()))
    depths, nearest = [], metrics.nearest
    monkeypatch.setattr(
        metrics, "nearest", lambda *given, **named: depths.append((len(given[0]), given[2])) or nearest(*given, **named)
    )
    assert metrics.search(queries, index).scores()["map@100"] == pytest.approx(np.mean(expected))
    assert sorted(depths) == [(2, 500), (200, 101)]


def test_the_lines_of_search_must_reach_rank_100_or_the_end_of_the_index(tmp_path):
    def lines(*rankings):
        rows = (
            {"query": name, "results": [{"path": x} for x in each]}
            for name, each in zip(("q1", "q2"), rankings, strict=True)
        )
        return "\n".join(map(json.dumps, rows))

    assert "--top_k=101" in scored(tmp_path, "gld_retrieval", lines("ax", "cy"), RETRIEVAL, user_error)
    deep = ["q1", "a", *map(str, range(99))]  # The query itself takes no rank.
    assert scored(tmp_path, "gld_retrieval", lines(deep, "c"), RETRIEVAL)["public"]["map@100"] == 75
    assert scored(tmp_path, "gld_retrieval", lines("ac", "ca"), RETRIEVAL)["public"]["map@100"] == 75
