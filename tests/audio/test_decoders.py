import io
import logging
import sys
import tracemalloc
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

from earwise.audio.files import read_audio
from earwise.audio.input_grouping import find_separate_recordings
from earwise.audio.raw_pcm import PcmHints
from earwise.audio.streams import open_stream
from earwise.datasets import clip_storage
from earwise.datasets.clip_storage import DiskClips, estimate_durations_s
from earwise.datasets.corpus import CorpusIndex
from earwise.datasets.dataset import open_dataset
from earwise.errors import InputError

RATE_HZ = 48_000
LAYOUTS = {1: "mono", 2: "stereo", 3: "3.0", 4: "quad", 5: "5.0", 6: "5.1", 7: "6.1", 8: "7.1"}
INPUT_NAME = "input.raw"  # its suffix selects raw PCM
RAW_HINTS = PcmHints(RATE_HZ, 4, "s16le")
CONTAINERS = [
    *[("m4a", "aac"), ("mp4", "aac"), ("mov", "pcm_s24le"), ("webm", "libopus"), ("mka", "flac")],
    *[("aac", "aac"), ("ac3", "ac3"), ("ts", "aac"), ("avi", "pcm_s16le"), ("oga", "flac")],
]


def make_tones(channels, duration_s=0.5):
    """Return a tone of 400 + 200 n Hz in each channel n."""
    times_s = np.arange(round(duration_s * RATE_HZ))[:, None] / RATE_HZ
    return (0.3 * np.sin(2 * np.pi * times_s * (400 + 200 * np.arange(channels)))).astype(np.float32)


def make_noise(duration_s):
    return np.random.default_rng(0).uniform(-0.3, 0.3, (duration_s * RATE_HZ, 2)).astype(np.float32)


def identify_tones(audio):
    """Return, for each channel, the index of the `make_tones` channel that it contains."""
    frequencies_hz = np.abs(np.fft.rfft(audio, axis=0)).argmax(axis=0) * RATE_HZ / len(audio)
    return np.round((frequencies_hz - 400) / 200).astype(int).tolist()


def encode_audio(path, audio, codec, codec_options=None, container_options=None):
    layout = LAYOUTS[audio.shape[1]]
    with av.open(path, "w", container_options=container_options) as container:
        track = container.add_stream(codec, RATE_HZ, codec_options, layout=layout)
        track.codec_context.bit_rate = 64_000 * audio.shape[1]
        for start in range(0, len(audio), 4800):
            frame = av.AudioFrame.from_ndarray(audio[start : start + 4800].reshape(1, -1), "flt", layout)
            frame.sample_rate, frame.pts = RATE_HZ, start
            container.mux(track.encode(frame))
        container.mux(track.encode())
    return path


def remux_audio(source_path, output_path):
    with av.open(source_path) as source, av.open(output_path, "w") as output:
        track = output.add_stream_from_template(source.streams.audio[0])
        for packet in source.demux(audio=0):
            if packet.size:
                packet.stream = track
                output.mux(packet)
    return output_path


def read_stream(path, hints=None):
    with open_stream(path, hints) as stream:
        return stream.read()


def get_warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize("channels", range(3, 9))
@pytest.mark.parametrize("suffix", ["opus", "webm"])
@pytest.mark.parametrize("mapping_family", ["-1", "255"])
def test_opus_from_ffmpeg_keeps_its_channel_order(tmp_path, channels, suffix, mapping_family):
    path = encode_audio(tmp_path / f"a.{suffix}", make_tones(channels), "libopus", {"mapping_family": mapping_family})
    assert identify_tones(read_stream(path)) == list(range(channels))


def test_seven_channel_opus_with_mapping_family_1_keeps_its_channel_order(tmp_path):
    path = encode_audio(tmp_path / "a.opus", make_tones(7), "libopus", {"mapping_family": "1"})
    assert identify_tones(np.delete(read_stream(path), 3, axis=1)) == [0, 1, 2, 4, 5, 6]  # channel 3 is the LFE


@pytest.mark.parametrize("vorbis_order", [[0, 2, 1], [0, 1, 2, 3], [0, 2, 1, 3, 4], [0, 2, 1, 6, 7, 4, 5, 3]], ids=len)
def test_vorbis_from_ffmpeg_is_converted_from_vorbis_channel_order(tmp_path, vorbis_order, caplog):
    # PyAV has no multichannel Vorbis encoder, so libsndfile encodes and FFmpeg writes the vendor string.
    soundfile.write(tmp_path / "a.ogg", make_tones(len(vorbis_order))[:, vorbis_order], RATE_HZ)
    assert identify_tones(read_stream(remux_audio(tmp_path / "a.ogg", tmp_path / "b.ogg"))) == sorted(vorbis_order)
    assert not get_warnings(caplog)


