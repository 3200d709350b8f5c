"""Options that open a live input device."""

import argparse
import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np

from earwise.arrays.channel_monitor import ChannelMonitor
from earwise.arrays.channels import get_default_channel_count, get_mic_channels
from earwise.arrays.geometry import MicArray
from earwise.arrays.input_converter import InputConverter
from earwise.audio.capture import Capture, list_input_devices, select_device
from earwise.cli.options.common import parse_duration
from earwise.errors import InputError

logger = logging.getLogger(__name__)


def add_input_device_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input",
        metavar="NAME",
        help="substring of the device name, or its index in 'earwise listen --list' (default: by channel count)",
    )


def add_live_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_device_argument(parser)
    parser.add_argument("--rate", type=int, metavar="HZ", help="sample rate (default: from the preset or the device)")
    parser.add_argument("--channels", type=int, metavar="N", help="channel count (default: from the device)")
    parser.add_argument("--seconds", type=parse_duration, help="maximum duration")


@contextmanager
def open_capture(args: argparse.Namespace, array: MicArray) -> Iterator[Capture]:
    """Open the device given by --input, --channels and --rate, without starting to record."""
    channel_count = get_default_channel_count(array) if args.channels is None else args.channels
    device = select_device(list_input_devices(), args.input, channel_count)
    # PortAudio would deliver the first channels of a larger device, which are rarely its microphones.
    if args.channels is None and device.is_hardware:
        channel_count = device.channels
    try:
        get_mic_channels(array, channel_count)
    except InputError as error:
        raise InputError(f"{device}: {error}") from None
    rates_hz = [array.rate_hz or device.rate_hz, device.rate_hz] if args.rate is None else [args.rate]
    with closing(Capture(device, channel_count, rates_hz)) as capture:
        logger.info("using %r: %d channels at %d Hz", device.name, channel_count, capture.rate_hz)
        # The first block loads or compiles the kernels, which must not delay live audio.
        silence = np.zeros((capture.rate_hz // 4, array.mic_count), np.float32)
        ChannelMonitor(array).process_audio(InputConverter(array, capture.rate_hz).push(silence))
        yield capture
