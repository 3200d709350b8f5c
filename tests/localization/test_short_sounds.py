import numpy as np
import pytest
import soundfile

from earwise import Localizer


def find_sources(path, array, start_s, duration_s, azimuth_deg):
    frames = Localizer(array).process(soundfile.read(path, dtype="float32")[0])
    sources = [source for frame in frames if 0 <= frame.time_s - start_s <= duration_s for source in frame.sources]
    return [source for source in sources if abs(source.azimuth_deg - azimuth_deg) < 5]


@pytest.mark.parametrize("click_s", [1, 2.5, 4])
def test_narrowband_click_is_localized_as_non_speech(shared, click_s):
    sources = find_sources(shared / "faults/bandpassed-clicks-250.flac", "matrix-voice", click_s - 0.1, 0.4, 250)
    assert sources
    assert max(source.speech for source in sources) < 0.5


@pytest.mark.parametrize("word_s", [13.85, 15.45, 17.05])
def test_short_word_after_a_breath_is_speech(shared, word_s):
    path, array = shared / "faults/words-called-other-210.flac", shared / "faults/ring6.json"
    assert np.median([source.speech for source in find_sources(path, array, word_s - 0.05, 0.5, 210)]) > 0.5
