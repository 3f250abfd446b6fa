import gc
import os

import pytest

from evenstep.base.runtime import collect_garbage_seldom, load_tensorflow

for name in [name for name in os.environ if name == "TF_CONFIG" or name.startswith("SLURM_")]:
    del os.environ[name]
os.environ["NO_GCE_CHECK"] = "true"  # TensorFlow must never look for cloud credentials.
os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"  # Compiling takes far longer than these steps.
os.environ["TF_NUM_INTRAOP_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"  # Two test processes share two cores.
collect_garbage_seldom()
load_tensorflow()

from evenstep.base import tf_internals  # noqa: E402
from evenstep.base.files import locking  # noqa: E402
from evenstep.trainer.distribute.devices import claim_devices  # noqa: E402

claim_devices(4)  # Once TensorFlow runs, no devices can be added.

from tests.harness import ROOT, evenstep, forget_plugins, unpack_release  # noqa: E402
from tests.samples import write_hub_models, write_photos  # noqa: E402

SLOWEST_FILES = ("test_workers", "test_equal_steps", "test_resume", "test_api", "test_bad_records", "test_diagnose")


def pytest_collection_modifyitems(items):
    """The slowest files start first, so that both processes finish together."""
    items.sort(key=lambda item: (*SLOWEST_FILES, item.path.stem).index(item.path.stem))


@pytest.fixture(scope="session", autouse=True)
def short_garbage_collections():
    """Otherwise each collection walks through all of TensorFlow's modules."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["EVENSTEP_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def no_hub_unless_slow(request, monkeypatch):
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", os.environ["EVENSTEP_CACHE_DIR"])


@pytest.fixture(scope="session")
def hub_models(tmp_path_factory):
    return write_hub_models(tmp_path_factory.mktemp("hub"))


@pytest.fixture
def stand_in_hub(hub_models, monkeypatch):
    """Serves models with made-up weights under the names of real ones."""

    def download(repository, name, revision):
        return str((hub_models / repository / name).resolve(strict=True))

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)


@pytest.fixture(autouse=True)
def quick_leases(monkeypatch):
    monkeypatch.setattr(locking, "LEASE_RENEWAL_SECONDS", 0.2)


@pytest.fixture(autouse=True)
def no_plugins_left():
    yield
    forget_plugins()


@pytest.fixture(autouse=True)
def no_determinism_left(monkeypatch):
    """A command turns it on for the rest of its process. Only a new process could set the threads that it asks for."""
    monkeypatch.setattr("tensorflow.config.threading.get_intra_op_parallelism_threads", lambda: 4)
    yield
    tf_internals.disable_op_determinism()


@pytest.fixture
def released(tmp_path):
    """A copy of the logdirs, records and index that the first release stored."""
    return unpack_release("0.2.0", tmp_path / "released")


@pytest.fixture
def released_0_3(tmp_path, monkeypatch):
    """The working directory becomes a copy of what release 0.3 stored."""
    monkeypatch.chdir(folder := unpack_release("0.3.0", tmp_path / "released_0_3"))
    return folder


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), {"blue": 16, "green": 17, "red": 21})


@pytest.fixture(scope="session")
def records(photos, tmp_path_factory):
    """41 training and 13 validation records, in shards of unequal size. No test may change them."""
    folder = tmp_path_factory.mktemp("records")
    evenstep(
        "build", source=photos, output_directory=folder, validation_split_size=0.25, num_shards=3, split_by="random"
    )
    return folder


@pytest.fixture(scope="session")
def delg(records):
    """Flags of a tiny DELG with BatchNorm, three losses, augmentation and active clipping."""
    return {
        "train_file_pattern": records / "train-*",
        "validation_file_pattern": records / "validation-*",
        "backbone": "resnet_tiny",
        "delg_global_features": True,
        "delg_embedding_layer_dim": 16,
        "delg_scale_factor_init": 8,
        "autoencoder_dimensions": 8,
        "image_size": 32,
        "batch_size": 16,
        "micro_batch_size": 4,
        "clip_norm": 1,
        "max_iters": 9,
        "report_interval": 1,
        "eval_interval": 3,
        "save_interval": 3,
    }


@pytest.fixture(scope="session")
def mlp(records):
    """Flags of the quickest run there is."""
    return {
        "train_file_pattern": records / "train-*",
        "task": "classify",
        "backbone": "mlp",
        "image_size": 8,
        "batch_size": 8,
        "max_iters": 6,
        "report_interval": 1,
        "save_interval": 2,
    }


@pytest.fixture(scope="session")
def delg_run(delg, tmp_path_factory):
    """The logdir of `delg` run in one go on one device. No test may change it."""
    logdir = tmp_path_factory.mktemp("delg") / "run"
    evenstep(logdir=logdir, **delg)
    return logdir


@pytest.fixture(scope="session")
def small_delg(delg):
    """`delg` on a backbone of two layers, for tests that trace it several times."""
    return delg | {"plugin": ROOT / "tests/small_backbone.py", "backbone": "small"}


@pytest.fixture(scope="session")
def small_delg_run(small_delg, tmp_path_factory):
    """As `delg_run`."""
    logdir = tmp_path_factory.mktemp("small_delg") / "run"
    evenstep(logdir=logdir, **small_delg)
    return logdir
