"""Localization F1 in pyroomacoustics rooms, whose simulator the shipped model was not trained on.

Each suite is written as a dataset, on which `earwise evaluate localizer --predictions` scores any other system.

    earwise prepare librispeech-test-clean --out test-voices
    earwise prepare musan-noise --out noises
    python benchmarks/localization_suites.py build/suites --voices test-voices --sounds noises
"""

import argparse
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyroomacoustics as pra
from tabulate import tabulate

from earwise import Localizer
from earwise.acoustics.augmentation import sample_excerpt
from earwise.acoustics.device_model import sample_device
from earwise.acoustics.scenes import Scene, SceneSource, build_scene_labels, sample_background
from earwise.arrays.files import write_array_file
from earwise.arrays.loading import load_array
from earwise.audio.files import write_audio
from earwise.datasets.dataset import ARRAY_NAME, write_labels
from earwise.datasets.source_corpus import SourceCorpus
from earwise.dsp.activity import ACTIVITY_FRAME_SAMPLES, detect_activity
from earwise.dsp.angles import compute_direction_vectors
from earwise.dsp.convolution import convolve
from earwise.dsp.stft import SAMPLE_RATE_HZ
from earwise.evaluation.dataset_evaluation import evaluate_dataset
from earwise.utils.atomic_files import atomic_directory

SCENE_S = 4
TIMES_S = np.arange(SCENE_S * SAMPLE_RATE_HZ) / SAMPLE_RATE_HZ
MIN_SEPARATION_DEG = 25
MOVING_WAYPOINT_COUNT = 17
METHODS = ("network", "srp-phat", "music")


@dataclass(frozen=True)
class Suite:
    array: str
    source_counts: tuple[tuple[int, int], ...]  # a scene has one of these (talkers, other sounds)
    turn_s: float | None = None  # the talkers alternate at this interval
    max_speed_dps: float = 0.0


SUITES = {
    "two-talkers": Suite("pepper", ((1, 0), (2, 0))),
    "three-talkers": Suite("respeaker-usb", ((1, 0), (2, 0), (3, 0))),
    "three-dimensional": Suite("microcone", ((1, 0), (2, 0), (3, 0))),
    "speech-or-not": Suite("pepper", ((1, 0), (0, 1), (1, 1), (2, 1), (0, 2))),
    "short-turns": Suite("respeaker-usb", ((3, 0),), turn_s=0.8),
    "moving": Suite("respeaker-usb", ((1, 0),), max_speed_dps=20),
    "noise-only": Suite("respeaker-usb", ((0, 0),)),
}


def render_source(rng, room_arguments, mics_m, dry, azimuths_deg, elevation_deg):
    """Return the (mics, samples) image of a source, cross-faded between the responses at `azimuths_deg`."""
    room = pra.ShoeBox(**room_arguments).add_microphone_array(mics_m.T)
    for offset_m in rng.uniform(1, 2.3) * compute_direction_vectors(azimuths_deg, elevation_deg):
        room.add_source(mics_m.mean(axis=0) + offset_m)
    room.compute_rir()
    waypoints_s, image = np.linspace(0, SCENE_S, len(azimuths_deg)), 0
    for weights, responses in zip(np.eye(len(waypoints_s)), zip(*room.rir, strict=True), strict=True):
        tap_count = min(map(len, responses))
        faded = dry * np.interp(TIMES_S, waypoints_s, weights)
        image = image + convolve(
            faded.astype(np.float32), np.array([taps[:tap_count] for taps in responses], np.float32)
        )
    return image


def sample_room(rng, array):
    """Return the arguments of a `pra.ShoeBox` with an RT60 of 0.2 to 0.7 s, and the microphones' positions in it."""
    size_m = rng.uniform([5.5, 5.5, 3], [9, 8, 4])
    absorption, order = pra.inverse_sabine(rng.uniform(0.2, 0.7), size_m)
    room_arguments = {
        "p": size_m,
        "fs": SAMPLE_RATE_HZ,
        "materials": pra.Material(absorption),
        "max_order": min(order, 30),
    }
    center_m = rng.uniform([2.6, 2.6, 0.7], [size_m[0] - 2.6, size_m[1] - 2.6, 1.2])
    return room_arguments, center_m + array.centered_positions_m + rng.normal(0, 0.0005, array.positions_m.shape)


