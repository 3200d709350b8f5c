"""Locate one speaker with a live microphone array, and print the velocities that drive a wheeled robot to them.

One JSON line is printed every 160 ms. The velocities are zero until the target is identified, when the audio, the
odometry or the scans stall, and in the last line. Without --scans, furniture, walls and silent people are not detected:
keep the robot's own collision stop active. Without --odometry, the robot is assumed to execute each command exactly.

Standard input has one message on each line, in any order:
  0.4 -12                                                                       for --odometry
  {"ranges_m": [2.1, null, ...], "angle_min_deg": 0, "angle_increment_deg": 1}  for --scans
  {"target": "ana"}                                                             for --targets

Examples:
  earwise follow --array respeaker-usb --voice ana.wav --still
  my-sensors | earwise follow --array respeaker-usb --voice ana.wav --odometry --scans | my-wheels
  earwise follow --array respeaker-usb --on "come here" --transcribe openai/whisper-tiny --still
"""

import argparse
import json
import logging
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from earwise.arrays.geometry import MicArray
from earwise.audio.capture import Capture
from earwise.cli.options.common import DEFAULT_HELP, add_array_arguments, load_array_from_args, parse_finite_float
from earwise.cli.options.live import add_live_arguments, open_capture
from earwise.cli.options.localizer import add_order_check_argument
from earwise.cli.options.output import add_transcription_arguments
from earwise.cli.options.serve import add_serve_argument, open_live_page
from earwise.dsp.stft import SAMPLE_RATE_HZ
from earwise.errors import InputError
from earwise.navigation.following.command import Belief, Command
from earwise.navigation.following.follower import Follower
from earwise.navigation.following.laser_scan import LaserScan
from earwise.navigation.following.line_input import LineInputReader
from earwise.navigation.following.phrase_listener import PhraseListener
from earwise.navigation.following.phrase_matching import PhraseMatcher
from earwise.navigation.following.robot_model import CONTROL_PERIOD_S, RobotLimits
from earwise.navigation.following.watchdog import STALL_COMMAND, start_watchdog
from earwise.pipeline.pipeline import UtteranceExtractor
from earwise.speaker_id.voiceprints import Voiceprints
from earwise.transcription.transcriber import Transcriber
from earwise.utils.shutdown import stop_on_signal

if TYPE_CHECKING:
    from earwise.web.live_page import LivePage

logger = logging.getLogger(__name__)

_ROBOT_OPTIONS = {
    "max_speed_mps": ("--max-speed", "M/S", "maximum forward speed"),
    "max_turn_dps": ("--max-turn", "DEG/S", "maximum yaw rate"),
    "acceleration_mps2": ("--acceleration", "M/S2", "a deceleration that the robot always achieves"),
    "radius_m": ("--radius", "M", "of a circle around the centre of rotation that contains the robot"),
    "stop_distance_m": ("--stop-distance", "M", "from the person, centre to centre"),
    "latency_s": ("--latency", "S", "from a command to the response of the wheels"),
}
# A scan without a return makes the follower require scans, so that it does not move before the first real one.
_EMPTY_SCAN = LaserScan(np.full(2, np.inf))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("target")
    initial = group.add_mutually_exclusive_group()
    initial.add_argument("--voice", nargs="+", metavar="CLIP", help="about 5 s of the target's speech")
    initial.add_argument("--name", help="an enrolled name in --voiceprints")
    group.add_argument("--voiceprints", type=Path, metavar="FILE", help="from 'earwise enroll'")
    group.add_argument(
        "--voice-model", type=Path, metavar="FILE", help="from 'earwise train voices', WeSpeaker or 3D-Speaker"
    )
    group.add_argument("--on", action="append", metavar="PHRASE", help="follow whoever says it; may be repeated")
    add_transcription_arguments(group)
    group.add_argument(
        "--targets",
        action="store_true",
        help="read target changes from standard input: an enrolled name, the path of a clip, or null to stop",
    )
    group = parser.add_argument_group("robot")
    motion = group.add_mutually_exclusive_group()
    motion.add_argument(
        "--odometry",
        action="store_true",
        help="read the measured velocity from standard input at 5 Hz or more: lines of two numbers, "
        "forward speed in m/s and leftward yaw rate in deg/s",
    )
    motion.add_argument("--still", action="store_true", help="the array is stationary, as in a desk test")
    group.add_argument("--scans", action="store_true", help="read laser scans from standard input at 3 Hz or more")
    for field in fields(RobotLimits):
        option, unit, description = _ROBOT_OPTIONS[field.name]
        help_text = description + DEFAULT_HELP
        group.add_argument(
            option, dest=field.name, type=parse_finite_float, default=field.default, metavar=unit, help=help_text
        )
    parser.add_argument("--policy", metavar="FILE", help="from 'earwise train follower', or 'rule' (default: shipped)")
    parser.add_argument("--model", type=Path, metavar="FILE", help="localizer model, such as one from 'earwise adapt'")
    add_order_check_argument(parser)
    add_serve_argument(parser)
    add_live_arguments(parser)
    add_array_arguments(parser)


