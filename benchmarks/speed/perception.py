"""The perception classes, each on one core."""

import time
from functools import partial

import numpy as np
import soundfile

import earwise
from benchmarks.speed.harness import REAL_TIME_UNIT, Row, measure_call_s, run_in_subprocess
from benchmarks.speed.inputs import RATE_HZ, SCENE_S, get_ring_positions_m, read_wav, write_recording, write_voice_clip

_IDIAP_FRAMES = 16
_LONG_STREAM_S = 600


def benchmark_localizer():
    for mic_count in (2, 4, 16):
        path = write_recording(mic_count)
        result, peer_result = (
            run_in_subprocess(measure_localizer_speed, path, SCENE_S),
            run_in_subprocess(measure_srp_speed, path),
        )
        yield Row(
            f"`Localizer`, {mic_count} microphones, whole file",
            REAL_TIME_UNIT,
            result,
            "pyroomacoustics SRP-PHAT",
            peer_result,
        )
        yield Row(
            f"`Localizer`, {mic_count} microphones, 10 ms blocks",
            REAL_TIME_UNIT,
            run_in_subprocess(measure_localizer_speed, path, 0.01),
        )


def measure_localizer_speed(path, block_s):
    audio = read_wav(path)
    return measure_stream_speed(earwise.Localizer(get_ring_positions_m(audio.shape[1])).process, audio, block_s)


def measure_stream_speed(process, audio, block_s):
    """Return the speed of `process` on `audio` in blocks, as a multiple of real time."""
    blocks = np.split(audio, round(len(audio) / RATE_HZ / block_s))
    return len(audio) / RATE_HZ / measure_call_s(lambda: [process(block) for block in blocks], 0.3)


def measure_srp_speed(path):
    """An estimate every 80 ms from the last 340 ms, for 360 azimuths and 300 to 6000 Hz."""
    import pyroomacoustics as pra
    from scipy.signal import stft

    audio = read_wav(path)
    spectra = stft(audio.T, RATE_HZ, nperseg=512)[2]
    srp = pra.doa.SRP(get_ring_positions_m(audio.shape[1])[:, :2].T, RATE_HZ, 512, azimuth=np.radians(np.arange(360)))
    return 0.08 / measure_call_s(lambda: srp.locate_sources(spectra[..., 100:121], num_src=1, freq_range=[300, 6000]))


def benchmark_pipeline():
    for mic_count, block_s, has_echo, label in (
        (2, SCENE_S, False, "whole file"),
        (16, SCENE_S, False, "whole file"),
        (4, 0.01, False, "10 ms blocks"),
        (4, 0.01, True, "10 ms blocks, while the robot speaks and turns"),
    ):
        playback_path = write_voice_clip(SCENE_S, "cleo") if has_echo else None
        speed = run_in_subprocess(measure_pipeline_speed, write_recording(mic_count), block_s, playback_path)
        yield Row(f"`Pipeline`, {mic_count} microphones, {label}", REAL_TIME_UNIT, speed)


def benchmark_slowest_frame():
    arguments = write_recording(), write_voice_clip(SCENE_S, "cleo"), write_voice_clip()
    case = f"`Pipeline` with echo, turns and names: slowest 80 ms of {_LONG_STREAM_S} s in 10 ms blocks"
    yield Row(case, "ms", run_in_subprocess(measure_slowest_frame_ms, *arguments))


