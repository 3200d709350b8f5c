"""The noise floor and peak level to which the onset features are relative.

After a gap, a mute or a sound card's start-up, a floor that followed the input would be too low for many seconds, and
the room's background noise would have the features of a source.
"""

from enum import IntEnum

import numpy as np

from earwise.dsp.kernels import subkernel


class HistoryRow(IntEnum):
    REVERB = 0
    LAST_POWER = 1
    NOISE_FLOOR = 2
    FLOOR_BEFORE_MUTE = 3  # zeros if the input is not muted
    SCALARS = 4


PEAK_LEVEL_INDEX, _FRAME_COUNT_INDEX = 0, 1  # in the row of scalars
_RESTART = -1.0  # as the frame count: the next frame initializes the history

# The trained models depend on these constants.
_MAX_FLOOR_DECAY = np.float32(0.6)  # per frame
_FLOOR_RISE = np.float32(1.06)  # per frame: 3 dB a second
_PEAK_DECAY = np.float32(0.95)
_SILENT_LEVEL = np.float32(2e-24)
_DROPOUT_POWER_RATIO = 0.01  # to the noise floor; a hop below it lies mostly in a gap or a mute
_UNMUTE_POWER_RATIO = 0.1  # to the floor before the mute
_WARM_UP_FRAMES = 6  # in which a rise of almost all bins restarts the history
_WARM_UP_RISE = np.float32(2)
_WARM_UP_BIN_FRACTION = 0.9
_ONSET_POWER_RATIO = 1e-5  # of the first hop of a frame to its loudest
_TRANSIENT_DECAY = 0.25  # from the loudest hop of a frame to its last


@subkernel
def update_levels(power: np.ndarray, hop_powers: np.ndarray, history: np.ndarray) -> tuple[np.float32, bool]:
    """Update `history` with a frame's smoothed (bins,) mean `power` and its (hops,) total powers.

    Return the power below which a hop is a dropout, and whether the frame holds a transient after initial silence.
    """
    floor, floor_before_mute = history[HistoryRow.NOISE_FLOOR.value], history[HistoryRow.FLOOR_BEFORE_MUTE.value]
    scalars, hop_count = history[HistoryRow.SCALARS.value], len(hop_powers)
    mean_power = max_power = floor_sum = sum_before_mute = rising_count = np.float32(0)
    for hop in range(hop_count):
        mean_power += hop_powers[hop] / np.float32(hop_count)
        max_power = max(max_power, hop_powers[hop])
    for index in range(len(power)):
        floor_sum += floor[index]
        sum_before_mute += floor_before_mute[index]
        rising_count += np.float32(power[index] > _WARM_UP_RISE * floor[index])
    level = mean_power / np.float32(len(power))
    is_start = scalars[PEAK_LEVEL_INDEX] < 1e-9 * level  # of the stream, or after a long digital silence
    is_restart = scalars[_FRAME_COUNT_INDEX] == _RESTART
    frame_count = 0.0 if is_start else scalars[_FRAME_COUNT_INDEX] + (scalars[_FRAME_COUNT_INDEX] < _WARM_UP_FRAMES)
    is_fading_in = frame_count < _WARM_UP_FRAMES and rising_count > _WARM_UP_BIN_FRACTION * len(power)
    if is_fading_in and not (is_start or is_restart) and hop_powers[0] < _ONSET_POWER_RATIO * max_power:
        is_fading_in, frame_count = False, _RESTART  # keep the onset of what may be a source
    is_reset = is_start or is_restart or is_fading_in
    is_unmuted = 0 < _UNMUTE_POWER_RATIO * sum_before_mute < max_power
    min_power = _DROPOUT_POWER_RATIO * (max_power if is_reset else sum_before_mute if is_unmuted else floor_sum)
    valid_count = 0
    for hop in range(hop_count):
        valid_count += hop_powers[hop] >= min_power
    follows_silence = is_start and hop_powers[0] < min_power
    scalars[_FRAME_COUNT_INDEX] = _RESTART if follows_silence and valid_count < hop_count - 1 else frame_count
    scalars[PEAK_LEVEL_INDEX] = max(scalars[PEAK_LEVEL_INDEX] * _PEAK_DECAY, level)

    is_partial = valid_count < hop_count or (is_fading_in and not is_start)
    gain = max_power / mean_power if is_partial else np.float32(1)
    if is_reset or is_unmuted:
        for index in range(len(power)):
            floor[index] = gain * power[index] if is_reset else floor_before_mute[index]
            history[HistoryRow.REVERB.value, index] = history[HistoryRow.LAST_POWER.value, index] = floor[index]
            floor_before_mute[index] = 0
    # The edge of a gap must not lower the floor.
    if not is_reset and level > _SILENT_LEVEL and (valid_count == 0 or valid_count == hop_count):
        is_mute_start = valid_count == 0 and (is_unmuted or sum_before_mute == 0)
        for index in range(len(power)):
            floor_before_mute[index] = floor[index] if is_mute_start else floor_before_mute[index]
            floor[index] = min(floor[index] * _FLOOR_RISE, max(_MAX_FLOOR_DECAY * floor[index], power[index]))
    return min_power, follows_silence and hop_powers[hop_count - 1] < _TRANSIENT_DECAY * max_power
