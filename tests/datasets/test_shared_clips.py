import multiprocessing
import operator
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import soundfile
import torch

from earwise.datasets.corpus import CorpusIndex
from earwise.datasets.source_corpus import SourceCorpus
from earwise.training.common.task import ExampleDataset
from earwise.training.speech_detection.task import SpeechTask

RATE_HZ = 16_000


@pytest.fixture
def clips():
    rng = np.random.default_rng(0)
    return {
        name: [rng.normal(0, 0.1, RATE_HZ * duration_s).astype(np.float32) for duration_s in (3, 1, 2)] for name in "ab"
    }


@pytest.fixture
def corpus(clips, tmp_path):
    for name, speaker_clips in clips.items():
        (tmp_path / name).mkdir()
        for index, clip in enumerate(speaker_clips):
            soundfile.write(tmp_path / name / f"{index}.wav", clip, RATE_HZ, "FLOAT")
    return SourceCorpus.load([CorpusIndex.open(tmp_path)], [])


def test_shared_clips_equal_the_files_and_survive_pickling(corpus, clips):
    for voices in (corpus.voices, pickle.loads(pickle.dumps(corpus)).voices):
        np.testing.assert_equal({name: list(speaker_clips) for name, speaker_clips in voices.items()}, clips)
        np.testing.assert_equal(voices["b"][-2:], clips["b"][-2:])


def test_shared_clip_is_read_only(corpus):
    with pytest.raises(ValueError, match="read-only"):
        corpus.voices["a"][0][0] = 1


@pytest.mark.skipif(sys.platform == "win32", reason="file descriptors cannot be passed between processes")
def test_multiprocessing_serializes_no_samples(corpus):
    payload = ForkingPickler.dumps(corpus)
    assert len(payload) < 2000  # the samples take 768,000 bytes
    assert len(ForkingPickler.loads(payload).voices["b"][2]) == 2 * RATE_HZ


@pytest.mark.parametrize("start_method", sorted({"spawn", "forkserver"} & {*multiprocessing.get_all_start_methods()}))
def test_worker_process_reads_the_shared_clips(corpus, clips, start_method):
    with ProcessPoolExecutor(1, multiprocessing.get_context(start_method)) as pool:
        clip = pool.submit(operator.getitem, corpus.voices["b"], 1).result()
    np.testing.assert_array_equal(clip, clips["b"][1])


def test_dataloader_worker_samples_the_same_examples_as_the_main_process(corpus, monkeypatch):
    monkeypatch.setattr(SpeechTask, "replay_count", 1)
    examples = ExampleDataset(SpeechTask(), SourceCorpus(corpus.voices, corpus.voices), None, seed=0)
    expected = list(examples.iter_batches(range(1), workers=0))
    assert any(expected[0])
    # Kernels round differently between processes; different examples would differ by about 1.
    actual = list(examples.iter_batches(range(1), workers=1))
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=2e-3, equal_nan=True)  # an undefined target is NaN
