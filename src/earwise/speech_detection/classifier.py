"""Recurrent speech classification of each track."""

import math
from itertools import zip_longest

import numpy as np
import onnxruntime

from earwise.arrays.active_channels import ActiveChannels
from earwise.arrays.calibration import ArrayCalibration
from earwise.arrays.geometry import MicArray
from earwise.dsp.angles import compute_direction_vectors
from earwise.results import TrackedPeak
from earwise.speech_detection.features import SpeechFeatureExtractor
from earwise.speech_detection.hangover import SpeechHangover

STATE_TIMEOUT_S = 0.6  # after a longer pause, the track may belong to another sound


class SpeechClassifier:
    def __init__(
        self, session: onnxruntime.InferenceSession, array: MicArray, calibration: ArrayCalibration | None
    ) -> None:
        self._session, self._array, self._calibration = session, array, calibration
        self._initial_state = np.zeros(session.get_inputs()[-1].shape[-1], np.float32)
        self._channels: ActiveChannels | None = None
        self._states_by_track: dict[int, tuple[float, np.ndarray]] = {}  # (last_detection_s, hidden state)
        self._hangover = SpeechHangover()

    def classify_peaks(self, spectra: np.ndarray, channels: ActiveChannels, peaks: list[TrackedPeak]) -> list[float]:
        """Return the speech probabilities of chronologically ordered `peaks`.

        Call it for frames without peaks too, since they update the average spectrum.
        """
        if channels is not self._channels:
            table = self._calibration.select_steering_table(self._array, channels.mask) if self._calibration else None
            self._channels, self._extractor = channels, SpeechFeatureExtractor(channels.array, table)
        frame_indices = np.array([peak.frame_index for peak in peaks], np.int64)
        directions = compute_direction_vectors(
            np.array([peak.azimuth_deg for peak in peaks]), np.array([peak.elevation_deg for peak in peaks])
        )
        features = self._extractor.extract_features(channels.select_spectra(spectra), frame_indices, directions)
        if not peaks:
            return []
        sequences, initial_states = self._split_sequences(peaks)
        order = np.array([*zip_longest(*sequences, fillvalue=0)], np.int64)
        logits, states = self._session.run(
            None, {"views": features, "order": order, "memory": np.array([initial_states])}
        )
        speech = [0.0] * len(peaks)
        for column, sequence in enumerate(sequences):
            for row, index in enumerate(sequence):
                speech[index] = 0.5 + 0.5 * math.tanh(logits.item(row, column) / 2)
            last = peaks[sequence[-1]]
            self._states_by_track[last.track] = (last.time_s, states[len(sequence) - 1, column])
        expiry_s = peaks[-1].time_s - STATE_TIMEOUT_S
        self._states_by_track = {track: entry for track, entry in self._states_by_track.items() if entry[0] >= expiry_s}
        return list(map(self._hangover.hold_probability, peaks, speech))

    def _split_sequences(self, peaks: list[TrackedPeak]) -> tuple[list[list[int]], list[np.ndarray]]:
        """Return the peak indices in sequences of one track without a long pause, and their initial states."""
        sequences: list[list[int]] = []
        initial_states = []
        sequence_by_track: dict[int, list[int]] = {}
        for index, peak in enumerate(peaks):
            sequence = sequence_by_track.get(peak.track)
            if sequence is None or peak.time_s - peaks[sequence[-1]].time_s > STATE_TIMEOUT_S:
                last_detection_s, state = self._states_by_track.get(peak.track, (-np.inf, self._initial_state))
                initial_states.append(
                    state if peak.time_s - last_detection_s <= STATE_TIMEOUT_S else self._initial_state
                )
                sequence = sequence_by_track[peak.track] = []
                sequences.append(sequence)
            sequence.append(index)
        return sequences, initial_states
