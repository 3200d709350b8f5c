import os
import struct
import time

import numpy as np
import pytest
import soundfile

from earwise.audio.files import read_audio, read_mono, write_audio
from earwise.audio.pcm import parse_pcm_name
from earwise.audio.raw_pcm import PcmHints
from earwise.audio.streams import open_stream
from earwise.errors import InputError

INPUT_NAME = "audio.wav"
NOISE = np.random.default_rng(0).integers(-9000, 9000, (16_000, 6)).astype(np.float32) / 32768


def build_wav_bytes(audio=NOISE, data_bytes=None, rate_hz=16_000, trailer=b""):
    samples = (audio * 32768).astype("<i2").tobytes()
    size, channels = len(samples) if data_bytes is None else data_bytes, audio.shape[1]
    layout = struct.pack("<IHHIIHH", 16, 1, channels, rate_hz, 2 * channels * rate_hz, 2 * channels, 16)
    riff = struct.pack("<I", min(36 + size + len(trailer), 0xFFFFFFFF))
    return b"RIFF" + riff + b"WAVEfmt " + layout + b"data" + struct.pack("<I", size) + samples + trailer


@pytest.mark.parametrize(
    ("container", "subtype"),
    [
        *[("WAV", subtype) for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW")],
        *[("WAVEX", "PCM_24"), ("RF64", "PCM_16"), ("FLAC", "PCM_24"), ("OGG", "VORBIS"), ("AIFF", "PCM_16")],
        ("MP3", "MPEG_LAYER_III"),
    ],
)
def test_read_audio_matches_libsndfile(tmp_path, container, subtype):
    path = tmp_path / "sound ü.bin"
    soundfile.write(path, NOISE[:, :2], 22_050, subtype, format=container)
    audio, rate_hz = read_audio(path)
    assert (rate_hz, audio.dtype) == (22_050, np.float32)
    np.testing.assert_allclose(audio, soundfile.read(path)[0], atol=1e-6)


@pytest.mark.parametrize("data_bytes", [None, 0, 96_000, 96_005, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF])
def test_wav_is_read_completely_for_any_declared_length(write_input, data_bytes):
    np.testing.assert_array_equal(read_audio(write_input(build_wav_bytes(data_bytes=data_bytes)))[0], NOISE)


@pytest.mark.parametrize("tag", [b"LIST", b"iXML"])
def test_wav_trailing_metadata_is_not_decoded(write_input, tag):
    assert len(read_audio(write_input(build_wav_bytes(trailer=tag + struct.pack("<I", 100) + b"x" * 100)))[0]) == len(
        NOISE
    )


def test_concatenated_wav_files_are_decoded_as_one_stream(write_input):
    np.testing.assert_array_equal(read_audio(write_input(build_wav_bytes() * 2))[0], np.tile(NOISE, (2, 1)))


def test_truncated_wav_logs_warning(write_input, caplog):
    assert len(read_audio(write_input(build_wav_bytes()[: 44 + 96_003]))[0]) == 8000
    assert "0.50 s of the 1.00 s" in caplog.text


@pytest.mark.parametrize("name", ["a.flac", "a.ogg", "a.mp3"])
def test_compressed_audio_is_decoded_from_file_or_pipe(write_input, tmp_path, name):
    soundfile.write(path := tmp_path / name, NOISE[:, :2], 16_000)
    np.testing.assert_allclose(read_audio(write_input(path.read_bytes()))[0], soundfile.read(path)[0], atol=1e-6)


def test_pipe_yields_available_samples_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    writer = os.open(tmp_path / "pipe", os.O_RDWR)
    os.write(writer, build_wav_bytes(NOISE[:160], 0x80000000))
    with open_stream(tmp_path / "pipe") as stream:
        np.testing.assert_array_equal(next(iter(stream)), NOISE[:160])
    os.close(writer)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (build_wav_bytes()[:30], "header is damaged"),
        (build_wav_bytes(NOISE[:0]), "contains no samples"),
        (b"<html>not found</html>", "is not audio"),
        (build_wav_bytes(NOISE[:9], rate_hz=1_000_000), "sample rate of 1000000 Hz"),
        (build_wav_bytes(np.zeros((1, 300))), "300 channels; expected 1 to 256"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_error_names_the_cause(tmp_path, content, cause):
    (tmp_path / "a.wav").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_audio(tmp_path / "a.wav")


def test_compressed_wav_with_wrong_length_is_rejected(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", NOISE, 16_000, "ULAW")
    path.write_bytes(path.read_bytes() + bytes(6000))
    with pytest.raises(InputError, match="wrong length in its header"):
        read_audio(path)


@pytest.mark.parametrize(
    ("pcm", "subtype"), [("S16_LE", "PCM_16"), ("S24_3LE", "PCM_24"), ("32", "PCM_32"), ("float32", "FLOAT")]
)
def test_raw_pcm_is_decoded_with_specified_layout(tmp_path, pcm, subtype, caplog):
    soundfile.write(tmp_path / "a.raw", NOISE, 16_000, subtype)
    with open_stream(tmp_path / "a.raw", PcmHints(16_000, 6, pcm)) as stream:
        np.testing.assert_array_equal(stream.read(), NOISE)
    assert not caplog.text


def test_parse_pcm_name_rejects_alsa_padded_24_bit_format():
    with pytest.raises(InputError, match="24 bits in 4 bytes"):
        parse_pcm_name("S24_LE")


def write_microphone_files(directory, lengths):
    for mic_index, length in enumerate(lengths):
        soundfile.write(directory / f"mic{mic_index}.wav", np.full(length, mic_index / 32), 16_000)
    return sorted(directory.glob("mic*.wav"))


def test_microphone_files_in_shell_order_are_sorted_numerically(tmp_path):
    shell_sorted_paths = write_microphone_files(tmp_path, [300_000] * 12)
    for inputs in (shell_sorted_paths, tmp_path):
        with open_stream(inputs) as stream:
            np.testing.assert_array_equal(32 * stream.read(), np.tile(np.arange(12), (300_000, 1)))


def test_microphone_files_in_explicit_order_are_not_sorted(tmp_path):
    with open_stream(write_microphone_files(tmp_path, [100] * 3)[::-1]) as stream:
        assert (32 * stream.read()[0]).tolist() == [2, 1, 0]


def test_microphone_files_of_unequal_length_warn_or_raise(tmp_path, caplog):
    with open_stream(write_microphone_files(tmp_path, [16_000, 15_990])) as stream:
        assert len(stream.read()) == 15_990
    assert "mic1.wav has 15990 samples" in caplog.text
    with (
        pytest.raises(InputError, match="share no clock"),
        open_stream(write_microphone_files(tmp_path, [16_000, 8000])) as stream,
    ):
        stream.read()


def test_throttle_to_realtime_never_yields_early(tmp_path):
    (tmp_path / "a.wav").write_bytes(build_wav_bytes(NOISE[:3200]))
    start_s, samples = time.monotonic(), 0
    with open_stream(tmp_path / "a.wav").throttle_to_realtime() as stream:
        for block in stream:
            samples += len(block)
            assert time.monotonic() - start_s >= samples / 16_000 - 0.001
    assert samples == 3200


def test_read_mono_downmixes_and_resamples_written_flac(tmp_path):
    tone = 0.5 * np.sin(2 * np.pi * 440 * np.arange(96_000) / 48_000)
    write_audio(tmp_path / "a.flac", np.stack([tone, 0 * tone], axis=1), 48_000)
    np.testing.assert_allclose(read_mono(tmp_path / "a.flac", 16_000)[100:-100], tone[::3][100:-100] / 2, atol=1e-3)
    with pytest.raises(InputError, match="at most 8 channels"):
        write_audio(tmp_path / "b.flac", np.zeros((10, 9)), 16_000)


def test_mp3_blocks_match_whole_file_without_stderr_output(shared, capfd):
    path = shared / "data/speech/long/fleursdumal_004_baudelaire_64kb.mp3"
    with open_stream(path) as stream:
        blocks = list(stream)
    assert len(blocks) > 1
    assert np.abs(np.concatenate(blocks)[:, 0] - soundfile.read(path)[0]).max() < 1e-6
    assert capfd.readouterr().err == ""
