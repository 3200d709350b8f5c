"""The distribution of arrays, devices, rooms and sources on which the localizer is trained."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from earwise.acoustics.device_model import sample_device
from earwise.acoustics.interference import apply_dropout
from earwise.acoustics.random_arrays import sample_array, sample_glasses_array, sample_head_array
from earwise.acoustics.random_rooms import RandomRooms
from earwise.acoustics.scenes import SceneConfig, SceneSource, sample_scene
from earwise.acoustics.synthetic_sounds import apply_band_pass, sample_clicks, sample_log_uniform
from earwise.arrays.geometry import MicArray
from earwise.datasets.source_corpus import SourceCorpus
from earwise.dsp.activity import ACTIVITY_FRAME_SAMPLES
from earwise.dsp.stft import BIN_COUNT, FRAME_PERIOD_S, FRAME_SAMPLES, StreamingStft
from earwise.localization.ego_noise import EgoNoiseMask

FRAME_COUNT = 44
MAX_SOURCES = 5
_LABEL_WINDOW = 16  # activity frames: about 170 ms around the frame, as in He et al.
_REVERBERATION_WINDOW = 22
_MIN_SOUND_FRAMES = 11  # activity frames; a shorter click would fill too little of the label window to be a target


class SceneDistribution(NamedTuple):
    count_probabilities: tuple[float, ...]  # of 0, 1, 2, ... sources
    speech_probabilities: tuple[float, ...]  # one is sampled per scene
    moving_probability: float
    fan_probability: float = 0.0  # of a scene with faint fans in all directions, as in real offices
    dropout_probability: float = 0.2  # of a start-up transient, a mute or a gap
    band_pass_probability: float = 0.08  # that the whole recording is filtered to one band
    word_probability: float = 0.2  # that a talker says isolated words


class SourceLabels(NamedTuple):
    """The labels of one source, as (FRAME_COUNT,) arrays."""

    azimuth_deg: np.ndarray
    elevation_deg: np.ndarray  # absolute for a horizontal array; NaN for a linear one
    active_fraction: np.ndarray  # the fraction of the label window in which the source is active
    is_audible: np.ndarray  # whether it is active or its reverberation may persist


class TrainingScene(NamedTuple):
    array: MicArray
    spectra: np.ndarray  # (FRAME_COUNT, hops, mics, bins)
    labels: list[SourceLabels]
    speech_targets: np.ndarray  # (sources, FRAME_COUNT): 1 for speech, 0 for other sounds, NaN where undefined


def sample_training_scene(
    rng: np.random.Generator, corpus: SourceCorpus, array: MicArray | None, scenes: SceneDistribution
) -> TrainingScene:
    """Sample a scene for `array`, or for a random array if it is None."""
    is_head = array is None and rng.random() < 0.18
    if is_head:
        array = sample_glasses_array(rng) if rng.random() < 0.45 else sample_head_array(rng)
    array = array or sample_array(rng)
    device = sample_device(rng, array, rng.choice([0.02, 0.25, 0.4]), is_head=is_head)
    source_count = int(rng.choice(len(scenes.count_probabilities), p=scenes.count_probabilities))
    is_line = array.mirror_axis_deg is not None
    source_count = min(source_count, 3) if is_line else source_count
    config = SceneConfig(
        duration_s=FRAME_COUNT * FRAME_PERIOD_S,
        sources=(source_count, source_count),
        speech_probability=rng.choice(scenes.speech_probabilities),
        snr_db=(8, 24) if rng.random() < 0.7 else (0, 45),
        level_spread_db=rng.choice([3, 3, 7]),
        faint_probability=0.25,
        augment_sources=True,
        synthetic_probability=0.25,
        word_probability=scenes.word_probability,
        interference_probability=0.15 if source_count else 0.6,
    )
    is_band_passed = rng.random() < scenes.band_pass_probability
    if is_band_passed:
        config = replace(config, sources=(1, 1), speech_probability=0, faint_probability=0, interference_probability=0)
        config = replace(config, synthetic_probability=0.75, synthesizers=(sample_clicks,))
    elif rng.random() < scenes.fan_probability:
        max_count = 3 if is_line else MAX_SOURCES
        config = replace(
            config,
            sources=(2, max_count),
            speech_probability=0.3,
            snr_db=(2, 16),
            faint_probability=1,
            stationary_noise_only=True,
        )
    # A linear array confounds elevation with azimuth, so its sources stay near the horizontal plane.
    elevations_deg = (-10, 15) if is_line else (-12, rng.choice([10, 25, 40, 68]))
    renderer = RandomRooms(
        array,
        elevation_deg=elevations_deg,
        separation_deg=rng.choice([14, 25]),
        moving_probability=scenes.moving_probability,
        fast_turn_probability=0.5,
        strong_reflection_probability=0.3,
    )
    if rng.random() < 0.15:
        renderer = replace(renderer, rt60_s=(0.7, 1.2))
    if array.shape == "solid" and rng.random() < 0.1:
        renderer = replace(renderer, elevation_deg=(-30, 10))
    scene = sample_scene(rng, array, corpus, config, renderer, device)
    audio, sources = scene.audio, list(scene.sources)
    if is_band_passed:
        audio = apply_band_pass(audio.T, sample_log_uniform(rng, 1200, 5000), rng.uniform(0.12, 0.5)).T
        audio += sample_log_uniform(rng, 1e-4, 3e-2) * audio.std() * rng.standard_normal(audio.shape, np.float32)
    if rng.random() < scenes.dropout_probability:
        lost = apply_dropout(rng, audio)
        for source in sources:
            source.active[lost.start // ACTIVITY_FRAME_SAMPLES : lost.stop // ACTIVITY_FRAME_SAMPLES] = False
    spectra = StreamingStft(array.mic_count).push(audio)
    stationary_sources = [source for source in sources if source.kind == "other" and source.active.mean() > 0.95]
    if stationary_sources and rng.random() < 0.25:  # treat them as ego noise of which the user has a recording
        ego_noise = sum((source.image for source in stationary_sources), scene.background)
        spectra = EgoNoiseMask(device.apply_frequency_response(ego_noise.T).T).apply_mask(spectra)
        sources = [source for source in sources if source not in stationary_sources]
    if rng.random() < 0.05:  # low sample rate or lossy codec: the high band has no spatial information
        high_band = spectra[..., int(BIN_COUNT * rng.uniform(0.42, 0.9)) :]
        high_band *= 10 ** rng.uniform(-4, -1.5) * np.exp(2j * np.pi * rng.random(high_band.shape[2:]))
    labels = [_compute_source_labels(source, array) for source in sources]
    speech_targets = np.array([_compute_speech_targets(source) for source in sources]).reshape(-1, FRAME_COUNT)
    return TrainingScene(array, spectra, labels, speech_targets)


def _compute_speech_targets(source: SceneSource) -> np.ndarray:
    if source.is_breath is None:
        return np.full(FRAME_COUNT, float(source.kind == "speech"))
    # The class of the latest sound that a frame's audio includes; a breath soon after a word is undefined.
    last_word, last_breath = (
        np.maximum.accumulate(np.where(mask, np.arange(len(mask)), -np.inf)).reshape(FRAME_COUNT, -1)[:, -3]
        for mask in (source.active & ~source.is_breath, source.is_breath)
    )
    is_breath = last_breath > last_word + 2 * _REVERBERATION_WINDOW
    return np.where(last_word > last_breath, 1.0, np.where(is_breath, 0.0, np.nan))


def _compute_source_labels(source: SceneSource, array: MicArray) -> SourceLabels:
    centers = np.arange(FRAME_COUNT) * (FRAME_SAMPLES // ACTIVITY_FRAME_SAMPLES)
    starts, ends = np.maximum(centers - _LABEL_WINDOW // 2, 0), centers + _LABEL_WINDOW // 2
    active = source.active.copy()
    if source.kind == "other":
        for onset in np.flatnonzero(np.diff(active.astype(int), prepend=0) > 0):
            active[onset : onset + _MIN_SOUND_FRAMES] = True
    active_counts = np.concatenate([[0], np.cumsum(active)])
    elevation_deg = np.abs(source.elevation_deg[centers]) if array.is_horizontal else source.elevation_deg[centers]
    return SourceLabels(
        source.azimuth_deg[centers],
        np.full(FRAME_COUNT, np.nan) if array.shape == "line" else elevation_deg,
        (active_counts[ends] - active_counts[starts]) / _LABEL_WINDOW,
        active_counts[ends] > active_counts[np.maximum(starts - _REVERBERATION_WINDOW, 0)],
    )