def measure_slowest_frame_ms(path, playback_path, clip):
    """The robot speaks in every second repetition of the scene."""
    pipeline = earwise.Pipeline(get_ring_positions_m(4), voiceprints=_enroll_speakers(clip, 5))
    audio, playback, durations_s = read_wav(path), read_wav(playback_path), []
    for repetition in range(_LONG_STREAM_S // SCENE_S):
        for frame in _build_robot_stream(audio, playback * (repetition % 2)).reshape(-1, 8, RATE_HZ // 100, 6):
            start_s = time.process_time()
            for block in frame:
                _process_robot_block(pipeline, block)
            durations_s.append(time.process_time() - start_s)
    return 1000 * max(durations_s)


def measure_pipeline_speed(path, block_s, playback_path):
    audio = read_wav(path)
    pipeline = earwise.Pipeline(get_ring_positions_m(audio.shape[1]))
    if playback_path is None:
        return measure_stream_speed(pipeline.process, audio, block_s)
    stream = _build_robot_stream(audio, read_wav(playback_path))
    return measure_stream_speed(partial(_process_robot_block, pipeline), stream, block_s)


def _process_robot_block(pipeline, block):
    return pipeline.process(block[:, :-2], block[0, -1], block[:, -2])


def _build_robot_stream(audio, playback):
    """Return the columns of `audio` plus an echo, the playback, and a heading that swings by 20 degrees."""
    echo = np.stack([np.roll(playback, 100 + index) for index in range(audio.shape[1])], axis=1)
    headings_deg = 10 * np.sin(2 * np.pi * np.arange(len(audio)) / len(audio), dtype=np.float32)
    return np.c_[audio + echo, playback, headings_deg]


def benchmark_voiceprints():
    for speaker_count in (1, 100):
        yield Row(
            f"`Voiceprints.from_clips`, {speaker_count} of 10 s",
            "s",
            run_in_subprocess(measure_enrollment_s, write_voice_clip(), speaker_count),
        )
        speed = run_in_subprocess(measure_naming_speed, write_recording(), write_voice_clip(), speaker_count)
        yield Row(f"`Localizer` with voiceprints, {speaker_count} enrolled, whole file", REAL_TIME_UNIT, speed)


def measure_enrollment_s(clip, speaker_count):
    earwise.Voiceprints.from_clips({"first": clip})
    return measure_call_s(lambda: _enroll_speakers(clip, speaker_count), 0.1, is_warm=True)


def measure_naming_speed(path, clip, speaker_count):
    return measure_stream_speed(
        earwise.Localizer(get_ring_positions_m(4), voiceprints=_enroll_speakers(clip, speaker_count)).process,
        read_wav(path),
        SCENE_S,
    )


def _enroll_speakers(clip, speaker_count):
    return earwise.Voiceprints.from_clips({f"name {index}": clip for index in range(speaker_count)})


def benchmark_reading():
    for rate_hz, subtype in ((16_000, "PCM_16"), (44_100, "PCM_16"), (48_000, "PCM_24")):
        path = f"noise-{rate_hz}.wav"
        soundfile.write(path, np.random.default_rng(0).normal(0, 0.1, (60 * rate_hz, 4)), rate_hz, subtype)
        case = f"Reading and resampling a WAV, 4 channels, {rate_hz / 1000:g} kHz, {subtype[-2:]} bits"
        yield Row(
            case,
            REAL_TIME_UNIT,
            run_in_subprocess(measure_reading_speed, path),
            "soundfile and soxr",
            run_in_subprocess(measure_soundfile_speed, path),
        )


def measure_reading_speed(path):
    from earwise.arrays.input_converter import InputConverter
    from earwise.audio.streams import open_stream

    def run_once():
        with open_stream(path) as stream:
            converter = InputConverter(earwise.MicArray(get_ring_positions_m(4)), stream.rate_hz)
            for block in stream:
                converter.push(block)

    return 60 / measure_call_s(run_once, 0.2)


def measure_soundfile_speed(path):
    import soxr

    def run_once():
        resampler = soxr.ResampleStream(rate_hz, RATE_HZ, 4)
        for block in soundfile.blocks(path, 1 << 16, dtype="float32"):
            if rate_hz != RATE_HZ:
                resampler.resample_chunk(block)

    rate_hz = soundfile.info(path).samplerate
    return 60 / measure_call_s(run_once, 0.2)


def benchmark_idiap():
    """The released network's architecture, with untrained weights, which cost the same."""
    eager = run_in_subprocess(measure_eager_idiap_ms, "idiap.onnx")
    case = "Idiap's residual network, a frame from audio to tracks"
    yield Row(
        case, "ms", run_in_subprocess(measure_idiap_ms, "idiap.onnx"), "eager PyTorch, network alone, best batch", eager
    )


def measure_idiap_ms(model):
    localizer = earwise.Localizer("pepper", 48_000, model=model)
    audio = np.random.default_rng(0).normal(0, 0.05, (_IDIAP_FRAMES * 3840, 4)).astype(np.float32)
    return 1000 * measure_call_s(lambda: localizer.process(audio)) / _IDIAP_FRAMES


def measure_eager_idiap_ms(model):
    """Also writes the model."""
    import torch

    from earwise.arrays.loading import load_array
    from earwise.localization.idiap.config import IdiapConfig
    from earwise.training.idiap.model import save_networks
    from earwise.training.idiap.networks import build_networks

    torch.set_grad_enabled(False)
    networks = build_networks(config := IdiapConfig("resnet", load_array("pepper"), 1.0, True))
    save_networks(config, networks, model)
    batches = [torch.randn(size, *config.input_shape) for size in (1, 4, _IDIAP_FRAMES)]
    return min(1000 * measure_call_s(partial(networks["locator"], batch), 0.3) / len(batch) for batch in batches)