def run(args: argparse.Namespace) -> None:
    _check_target_arguments(args)
    array, matcher = load_array_from_args(args), PhraseMatcher(args.on) if args.on else None
    create_follower = _create_follower_factory(args, array)
    create_follower(SAMPLE_RATE_HZ)  # rejects an invalid target before the device is opened
    with (
        Transcriber(args.transcribe, language=args.language) if matcher else nullcontext() as transcriber,
        open_capture(args, array) as capture,
        stop_on_signal(capture.stop),
    ):
        follower = create_follower(capture.rate_hz)
        listener = PhraseListener(follower, matcher, transcriber) if matcher and transcriber else None
        with open_live_page(args, follower.localizer, capture.device.name) if args.serve else nullcontext() as page:
            _run_control_loop(args, capture, follower, listener, page)
    capture.raise_if_lost()


def _check_target_arguments(args: argparse.Namespace) -> None:
    if not (args.voice or args.name or args.on or args.targets):
        raise InputError("there is no target; expected --voice CLIP, --name NAME, --on PHRASE or --targets")
    if args.name and not args.voiceprints:
        raise InputError("--name requires --voiceprints FILE, from 'earwise enroll'")
    if args.on and not args.transcribe:
        raise InputError("--on requires --transcribe MODEL, such as openai/whisper-tiny")
    if not args.on and (args.transcribe or args.language):
        raise InputError("--transcribe and --language require --on PHRASE")


def _create_follower_factory(args: argparse.Namespace, array: MicArray) -> Callable[[int], Follower]:
    """Return a function from a sample rate to a new follower."""
    robot = RobotLimits(**{name: getattr(args, name) for name in _ROBOT_OPTIONS})
    voiceprints = Voiceprints(model=args.voice_model) if args.voice_model else None
    if args.voiceprints:
        voiceprints = Voiceprints.load(args.voiceprints, args.voice_model)
    options = {name: getattr(args, name) for name in ("policy", "model", "check_order")}
    return partial(Follower, array, voice=args.voice or args.name, voiceprints=voiceprints, robot=robot, **options)


def _run_control_loop(
    args: argparse.Namespace,
    capture: Capture,
    follower: Follower,
    listener: PhraseListener | None,
    page: "LivePage | None",
) -> None:
    extractor = UtteranceExtractor(follower.localizer) if listener or page else None
    reader = LineInputReader(sys.stdin.fileno()) if args.odometry or args.scans or args.targets else None
    command, printed_step, scan = Command(), 0, _EMPTY_SCAN if args.scans else None
    logger.info("listening; Ctrl-C stops")
    with start_watchdog(partial(_print_command, capture)) as publish:
        for block in capture.read_blocks(args.seconds):
            velocity: tuple[float, float] | None = (0.0, 0.0) if args.still else (command.speed_mps, command.turn_dps)
            if reader:
                measured_velocity, scan = reader.get_velocity(), reader.pop_scan() or scan
                velocity = measured_velocity if args.odometry else velocity
                for target in reader.pop_targets():
                    _change_target(follower, listener, target)
            command = follower.step(block, *(velocity or (0.0, 0.0)), scan)
            if (step := capture.samples // round(CONTROL_PERIOD_S * capture.rate_hz)) > printed_step:
                printed_step = step
                publish(command if velocity else STALL_COMMAND, follower.belief)
            utterances = extractor.process(follower.frames).utterances if extractor else []
            if listener:
                utterances = listener.process(utterances)
            if page:
                page.add_audio(block, follower.frames)
                page.add_utterances(utterances)
                page.update_map(follower)


def _change_target(follower: Follower, listener: PhraseListener | None, target: str | None) -> None:
    """An invalid target stops the robot, since the previous one has been cancelled."""
    try:
        follower.set_target(target)
    except (InputError, OSError) as error:
        follower.set_target(None)
        logger.error("the target is rejected, so the robot stands still: %s", error)
    if listener:
        listener.ignore_past_speech()


def _print_command(capture: Capture, command: Command, belief: Belief | None) -> None:
    record = {
        "time_s": round(capture.samples / capture.rate_hz, 2),
        "speed_mps": round(command.speed_mps, 3),
        "turn_dps": round(command.turn_dps, 1),
        "arrived": command.arrived,
        "state": command.state,
        "target": belief and {name: round(value, 2) for name, value in asdict(belief).items()},
    }
    print(json.dumps(record), flush=True)
