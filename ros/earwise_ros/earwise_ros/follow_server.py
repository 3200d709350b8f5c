"""The earwise/follow action, and the control loop behind it.

Only the main thread uses the `Follower`. The executor's thread starts and ends goals, and the watchdog's thread
publishes while the audio stalls. A lock orders their outputs, so that no command follows the stop that ends a goal.
"""

import cmath
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from earwise_msgs.action import Follow
from earwise_msgs.msg import FollowStatus
from earwise_msgs.msg import Utterance as UtteranceMessage
from geometry_msgs.msg import Point
from rclpy.action import ActionServer, CancelResponse
from rclpy.action.server import ServerGoalHandle
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.task import Future
from std_msgs.msg import Bool
from std_srvs.srv import Trigger

from earwise.arrays.geometry import MicArray
from earwise.errors import InputError
from earwise.navigation.following.command import Belief, Command, FollowState
from earwise.navigation.following.follower import Follower
from earwise.navigation.following.robot_model import CONTROL_PERIOD_S, RobotLimits
from earwise.navigation.following.watchdog import start_watchdog
from earwise.results import Utterance
from earwise_ros.audio_topic import AudioBlock
from earwise_ros.drive_outputs import create_drive_output
from earwise_ros.parameters import FollowParameters, InputParameters, declare_parameters
from earwise_ros.robot_inputs import OdometryInput, ScanInput
from earwise_ros.stamps import AudioTimeline, create_header, get_stamp_ns
from earwise_ros.transforms import StaticTransforms

_PUBLISH_PERIOD_S = CONTROL_PERIOD_S / 2  # some bases time out after 0.2 s
_ACK_TIMEOUT = Duration(seconds=1)


@dataclass(eq=False)
class _Goal:
    target: str | UtteranceMessage
    keep_following: bool
    handle: ServerGoalHandle | None = None  # None for the `voice` parameter
    outcome: Future = field(default_factory=Future)  # (has_arrived, message)


