import numpy as np
import pytest
from scipy import stats

from shufflenet_backbone import Predictor
from shufflenet_backbone.embedding.dataset import IdentityFolders
from shufflenet_backbone.embedding.metric import PairMetric
from shufflenet_backbone.embedding.verification import Embedded, Impostors, Pairs
from shufflenet_backbone.errors import InputError
from shufflenet_backbone.workflow.inspect_data import readings_of
from tests.support import names_in, photo, run, save_image, scores, splits_of, write, write_identities


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def people_in(data):
    return {name.split("/")[-2] for name in names_in(data)}


def test_mobilefacenets_embeddings_score_their_known_figure(real_data):
    data = IdentityFolders(data_root=real_data / "lfw", split="val")
    vectors = unit(np.load(real_data / "lfw/mobilefacenet_embeddings.npy").astype(np.float32))
    samples = [data.labels_of(index) for index in range(len(data))]
    metric = PairMetric()
    metric.dataset_meta = data.metainfo
    metric.process(None, [sample | dict(embedding=vectors[sample["number"]]) for sample in samples])
    assert (len(data), len(data.metainfo["pairs"])) == (7701, 6000)
    assert round(metric.evaluate(len(data))["pairs/accuracy"], 2) == 99.02


def test_a_folds_threshold_comes_from_the_others():
    """Fold 0 alone would be split at 0.2, and fold 1 at 0.6."""
    pairs = Pairs(
        numbers=None,
        folds=np.array([0, 0, 1, 1]),
        same=np.array([False, True, False, True]),
        cosines=np.array([0.2, 0.4, 0.6, 0.8]),
    )
    assert pairs.accepted().tolist() == [False, False, True, True]


@pytest.mark.parametrize("seed", range(5))
def test_made_pairs_are_balanced_and_do_not_depend_on_the_order(seed):
    random = np.random.default_rng(seed)
    identities = random.integers(random.integers(2, 60), size=80)
    images = [Embedded(3 * index, identity, unit(random.normal(size=8))) for index, identity in enumerate(identities)]
    pairs = Pairs.among(images, None)
    again = Pairs.among(images[::-1], None)
    assert pairs.same.sum() == (~pairs.same).sum() == len(images) - len(set(identities))
    assert (pairs.numbers[:, 0] != pairs.numbers[:, 1]).all()
    np.testing.assert_array_equal(pairs.cosines, again.cosines)


@pytest.mark.parametrize("dimensions", [32, 128])
def test_thresholds_for_rates_too_low_to_measure_follow_the_exact_law(dimensions):
    """Half of one more than the cosine of two random directions has a beta distribution."""
    vectors = unit(np.random.default_rng(0).normal(size=(1500, dimensions)))
    tail = Impostors.among([Embedded(number, number, vector) for number, vector in enumerate(vectors)]).tail()
    shape = (dimensions - 1) / 2
    for rate in (1e-3, 1e-5, 1e-7):
        true_rate = stats.beta.sf((1 + tail.threshold(rate)) / 2, shape, shape)
        assert rate / 10 < true_rate < 1.5 * rate


def test_one_person_under_several_labels_hardly_moves_the_threshold():
    random = np.random.default_rng(0)
    people = np.arange(1200) // 12

    def embedded(labels):
        vectors = unit(random.normal(size=(100, 128))[people] + 0.5 * random.normal(size=(1200, 128)))
        return list(map(Embedded, range(1200), labels, vectors))

    right = Impostors.among(embedded(people)).tail().threshold(1e-5)
    split_in_two = Impostors.among(embedded(np.where(np.arange(1200) < 6, 100, people)))
    unlabelled = Impostors.among(embedded(range(1200)), by_teacher=embedded(range(1200)))
    assert split_in_two.tail().threshold(1e-5) == pytest.approx(right, abs=0.06)
    assert unlabelled.tail().threshold(1e-5) == pytest.approx(right, abs=0.06)


def test_a_person_named_like_a_split_is_a_person(tmp_path):
    for number, name in enumerate(["Val_Kilmer", *map("Person_{}".format, range(24))]):
        for view in range(2):
            save_image(tmp_path / f"{name}/clip{number}/{view}.png", photo(2 * number + view))
    assert [len(data) for data in splits_of("embedding", tmp_path)] == [40, 10]


