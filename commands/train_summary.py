"""What `train` says at its start and its end."""

import os
import shlex
import shutil
import sys

from base.console import counted, notice, say
from commands.requested import weight_source
from commands.train_plan import Plan
from models.weights.loading import Loaded
from settings.resolution import examples_per_step
from trainer.best import read_best
from trainer.cluster import Cluster
from trainer.devices import unused_gpu_advice
from trainer.history import is_validated
from trainer.metrics_file import MetricsFile
from trainer.progress import describe_scores
from trainer.state import TrainState


def say_summary(plan: Plan, cluster: Cluster, state: TrainState, loaded: Loaded | None) -> None:
    training, frozen = state.count_parameters()
    settings, examples = plan.settings, plan.config.training_examples
    model = {"classify": "classifier", "delf": "DELG" if settings.delg_global_features else "DELF"}.get(settings.task)
    sizes = [
        f"{len(records.labelled()):,} for {name or 'validation'}" for name, records in plan.data.validations.items()
    ]
    sizes += [f"{len(records):,} {role} images" for role, records in plan.data.retrieval.items()]
    validation = ", ".join(sizes) or "no validation"
    classes = counted(settings.num_classes, "class", "classes")
    epochs = settings.max_iters * examples_per_step(settings) / examples
    source = "FAKE: one batch of noise" if settings.fake_data else counted(examples, "training example")
    micro = settings.micro_batch_size
    rows = {
        "Run": settings.logdir + (f", resuming from step {plan.first_step}" if plan.first_step else ""),
        "Devices": _describe_devices(plan, cluster),
        "Data": f"{source}, {validation}, {classes}",
        "Model": f"{model or settings.task} on {settings.backbone} at {settings.image_size} px, "
        + f"{training + frozen:,} parameters"
        + (f", {frozen:,} of them frozen" if frozen else ""),
        **({"Weights": f"{weight_source(settings)}: {loaded}"} if loaded else {}),
        "Length": f"{counted(settings.max_iters, 'step')} ({epochs:,.1f} epochs) of batch {settings.batch_size}"
        + (f" in micro-batches of {micro}" if micro < settings.batch_size else ""),
    }
    if frozen and not weight_source(settings):
        notice("the frozen weights are random, since there is no --init_from.")
    if cluster.device_type == "CPU" and (advice := unused_gpu_advice()):
        rows["Warning"] = advice
    say("\n".join(f"{name:<8} {text}" for name, text in rows.items() if text))


def print_result(plan: Plan, step: int) -> None:
    settings = plan.settings
    row = MetricsFile(settings.logdir).row_at(step)
    scores = f": {describe_scores(row)}" if row and is_validated(row) else ""
    if step >= settings.max_iters:
        print(f"Finished at step {step}{scores}.")
    else:
        print(f"Stopped at step {step} of {settings.max_iters}{scores}. Run again without --stop_at to go on.")
    if (best := read_best(settings.logdir, step)) and best.step != step:
        print(f"The best {best.tag} was {best.score:.2%}, at step {best.step}; --checkpoint=best picks those weights.")
    print(f"See the curves with:\n  {shlex.join([_tensorboard(), f'--logdir={settings.logdir}'])}")


def _describe_devices(plan: Plan, cluster: Cluster) -> str:
    traits = [counted(cluster.replicas, f"{cluster.device_type} device")]
    if cluster.hosts > 1:
        traits[0] += f" on {cluster.hosts} hosts"
    traits.append(plan.settings.precision)
    if cluster.device_type == "CPU" and os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1":
        traits.append("oneDNN")
    if plan.settings.debug:
        traits.append("eager")
    elif cluster.compiles(plan.settings.jit_compile):
        traits.append("XLA")
    return ", ".join(traits)


def _tensorboard() -> str:
    """The one installed with us, by its path if the environment is not activated."""
    own = os.path.join(os.path.dirname(sys.executable), "tensorboard")
    if not os.path.exists(own) or shutil.which("tensorboard") == own:
        return "tensorboard"
    return min(own, os.path.relpath(own), key=len) if os.path.dirname(os.path.relpath(own)) else own