class FollowServer:
    def __init__(
        self,
        node: Node,
        inputs: InputParameters,
        odometry: OdometryInput,
        transforms: StaticTransforms,
        timeline: AudioTimeline,
    ) -> None:
        self.parameters = declare_parameters(node, FollowParameters)
        self.status = FollowStatus(state=FollowStatus.IDLE)
        self._limits = declare_parameters(node, RobotLimits)
        self._clock, self._inputs, self._odometry, self._timeline = node.get_clock(), inputs, odometry, timeline
        self._scans = ScanInput(node, transforms, inputs.frame_id) if self.parameters.use_scan else None
        self._output = create_drive_output(
            node, self.parameters.output, inputs.frame_id, odometry, self._limits.stop_distance_m
        )
        self._lock = threading.RLock()
        self._goal = _Goal(self.parameters.voice, keep_following=True) if self.parameters.voice else None
        self._applied_goal: _Goal | None = None  # the goal whose target the follower has
        self._audio_received_s, self._published_step = -math.inf, 0
        self._status_publisher = node.create_publisher(FollowStatus, "earwise/follow_status", 10)
        self._arrival_publisher = node.create_publisher(Bool, "earwise/arrived", 1)
        node.create_service(Trigger, "earwise/stop", self._handle_stop)
        ActionServer(node, Follow, "earwise/follow", self._execute_goal, cancel_callback=self._handle_cancel)

    @contextmanager
    def guard_output(self) -> Iterator[None]:
        """Stop the robot whenever `process` is not called in time, and on exit."""
        try:
            with start_watchdog(self._publish_command, self._inputs.input_timeout_s) as self._publish_and_reset:
                try:
                    yield
                finally:
                    self._end_goal(self._goal, "the node is shutting down")
        finally:
            self._output.publish_stop()
            self._output.publisher.wait_for_all_acked(_ACK_TIMEOUT)

    def start_stream(self, array: MicArray, rate_hz: int, options: dict[str, Any]) -> None:
        """Create the follower. `options` are the keyword arguments of `Localizer`."""
        options = {name: value for name, value in options.items() if name != "talkers"}
        options |= {"robot": self._limits, "policy": self.parameters.policy or None}
        follower = Follower(array, rate_hz, voice=self.parameters.voice or None, **options)  # validates the voice
        follower.set_target(None)  # the current goal sets it
        self.follower = follower

    def process(self, block: AudioBlock, reference: np.ndarray | None) -> None:
        self._apply_goal()
        self._audio_received_s, odometry = block.received_s, self._odometry.latest
        velocity = (0.0, 0.0) if self._is_stale(odometry.received_s) else (odometry.speed_mps, odometry.turn_dps)
        scan = self._scans.latest if self._scans else None
        command = self.follower.step(block.samples, *velocity, scan=scan, reference=reference)
        if (step := int(self._timeline.duration_s / _PUBLISH_PERIOD_S + 1e-6)) > self._published_step:
            self._published_step = step
            self._publish_and_reset(command, self.follower.belief)

    def _apply_goal(self) -> None:
        if (goal := self._goal) is self._applied_goal:
            return
        self.follower.set_target(None)
        try:
            if goal:
                self.follower.set_target(self._convert_target(goal.target))
        except InputError as error:
            self._end_goal(goal, str(error))
        self._applied_goal = goal

    def _convert_target(self, target: str | UtteranceMessage) -> str | Utterance:
        if isinstance(target, str):
            return target
        if not 0 <= target.duration < math.inf:
            raise InputError(f"utterance.duration is {target.duration}; expected a finite number of seconds")
        if target.header.frame_id not in ("", self._inputs.frame_id):
            raise InputError(
                f"the utterance is in frame {target.header.frame_id!r}; expected {self._inputs.frame_id!r}"
            )
        start_s = self._timeline.compute_time_s(get_stamp_ns(target.header))
        azimuth_deg, audio = math.degrees(target.azimuth), np.array(target.audio, np.float32)
        end_s = start_s + target.duration
        return Utterance(target.track, start_s, end_s, azimuth_deg, target.speech, target.voice or None, audio)

    def _is_stale(self, received_s: float) -> bool:
        return time.monotonic() - received_s >= self._inputs.input_timeout_s

    def _find_missing_inputs(self) -> list[str]:
        received_s = {"audio": self._audio_received_s, "odom": self._odometry.latest.received_s}
        if self._scans:
            received_s["scan"] = self._scans.received_s
        return [name for name, time_s in received_s.items() if self._is_stale(time_s)]

    def _publish_command(self, command: Command, belief: Belief | None) -> None:
        with self._lock:
            goal, missing_inputs = self._goal, self._find_missing_inputs()
            if goal is not self._applied_goal:
                command, belief = Command(), None
            if missing_inputs:
                command = Command(state=FollowState.BLOCKED)
            if goal and missing_inputs:
                self._output.publish_stop()
            elif goal:  # an idle node leaves cmd_vel to other publishers
                self._output.publish_command(command, belief)
            self.status = self._create_status(command.state.value if goal else FollowStatus.IDLE, belief)
            self.status.missing_inputs = missing_inputs
            self._status_publisher.publish(self.status)
            self._arrival_publisher.publish(Bool(data=bool(command.arrived)))
            if goal and goal.handle:
                goal.handle.publish_feedback(Follow.Feedback(status=self.status))
            if goal and command.arrived and not goal.keep_following:
                self._end_goal(goal, "arrived", has_arrived=True)

    def _create_status(self, state: str, belief: Belief | None) -> FollowStatus:
        status = FollowStatus(header=create_header(self._clock.now().nanoseconds, self._inputs.frame_id), state=state)
        if belief:
            position_m = cmath.rect(belief.range_m, math.radians(belief.azimuth_deg))
            status.position, status.probability = Point(x=position_m.real, y=position_m.imag), float(belief.sureness)
        return status

    def _end_goal(self, goal: _Goal | None, message: str, *, has_arrived: bool = False) -> bool:
        """Stop the robot and complete `goal`, if it is the current one. Return whether it was."""
        with self._lock:
            if goal is None or goal is not self._goal:
                return False
            self._goal = None
            self._output.publish_stop()
            goal.outcome.set_result((has_arrived, message))
            return True

    async def _execute_goal(self, handle: ServerGoalHandle) -> Follow.Result:
        request, has_arrived = handle.request, False
        if handle.is_cancel_requested:
            message = "canceled"
        elif bool(request.voice) == bool(request.utterance.audio):
            message = "the goal must have either voice or utterance.audio"
        else:
            goal = _Goal(request.voice or request.utterance, request.keep_following, handle)
            with self._lock:
                self._end_goal(self._goal, "replaced by a new goal")
                self._goal = goal
            has_arrived, message = await goal.outcome
        if has_arrived:
            handle.succeed()
        elif handle.is_cancel_requested:
            handle.canceled()
        else:
            handle.abort()
        return Follow.Result(message=message)

    def _handle_cancel(self, handle: ServerGoalHandle) -> CancelResponse:
        if (goal := self._goal) and goal.handle is handle:
            self._end_goal(goal, "canceled")
        return CancelResponse.ACCEPT

    def _handle_stop(self, _request: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        was_following = self._end_goal(self._goal, "stopped by earwise/stop")
        response.success, response.message = True, "stopped" if was_following else "was not following"
        return response