def test_a_person_named_like_a_folder_of_masks_is_a_person(tmp_path):
    for number, name in enumerate(["Ann", "Bob", "Eve", "Max"]):
        save_image(tmp_path / name / f"IMG_{number % 3}.jpg", np.random.randint(256, size=(64, 64, 3), dtype=np.uint8))
    assert [reading.format for reading in readings_of(tmp_path)] == ["class folders"]


def test_whole_identities_are_held_out(tmp_path):
    train, val = splits_of("embedding", write_identities(tmp_path, 20))
    assert len(people_in(train)) == 16
    assert len(people_in(val)) == 4
    assert people_in(train).isdisjoint(people_in(val))


def test_a_validation_identity_that_is_trained_on_is_not_scored(tmp_path):
    write_identities(tmp_path / "train", 6)
    write_identities(tmp_path / "val", 3, first=50)
    for view in (1, 2):  # new pictures under a known name; and one known picture under a new name
        save_image(tmp_path / f"val/person_0/{view}.png", photo(70 + view))
    save_image(tmp_path / "val/alias/1.png", photo(1, 80)[:64, :64])
    save_image(tmp_path / "val/alias/2.png", photo(80))
    assert people_in(splits_of("embedding", tmp_path)[1]) == {"Person_50", "Person_51", "Person_52"}


def test_a_checkpoint_knows_its_identities_in_new_pictures(embedder, tmp_path, capsys):
    for number in range(6):
        save_image(tmp_path / f"data/Person_{number // 2}/{number}.png", photo(500 + number))
    assert run("test", embedder, "--data-root", tmp_path / "data") == 1
    assert "--score-seen" in capsys.readouterr().err
    results = Predictor(embedder, engine="torch")(sorted((tmp_path / "data").glob("*/*.png")))
    pairs = Pairs.among([Embedded(number, number // 2, result.vector) for number, result in enumerate(results)], None)
    figures = scores(embedder, tmp_path, "--data-root", tmp_path / "data", "--score-seen")
    assert figures["pairs/accuracy"] == pytest.approx(100 * np.mean(pairs.accepted() == pairs.same))


PAIRS = "2\t1\nPerson_0\t1\t2\nPerson_0\t3\tPerson_1\t1\nPerson_2\t2\t3\nPerson_2\t1\tPerson_3\t2\n"


@pytest.mark.parametrize("text", [PAIRS, "\ufeff" + PAIRS.replace("\t", "  ").replace("\n", "\r\n\r\n").upper()])
def test_the_people_in_a_list_of_pairs_are_the_validation_split(text, tmp_path):
    write_identities(tmp_path / "images", 7)
    write(tmp_path / "pairs.txt", text)
    train, val = splits_of("embedding", tmp_path)
    assert people_in(train) == {"Person_4", "Person_5", "Person_6"}
    assert val.metainfo["pairs"].tolist() == [[0, 1, 0], [2, 3, 0], [7, 8, 1], [6, 10, 1]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PAIRS.replace("0\t1\t2", "0\t1\t9"), "line 2: 'Person_0' has no images numbered 9"),
        (PAIRS.replace("0\t1\t2", "0\tone\t2"), "line 2 should be"),
        (PAIRS.rpartition("Person_2")[0], "has 3 pairs, which is not what its first line says"),
        ("", "has 0 pairs"),
    ],
)
def test_a_bad_list_of_pairs_is_named(text, cause, tmp_path):
    write(write_identities(tmp_path, 5) / "pairs.txt", text)
    with pytest.raises(InputError, match=f"pairs.txt: {cause}"):
        splits_of("embedding", tmp_path)


def test_a_few_images_give_no_thresholds():
    vectors = unit(np.random.default_rng(0).normal(size=(300, 32)))

    def tail_of(image_count, identity_count):
        images = [Embedded(number, number % identity_count, vectors[number]) for number in range(image_count)]
        return Impostors.among(images).tail()

    assert tail_of(image_count=20, identity_count=20) is None
    assert tail_of(image_count=300, identity_count=5) is None
    assert tail_of(image_count=150, identity_count=20) is not None