@pytest.mark.parametrize(("subtype", "channels"), [("VORBIS", 3), ("VORBIS", 8), ("OPUS", 3), ("OPUS", 5)])
def test_ogg_from_an_encoder_that_does_not_reorder_is_read_as_stored(tmp_path, subtype, channels, caplog):
    soundfile.write(tmp_path / "a.ogg", make_tones(channels), RATE_HZ, subtype)
    assert identify_tones(read_stream(tmp_path / "a.ogg")) == list(range(channels))
    assert not get_warnings(caplog)


@pytest.mark.parametrize(("suffix", "codec"), CONTAINERS)
def test_container_is_decoded_and_never_read_as_raw_pcm(tmp_path, write_input, suffix, codec, caplog):
    content = encode_audio(tmp_path / f"a.{suffix}", make_tones(4), codec).read_bytes()
    audio = read_stream(write_input(content), RAW_HINTS)
    assert identify_tones(audio) == [0, 1, 2, 3]
    assert (audio.dtype, len(audio)) == (np.float32, pytest.approx(RATE_HZ / 2, abs=2100))
    assert np.abs(audio[4000:-4000]).max() == pytest.approx(0.3, abs=0.06)
    assert not get_warnings(caplog)


@pytest.mark.parametrize(("suffix", "codec"), [("wma", "wmav2"), ("mp2", "mp2"), ("m4a", "alac"), ("wv", "wavpack")])
def test_other_stereo_codecs_are_decoded(tmp_path, write_input, suffix, codec):
    content = encode_audio(tmp_path / f"a.{suffix}", make_tones(2), codec).read_bytes()
    assert identify_tones(read_stream(write_input(content), PcmHints(RATE_HZ, 2))) == [0, 1]


def test_variable_bit_rate_mp3_without_a_length_header_is_read_whole(tmp_path):
    audio = np.concatenate([make_noise(1), np.zeros((2 * RATE_HZ, 2), np.float32)])
    options = {"flags": "+qscale", "global_quality": "400"}
    path = encode_audio(tmp_path / "a.mp3", audio, "libmp3lame", options, {"write_xing": "0"})
    assert len(read_stream(path)) == pytest.approx(len(audio), abs=2400)


def test_lossless_container_gives_the_exact_samples(tmp_path):
    expected = np.round(make_tones(8) * 32768) / 32768
    np.testing.assert_array_equal(read_stream(encode_audio(tmp_path / "a.mov", expected, "pcm_s16le")), expected)


@pytest.mark.parametrize("sync_word", [b"\xff\xf1", b"\xff\xfb", b"\x0b\x77", b"G@", b"\0\0\1\xba"])
def test_raw_pcm_that_starts_with_a_sync_word_is_still_raw_pcm(write_input, sync_word):
    content = sync_word + (make_noise(1) * 32768).astype("<i2").tobytes()[len(sync_word) :]
    audio = read_stream(write_input(content), RAW_HINTS)
    np.testing.assert_array_equal(audio.ravel() * 32768, np.frombuffer(content, "<i2"))


@pytest.mark.parametrize(
    "template",
    ["ffconcat version 1.0\nfile a.aac\n", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"],
    ids=["concat", "hls"],
)
def test_playlist_is_rejected(tmp_path, monkeypatch, write_input, template):
    monkeypatch.chdir(tmp_path)
    target_path = encode_audio(tmp_path / "a.aac", make_tones(4), "aac")
    with pytest.raises(InputError, match="playlist"):
        read_stream(write_input(template.format(target_path).encode()), RAW_HINTS)


def test_video_without_an_audio_track_is_rejected(tmp_path):
    with av.open(tmp_path / "a.mp4", "w") as container:
        track = container.add_stream("mpeg4", 25, width=16, height=16)
        container.mux(track.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))))
        container.mux(track.encode())
    with pytest.raises(InputError, match="no audio track"):
        read_stream(tmp_path / "a.mp4")


def test_low_pass_filtered_lfe_channel_is_reported(tmp_path, caplog):
    assert identify_tones(read_stream(encode_audio(tmp_path / "a.m4a", make_tones(6), "aac")))[4:] == [4, 5]
    assert "channel 3 as LFE" in caplog.text


