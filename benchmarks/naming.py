"""Speaker identification on a person's first turn, in pyroomacoustics rooms.

The first half of each speaker's audio, up to 5 s, is enrolled. Turns of up to 5 s from the rest are localized once, and
their embeddings are then scored against random galleries of five, with and without their speaker.

    earwise prepare librispeech-test-clean --out test-voices
    python -m benchmarks.naming test-voices
    python -m benchmarks.naming validation-voices --settings assign_name_log_odds=1.5 assign_name_log_odds=2.5
"""

import argparse
import copy
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tabulate import tabulate

from benchmarks.localization_suites import TIMES_S, render_source, sample_room
from earwise import Localizer, Voiceprints
from earwise.acoustics.augmentation import sample_excerpt
from earwise.acoustics.device_model import sample_device
from earwise.acoustics.scenes import sample_background
from earwise.arrays.loading import load_array
from earwise.datasets.clip_storage import collect_clips
from earwise.datasets.source_corpus import SourceCorpus
from earwise.dsp.convolution import convolve
from earwise.dsp.stft import SAMPLE_RATE_HZ
from earwise.results import SPEECH_THRESHOLD, TrackedPeak
from earwise.speaker_id.online_identifier import OnlineSpeakerIdentifier, SpeakerIdConfig

TURN_SAMPLES, MAX_SPEAKER_SAMPLES, RESPONSE_SAMPLES = 5 * SAMPLE_RATE_HZ, 40 * SAMPLE_RATE_HZ, 12_000
GALLERY_SIZE, ROOM_COUNT = 5, 12
ARRAY = load_array("respeaker-usb")


class Turn(NamedTuple):
    speaker_index: int
    peaks: list[TrackedPeak]  # of the sources that have an embedding
    embeddings: np.ndarray
    is_speech: np.ndarray


def sample_response(rng):
    impulse, azimuths_deg = np.eye(1, len(TIMES_S))[0], rng.uniform(0, 360, 1)
    response = render_source(rng, *sample_room(rng, ARRAY), impulse, azimuths_deg, rng.uniform(-10, 30))
    return response[:, :RESPONSE_SAMPLES]


def record_turn(rng, speaker_index, speech, response, corpus, voiceprints):
    """Localize one turn that follows a second of background, at an SNR of 12 to 25 dB."""
    image = convolve(sample_excerpt(rng, [speech], min(TURN_SAMPLES, len(speech))), response)
    image = np.pad(image / image.std(), [(0, 0), (SAMPLE_RATE_HZ, 0)])
    background = sample_background(rng, sample_device(rng, ARRAY, 0), corpus, image.shape[1])
    audio = 0.03 * (image + background * 10 ** (-rng.uniform(12, 25) / 20))
    frames = Localizer(ARRAY, voiceprints=voiceprints, check_order=False).process(audio.T)
    rows = [
        (TrackedPeak(index, frame.time_s, source.track, source.azimuth_deg, 0), source.heard, source.speech)
        for index, frame in enumerate(frames)
        for source in frame.sources
        if source.heard is not None
    ]
    peaks, embeddings, speech_probabilities = zip(*rows, strict=True) if rows else ((), (), ())
    return Turn(speaker_index, list(peaks), np.array(embeddings), np.array(speech_probabilities) > SPEECH_THRESHOLD)


