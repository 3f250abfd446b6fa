"""The summary that a run prints at its start."""

import itertools
import os
import shlex

from ..base.console import counted, notice, say
from ..base.errors import listing
from ..models.tasks.registry import task_class
from ..models.weights.loading import Loaded
from ..settings.resolution import examples_per_step
from ..trainer.distribute.cluster import Cluster
from ..trainer.distribute.devices import new_gpu_advice, unused_gpu_advice
from ..trainer.step.state import TrainState
from .planned_run import Plan
from .teacher import Teacher


def say_summary(
    plan: Plan, cluster: Cluster, state: TrainState, loaded: Loaded | None, names_logdir: bool = True
) -> None:
    training, frozen = state.count_parameters()
    settings, examples = plan.settings, plan.config.training_examples
    sizes = [
        f"{len(records.labelled()):,} for {name or 'validation'}" for name, records in plan.data.validations.items()
    ]
    sizes += [f"{len(records):,} {name} images" for name, records in plan.data.retrieval.items()]
    if len(set(plan.data.retrieval.values())) == 1:
        sizes[-2:] = [f"{len(plan.data.retrieval['query']):,} that search among themselves"]
    validation = ", ".join(sizes) or "no validation"
    classes = counted(settings.num_classes, "class", "classes") + ", any number an image" * settings.multi_label
    epochs = settings.max_iters * examples_per_step(settings) / examples
    source = "FAKE: one batch of noise" if settings.fake_data else counted(examples, "training example")
    micro = settings.micro_batch_size
    rows = {
        "Run": settings.logdir * names_logdir + (f", resuming from step {plan.first_step}" if plan.first_step else ""),
        "Devices": _describe_devices(plan, cluster),
        "Data": f"{source}, {validation}, {classes}",
        "Model": f"{task_class(settings.task).title(settings)} on {settings.backbone} at {settings.image_size} px, "
        + f"{training + frozen:,} parameters"
        + (f", {frozen:,} of them frozen" if frozen else ""),
        **({"Weights": f"{settings.weight_source}: {loaded}"} if loaded else {}),
        **({"Teacher": _describe_teacher(plan.teacher)} if plan.teacher else {}),
        "Length": f"{counted(settings.max_iters, 'step')} ({epochs:,.1f} epochs) of batch {settings.batch_size}"
        + (f" ({settings.images_per_class} photos a class)" if settings.images_per_class else "")
        + (f" in micro-batches of {micro}" if micro < settings.batch_size else ""),
    }
    if settings.freeze and not settings.weight_source:
        notice("the frozen weights are random, since there is no --init_from.")
    if advice := unused_gpu_advice() if cluster.device_type == "CPU" else new_gpu_advice():
        rows["Warning"] = advice
    say("\n".join(f"{name:<8} {text}" for name, text in rows.items() if text))
    if (chosen := plan.config.chosen) and not plan.first_step:
        lines = [
            f"{' '.join(_as_flag(each['setting'], each['value']) for each in choices)}\n    {reason}"
            for reason, choices in itertools.groupby(chosen, lambda each: each["reason"])
        ]
        say(f"Chosen for this run, unless you give other values:{listing(lines, len(lines))}")


def _as_flag(name: str, value: object) -> str:
    return f"--{name}" if value is True else f"--{name}={shlex.quote(str(value))}"


def _describe_teacher(teacher: Teacher) -> str:
    return f"{teacher.origin}: {teacher.settings.backbone} at {teacher.settings.image_size} px"


def _describe_devices(plan: Plan, cluster: Cluster) -> str:
    traits = [counted(cluster.replicas, f"{cluster.device_type} device")]
    if cluster.hosts > 1:
        traits[0] += f" on {cluster.hosts} hosts"
    traits.append(plan.settings.precision)
    if cluster.device_type == "CPU" and os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1":
        traits.append("oneDNN")
    if plan.settings.debug:
        traits.append("eager")
    elif cluster.compiles(plan.settings):
        traits.append("XLA")
    if plan.settings.deterministic:
        traits.append(f"deterministic on {counted(plan.settings.cpu_threads, 'thread')}")
    return ", ".join(traits)