def test_decoding_a_container_uses_less_memory_than_its_samples(tmp_path):
    audio = make_noise(60)
    path = encode_audio(tmp_path / "a.mka", audio, "pcm_f32le")
    tracemalloc.start()
    with open_stream(path) as stream:
        sample_count = sum(map(len, stream))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert sample_count == len(audio)
    assert peak_bytes < audio.nbytes / 4


@pytest.mark.parametrize(
    "file_name", ["a.ogg", "a.w64", "a.flac", "a.aiff", "a.au", "a.caf", "a.mp3", "a.opus", "a.webm", "a.m4a"]
)
def test_truncated_file_is_read_partially_with_a_warning(tmp_path, write_input, file_name, caplog):
    path = tmp_path / file_name
    if path.suffix == ".m4a":
        encode_audio(path, make_noise(4), "aac", container_options={"movflags": "faststart"})
    elif path.suffix in (".opus", ".webm"):
        encode_audio(path, make_noise(4), "libopus")
    else:
        soundfile.write(path, make_noise(4), RATE_HZ)
    expected, content = read_stream(path), path.read_bytes()
    assert not get_warnings(caplog)
    audio = read_stream(write_input(content[: len(content) * 7 // 10]))
    assert 0.45 < len(audio) / len(expected) < 0.75
    np.testing.assert_allclose(audio, expected[: len(audio)], atol=1e-5)
    assert f"is truncated; only its first {len(audio) / RATE_HZ:.2f} s" in caplog.text


def test_m4a_truncated_before_its_index_is_rejected(tmp_path):
    path = encode_audio(tmp_path / "a.m4a", make_noise(1), "aac")
    path.write_bytes(path.read_bytes()[:8000])
    with pytest.raises(InputError, match="truncated"):
        read_stream(path, RAW_HINTS)


def test_flac_damaged_in_the_middle_is_rejected(tmp_path):
    soundfile.write(path := tmp_path / "a.flac", make_noise(10), RATE_HZ)
    content = path.read_bytes()
    path.write_bytes(content[:100_000] + bytes(5000) + content[105_000:])
    with pytest.raises(InputError, match="is damaged after"):
        read_stream(path)


@pytest.mark.parametrize("kind", ["file", "directory", "bag"])
def test_dash_is_standard_input_even_if_a_path_has_that_name(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    if kind == "file":
        soundfile.write("./-", make_tones(2), RATE_HZ, format="WAV")
        assert read_stream("./-").shape[1] == 2
    else:
        Path("-").mkdir()
        for name in ("-/a.wav", "-/b.wav"):
            soundfile.write(name, make_tones(2), RATE_HZ)
        if kind == "bag":
            Path("-/metadata.yaml").touch()
    with encode_audio(tmp_path / "stdin.mka", make_tones(3), "flac").open("rb") as file:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(file))
        assert find_separate_recordings(["-"], PcmHints()) == []
        assert identify_tones(read_audio("-")[0]) == [0, 1, 2]


def test_directory_scans_include_containers_unless_they_duplicate_a_file(tmp_path):
    (directory := tmp_path / "ana").mkdir()
    for name in ("1.m4a", "2.WEBM", "3.mp4", "3.wav"):
        (directory / name).touch()
    expected = [directory / name for name in ("1.m4a", "2.WEBM", "3.wav")]
    assert CorpusIndex.open(tmp_path).files == {"ana": expected}
    assert [recording.audio_path for recording in open_dataset(directory)] == expected


def test_video_beside_the_microphone_files_is_not_a_microphone(tmp_path):
    for index, channel in enumerate(make_tones(3).T):
        encode_audio(tmp_path / f"mic{index}.m4a", channel[:, None].copy(), "aac")
    encode_audio(tmp_path / "camera.mp4", make_tones(2), "aac")
    assert identify_tones(read_stream(tmp_path)) == [0, 1, 2]


def test_long_container_in_a_corpus_is_read_in_segments(tmp_path, monkeypatch):
    monkeypatch.setattr(clip_storage, "SEGMENT_S", 1.1)
    path = encode_audio(tmp_path / "a.m4a", make_tones(3, 1).T.reshape(-1, 1), "aac")
    durations_s = estimate_durations_s([path])
    assert durations_s == pytest.approx([3], abs=0.05)
    assert [identify_tones(segment[:, None]) for segment in DiskClips([path], durations_s, RATE_HZ)] == [[0], [1], [2]]
