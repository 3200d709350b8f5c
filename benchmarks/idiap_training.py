"""Time per frame to simulate for and to train each of Idiap's networks, on one core, for the pepper array.

usage: python benchmarks/idiap_training.py WIDTH
"""

import sys
import time

import numpy as np
import torch
from torch.utils.data import default_convert

from earwise.arrays.loading import load_array
from earwise.datasets.source_corpus import SourceCorpus
from earwise.localization.idiap.config import NETWORKS, IdiapConfig
from earwise.training.common.optimizers import MuonWithAdam
from earwise.training.idiap.networks import build_networks
from earwise.training.idiap.tasks import BeamClassifierTask, SpatialSpectrumTask, StageOneTask

SCENE_COUNT, FRAME_COUNT = 32, 64  # in one update


def measure_task(task, corpus):
    rng, optimizer, times_s = np.random.default_rng(0), MuonWithAdam(task), []
    start_s = time.process_time()
    examples = [default_convert(task.sample_example(rng, corpus, None)) for _ in range(SCENE_COUNT)]
    simulation_ms = 1000 * (time.process_time() - start_s) / sum(len(inputs) for inputs, _ in examples)
    for _ in range(2):  # the first selects the convolution kernels
        start_s = time.process_time()
        sum(task.compute_losses(examples, rng).values()).backward()
        optimizer.step(task.learning_rate)
        times_s.append(time.process_time() - start_s)
    return f"{task.name} {simulation_ms:.1f} + {1000 * min(times_s) / FRAME_COUNT:.1f}"


if __name__ == "__main__":
    torch.set_num_threads(1)
    array, corpus = load_array("pepper"), SourceCorpus.open()
    for name in NETWORKS:
        config = IdiapConfig(name, array, float(sys.argv[1]))
        networks = build_networks(config)
        if name == "two-step":
            tasks = [BeamClassifierTask(config, networks["classifier"])]
        else:
            task_types = [StageOneTask] * config.has_two_stages + [SpatialSpectrumTask]
            tasks = [task_type(config, networks["locator"]) for task_type in task_types]
        print(f"{name}: {', '.join(measure_task(task, corpus) for task in tasks)} ms a frame")