def render_scene(rng, suite, array, corpus):
    """Return a scene with an SNR of 10 to 20 dB and 1 dB of gain mismatch."""
    room_arguments, mics_m = sample_room(rng, array)
    talker_count, sound_count = rng.choice(suite.source_counts)
    groups = [("speech", corpus.voices, talker_count), ("other", corpus.sounds, sound_count)]
    selected = [
        (kind, name, clips[name]) for kind, clips, count in groups for name in rng.choice([*clips], count, False)
    ]
    gaps_deg = rng.dirichlet(np.ones(len(selected) or 1)) * (360 - MIN_SEPARATION_DEG * len(selected))
    starts_deg = rng.uniform(0, 360) + np.cumsum(gaps_deg + MIN_SEPARATION_DEG)
    background = sample_background(rng, sample_device(rng, array, 0), corpus, len(TIMES_S))
    snr_db, sources = rng.uniform(10, 20), []
    for index, (kind, name, clips) in enumerate(selected):
        dry = sample_excerpt(rng, clips, len(TIMES_S))
        if suite.turn_s:
            dry = dry * (TIMES_S // suite.turn_s % len(selected) == index)
        if not (active := detect_activity(dry)).any():
            continue
        speed_dps, elevation_deg = rng.choice([-1, 1]) * rng.uniform(0.5, 1) * suite.max_speed_dps, rng.uniform(-10, 30)
        waypoints_deg = starts_deg[index] + speed_dps * np.linspace(
            0, SCENE_S, MOVING_WAYPOINT_COUNT if speed_dps else 1
        )
        image = render_source(rng, room_arguments, mics_m, dry, waypoints_deg, elevation_deg)
        image *= 10 ** ((snr_db + rng.uniform(-3, 3)) / 20) / image[:, active.repeat(ACTIVITY_FRAME_SAMPLES)].std()
        azimuths_deg = (starts_deg[index] + speed_dps * TIMES_S[::ACTIVITY_FRAME_SAMPLES]) % 360
        sources.append(SceneSource(str(name), kind, image.T, active, azimuths_deg, np.full(len(active), elevation_deg)))
    audio = (background.T + sum(source.image for source in sources)) * 10 ** rng.uniform(-0.05, 0.05, array.mic_count)
    return Scene(0.5 * audio / np.abs(audio).max(), tuple(sources), background.T)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output_directory", type=Path, help="suites that are already there are reused")
    parser.add_argument("--voices", type=Path, help="default: the built-in voices, which were trained on")
    parser.add_argument("--sounds", type=Path)
    parser.add_argument("--scenes", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    corpus, rows = SourceCorpus.open(args.voices, args.sounds), []
    for suite_index, (name, suite) in enumerate(SUITES.items()):
        array, dataset = load_array(suite.array), args.output_directory / f"{name}-{args.seed}"
        if not dataset.exists():
            with atomic_directory(dataset) as directory:
                write_array_file(directory / ARRAY_NAME, array)
                for index in range(args.scenes):
                    scene = render_scene(np.random.default_rng([args.seed, suite_index, index]), suite, array, corpus)
                    write_audio(directory / f"{index:03}.wav", scene.audio, SAMPLE_RATE_HZ)
                    write_labels(directory / f"{index:03}.csv", build_scene_labels(scene))
        for method in METHODS:
            metrics = evaluate_dataset(
                dataset, array, partial(Localizer, array, method=method, curves=True)
            ).compute_metrics()
            f1, accuracy = (metrics["unknown_count"] or {}).get("f1"), (metrics["known_count"] or {}).get("accuracy")
            rows.append((name, method, f1, accuracy, metrics["speech_accuracy_of_found"], metrics["false_alarms"]))
    header = ("Suite", "Method", "F1", "Accuracy, count known", "Speech or not", "False alarms")
    print(tabulate(rows, header, "github", floatfmt=".3f"))


if __name__ == "__main__":
    main()
