import numpy as np
import pytest
from scipy import signal

from earwise import Localizer
from earwise.assets import ASSETS
from earwise.datasets.corpus import CorpusIndex

WORD_SAMPLES, BREATH_SAMPLES, PERIOD_SAMPLES = 6400, 7680, 25_600


@pytest.mark.parametrize("voice_index", range(3))
def test_short_words_after_breaths_from_the_same_direction_are_speech(render_in_room, voice_index):
    index, rng = CorpusIndex.open(ASSETS / "voices"), np.random.default_rng(voice_index)
    clips = index.load_clips(list(index.files)[voice_index], 16_000)[:3]
    dry = np.zeros((len(clips), PERIOD_SAMPLES))
    for period, clip in zip(dry, clips, strict=True):
        word = max(np.lib.stride_tricks.sliding_window_view(clip, WORD_SAMPLES)[::800], key=np.std)
        breath = signal.lfilter(*signal.butter(2, [500, 3000], "band", fs=16_000), rng.standard_normal(BREATH_SAMPLES))
        period[2560:][:BREATH_SAMPLES] = 0.5 * np.hanning(BREATH_SAMPLES) * breath / breath.std()
        period[11_520:][:WORD_SAMPLES] = signal.windows.tukey(WORD_SAMPLES, 0.2) * word / word.std()
    frames = Localizer("respeaker-6-hat").process(render_in_room("respeaker-6-hat", dry.ravel(), 210))
    for start in range(0, len(frames), 20):  # a period has 20 frames, and its word fills frames 9 to 13
        assert any(frame.sources for frame in frames[start + 3 : start + 8]), "the breath must be detected"
        assert np.mean([frame.sources[0].speech > 0.5 for frame in frames[start + 10 : start + 14]]) >= 0.75
