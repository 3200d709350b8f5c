"""Localize sounds live from a microphone array, until Ctrl-C.

A terminal shows a top view with the robot facing up. A pipe receives one JSON line every 80 ms.

Examples:
  earwise listen --list
  earwise listen --array respeaker-usb --input respeaker
  earwise listen --array respeaker-usb --serve 8000
  earwise listen --array my-robot.json --speech-only | python follow.py
  python imu.py | earwise listen --array respeaker-usb --heading - --transcribe openai/whisper-base
"""

import argparse
import logging
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from earwise.audio.capture import Capture, list_input_devices
from earwise.cli.options.common import add_array_arguments, load_array_from_args
from earwise.cli.options.live import add_live_arguments, open_capture
from earwise.cli.options.localizer import add_filter_arguments, add_localizer_arguments, create_localizer_config
from earwise.cli.options.output import add_output_arguments, create_output_config
from earwise.cli.options.serve import (
    add_serve_argument,
    connect_live_page,
    create_missing_voiceprint_file,
    open_live_page,
)
from earwise.errors import InputError
from earwise.pipeline.heading_input import HeadingStream
from earwise.reports.output_writer import OutputWriter
from earwise.reports.terminal_display import open_dial_sink
from earwise.utils.atomic_files import is_standard_stream
from earwise.utils.shutdown import stop_on_signal

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--list", action="store_true", help="list the input devices")
    add_live_arguments(parser)
    parser.add_argument(
        "--heading",
        type=Path,
        metavar="PIPE",
        help="a named pipe, or - for standard input, with one heading in degrees per line; azimuths include it",
    )
    add_array_arguments(parser, required=False)
    add_localizer_arguments(parser)
    add_filter_arguments(parser)
    add_output_arguments(parser, "a dial on a terminal and jsonl elsewhere")
    add_serve_argument(parser)


def run(args: argparse.Namespace) -> None:
    if args.list:
        _print_devices()
        return
    if args.array is None:
        raise InputError("--array is missing; give a preset from 'earwise arrays', or an array file")
    array, localizer_config = load_array_from_args(args), create_localizer_config(args)
    output_config = create_output_config(args, None if sys.stdout.isatty() else "jsonl")
    output_config.validate([args.array, *localizer_config.input_paths])
    has_dial = output_config.text_format is None and not is_standard_stream(args.report)
    headings = HeadingStream(args.heading) if args.heading else None
    with open_capture(args, array) as capture, ExitStack() as stack:
        create_missing_voiceprint_file(args)
        writer = OutputWriter(
            array,
            capture.rate_hz,
            capture.channels,
            localizer_config,
            output_config,
            headings=headings,
            separate=bool(args.serve),
        )
        stack.enter_context(stop_on_signal(capture.stop))
        if args.serve:
            page = stack.enter_context(open_live_page(args, writer.pipeline.localizer, capture.device.name))
            connect_live_page(page, writer)
        stack.enter_context(writer.open_outputs(f"Sounds at {capture.device.name}", time.time_ns()))
        logger.info("listening; Ctrl-C stops")
        draw_dial = stack.enter_context(open_dial_sink(sys.stdout)) if has_dial else None
        start_s = time.monotonic()
        for block in capture.read_blocks(args.seconds):
            frames = writer.process(block).frames
            if draw_dial and frames:
                draw_dial(frames)
        _log_summary(capture, time.monotonic() - start_s)
    capture.raise_if_lost()


def _print_devices() -> None:
    devices = list_input_devices()
    for device in devices:
        print(f"{device.index:>3}  {device}")
    if not devices:
        logger.warning("there is no audio input device")


def _log_summary(capture: Capture, elapsed_s: float) -> None:
    if duration_s := capture.samples / capture.rate_hz:
        logger.info(
            "processed %.1f s at a real-time factor of %.3f (must be below 1); dropped %.2f s in %d gaps",
            *(duration_s, (elapsed_s - capture.waited_s) / duration_s, capture.dropped_samples / capture.rate_hz),
            capture.gaps,
        )