def record_corpus(rng, directory, model, turn_count):
    """Return the voiceprints of all speakers, and the turns in which speech was detected."""
    corpus, enrolled, remaining = SourceCorpus.open(directory), {}, []
    for name, clips in corpus.voices.items():
        speech = np.concatenate(collect_clips(clips, MAX_SPEAKER_SAMPLES))
        enrolled[name], rest = np.split(speech, [min(TURN_SAMPLES, len(speech) // 2)])
        remaining.append(rest)
    voiceprints, responses = Voiceprints.from_clips(enrolled, model), [sample_response(rng) for _ in range(ROOM_COUNT)]
    turns = [
        record_turn(rng, index, remaining[index], rng.choice(responses), corpus, select_speakers(voiceprints, []))
        for index in np.arange(turn_count) % len(remaining)
    ]
    return voiceprints, [turn for turn in turns if turn.peaks]


def select_speakers(voiceprints, indices):
    gallery = copy.copy(voiceprints)
    gallery.names, gallery.embeddings = tuple(voiceprints.names[i] for i in indices), voiceprints.embeddings[indices]
    return gallery


def identify_turn(identifier, turn, track_offset=0, start_s=0.0):
    peaks = [peak._replace(track=peak.track + track_offset, time_s=peak.time_s + start_s) for peak in turn.peaks]
    identities = identifier.assign_identities(peaks, dict(enumerate(turn.embeddings)), 0)
    return [identity for identity, is_speech in zip(identities, turn.is_speech, strict=True) if is_speech]


def score_names(rng, voiceprints, turns, config, gallery_count):
    outcomes = defaultdict(list)
    for turn in turns * gallery_count:
        name = voiceprints.names[turn.speaker_index]
        others = rng.permutation(np.delete(np.arange(len(voiceprints.names)), turn.speaker_index))[:GALLERY_SIZE]
        galleries = (select_speakers(voiceprints, indices) for indices in ([turn.speaker_index, *others[1:]], others))
        enrolled, stranger = (identify_turn(OnlineSpeakerIdentifier(gallery, config), turn) for gallery in galleries)
        outcomes["Right frames"] += [identity.voice == name for identity in enrolled]
        outcomes["Wrong frames"] += [identity.voice not in (name, None) for identity in enrolled]
        outcomes["Strangers named"].append(any(identity.voice for identity in stranger))
    return {column: np.mean(values) for column, values in outcomes.items()}


def score_talkers(rng, voiceprints, turns, config):
    """Return how often two turns, a minute apart and with nobody enrolled, end with the same `talker`."""
    outcomes = defaultdict(list)
    for turn in turns:
        for column, is_same in (("One person, one talker", True), ("Two people, one talker", False)):
            candidates = [other for other in turns if (other.speaker_index == turn.speaker_index) == is_same]
            if candidates := [other for other in candidates if other is not turn]:
                identifier = OnlineSpeakerIdentifier(select_speakers(voiceprints, []), config)
                first = identify_turn(identifier, turn)
                second = identify_turn(identifier, candidates[rng.integers(len(candidates))], 100, 60)
                talkers = [{identity.talker for identity in identities[-1:]} - {None} for identities in (first, second)]
                outcomes[column].append(bool(talkers[0] & talkers[1]))
    return {column: np.mean(values) for column, values in outcomes.items()}


def compute_equal_error_rate(voiceprints, turns):
    """Score each whole turn against each single speaker."""
    sums = np.array([turn.embeddings.sum(axis=0) for turn in turns])
    scores = voiceprints.encoder.compute_log_odds(sums, voiceprints.embeddings).ravel()
    is_target = np.equal.outer([turn.speaker_index for turn in turns], range(len(voiceprints.names))).ravel()
    is_target = is_target[np.argsort(-scores)]
    return np.maximum(1 - is_target.cumsum() / is_target.sum(), (~is_target).cumsum() / (~is_target).sum()).min()


def parse_config(text):
    pairs = (setting.split("=") for setting in text.split(",") if setting)
    return SpeakerIdConfig(**{name: float(value) for name, value in pairs})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("voices", type=Path, nargs="+", help="one directory per corpus")
    parser.add_argument("--model", type=Path, help="a speaker encoder (default: shipped)")
    parser.add_argument("--settings", nargs="+", default=[""], help="NAME=VALUE[,...] of each `SpeakerIdConfig`")
    parser.add_argument("--turns", type=int, default=120, help="per corpus")
    parser.add_argument("--galleries", type=int, default=3, help="per turn")
    parser.add_argument("--seed", type=int, default=0)
    args, rows = parser.parse_args(), []
    for directory in args.voices:
        voiceprints, turns = record_corpus(np.random.default_rng(args.seed), directory, args.model, args.turns)
        equal_error_rate = compute_equal_error_rate(voiceprints, turns)
        for text in args.settings:
            rng, config = np.random.default_rng([args.seed, 1]), parse_config(text)
            row = {"Voices": directory.name, "Settings": text, "EER": equal_error_rate}
            row |= score_names(rng, voiceprints, turns, config, args.galleries)
            rows.append(row | score_talkers(rng, voiceprints, turns, config))
    print(tabulate(rows, "keys", "github", floatfmt=".3f"))


if __name__ == "__main__":
    main()
