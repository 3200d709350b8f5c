"""Evaluation of any localizer over a labelled dataset."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from earwise.arrays.geometry import MicArray
from earwise.arrays.loading import load_array
from earwise.audio.streams import open_stream
from earwise.datasets.dataset import Label, Recording, open_dataset, open_dataset_with_array
from earwise.datasets.frame_labels import iter_recording_labels
from earwise.dsp.stft import SAMPLE_RATE_HZ
from earwise.errors import InputError
from earwise.evaluation.metrics import TOLERANCE_DEG, Metrics, MetricsAccumulator
from earwise.evaluation.predictions import find_prediction_file, parse_frame, read_predictions, resample_frames
from earwise.pipeline.localizer import Localizer
from earwise.results import Frame

logger = logging.getLogger(__name__)

_MAX_DURATION_S = 24 * 3600  # bounds the labels of a stream whose length is unknown

type LocalizerFactory = Callable[[int], Localizer]
type LocalizerFunction = Callable[[np.ndarray, int], Iterable[Frame | Mapping[str, Any]]]
# Takes a recording, its blocks and their sample rate, and yields its consecutive 80 ms frames in batches.
type Predictor = Callable[[Recording, Iterator[np.ndarray], int], Iterable[Sequence[Frame]]]


def evaluate_localizer(
    dataset: str | Path,
    localizer: LocalizerFunction | str | Path | None = None,
    *,
    array: Any = None,
    tolerance_deg: float = TOLERANCE_DEG,
    speech_classes: Collection[int] | None = None,
) -> Metrics:
    """Return the metrics of `earwise evaluate localizer --json`.

    Args:
        dataset: A directory of labelled recordings, in any supported layout.
        localizer: A function of a recording's (samples, channels) audio and sample rate that returns its frames, as
            `Frame` objects or as dicts with the keys of a JSON line, at any frame rate; or a directory of prediction
            files. The default is the shipped model.
        array: As for `Localizer`, or the name of a LOCATA array. The default comes from the dataset.
        tolerance_deg: The maximum azimuth error of a correct detection.
        speech_classes: The DCASE classes that are speech. Without them, DCASE files give no speech metrics.
    """
    recordings, array = open_dataset_with_array(Path(dataset), array, speech_classes)
    array = load_array(array)
    if localizer is None:
        predictor = create_stream_predictor(partial(Localizer, array, curves=True, check_order=False))
    elif callable(localizer):
        predictor = partial(_predict_with_function, localizer)
    else:
        predictor = create_file_predictor(Path(localizer))
    return evaluate_recordings(recordings, array, predictor, tolerance_deg).compute_metrics()


def evaluate_dataset(
    directory: str | Path, array: MicArray, create_localizer: LocalizerFactory, tolerance_deg: float = TOLERANCE_DEG
) -> MetricsAccumulator:
    """Score an Earwise model. `create_localizer(rate_hz)` must return a new localizer with `curves=True`."""
    array = create_localizer(SAMPLE_RATE_HZ).array  # an adapted model may resolve front from back
    return evaluate_recordings(open_dataset(directory), array, create_stream_predictor(create_localizer), tolerance_deg)


def evaluate_recordings(
    recordings: Sequence[Recording], array: MicArray, predictor: Predictor, tolerance_deg: float
) -> MetricsAccumulator:
    """Score every labelled recording."""
    labeled = [(recording, labels) for recording in recordings if (labels := recording.read_labels()) is not None]
    if not labeled:
        path = recordings[0].audio_path
        raise InputError(f"no recording in {path.parent} has labels; expected {path.stem}.csv beside {path.name}")
    if skipped_count := len(recordings) - len(labeled):
        logger.warning("%d of %d recordings have no labels and are skipped", skipped_count, len(recordings))
    accumulator = MetricsAccumulator(array, tolerance_deg)
    for recording, labels in tqdm(labeled, "scoring", unit="recording", delay=2, leave=False, disable=None):
        _evaluate_recording(accumulator, recording, labels, predictor)
    return accumulator


def create_stream_predictor(create_localizer: LocalizerFactory) -> Predictor:
    def predict_frames(_: Recording, blocks: Iterator[np.ndarray], rate_hz: int) -> Iterator[Sequence[Frame]]:
        localizer = create_localizer(rate_hz)
        yield from map(localizer.process, blocks)
        yield localizer.flush()

    return predict_frames


def create_file_predictor(directory: Path) -> Predictor:
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory; expected one with NAME.jsonl or NAME.csv for each recording")

    def predict_frames(recording: Recording, blocks: Iterator[np.ndarray], rate_hz: int) -> Iterator[Sequence[Frame]]:
        path = find_prediction_file(directory, recording.name)
        if recording.label_path and path.samefile(recording.label_path):
            raise InputError(f"{path} is the label file; expected the predictions in another directory")
        yield read_predictions(path, sum(map(len, blocks)) / rate_hz, recording.speech_classes)

    return predict_frames


def _predict_with_function(
    localizer: LocalizerFunction, recording: Recording, blocks: Iterator[np.ndarray], rate_hz: int
) -> Iterator[Sequence[Frame]]:
    audio, location = np.concatenate(list(blocks)), f"the result for {recording.audio_path}"
    frames = (parse_frame(frame, location) for frame in localizer(audio, rate_hz))
    yield resample_frames(frames, len(audio) / rate_hz, location)


def _evaluate_recording(
    accumulator: MetricsAccumulator, recording: Recording, labels: Sequence[Label], predictor: Predictor
) -> None:
    sample_count, has_kinds = 0, recording.has_kinds()

    def count_samples(block: np.ndarray) -> np.ndarray:
        nonlocal sample_count
        sample_count += len(block)
        return block

    with open_stream(recording.audio_path) as stream:
        recording.check_duration(
            labels, stream.sample_count / stream.rate_hz if stream.sample_count else _MAX_DURATION_S
        )
        frame_labels = iter_recording_labels(recording, labels)
        try:
            for frames in predictor(recording, map(count_samples, stream), stream.rate_hz):
                frames = frames if has_kinds else [_remove_speech(frame) for frame in frames]
                accumulator.add_frames(frames, list(islice(frame_labels, len(frames))))
        except InputError as error:
            raise InputError(str(error) if stream.name in str(error) else f"{stream.name}: {error}") from None
    recording.check_duration(labels, sample_count / stream.rate_hz)


def _remove_speech(frame: Frame) -> Frame:
    return replace(frame, sources=tuple(replace(source, speech=None) for source in frame.sources), speech=None)
