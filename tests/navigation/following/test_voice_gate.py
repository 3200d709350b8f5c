import numpy as np
import pytest

from earwise import RobotLimits
from earwise.navigation.following.robot_model import CONTROL_PERIOD_S, RobotState
from earwise.navigation.following.voice_gate import VoiceGate, VoiceGateConfig

LIMITS, TARGET_SAMPLES_M = RobotLimits(), np.linspace(2, 4, 64) + 0j
MIN_SPEED_MPS = VoiceGateConfig.min_speed_mps


def update_gate(gate, log_ratio, bearing_deg=0.0, speed_mps=0.0):
    gate.update(RobotState(speed_mps=speed_mps), np.radians([bearing_deg]), np.array([log_ratio]), TARGET_SAMPLES_M)


@pytest.mark.parametrize(("log_ratio", "bearing_deg", "is_match"), [(5, 0, True), (0, 0, False), (5, 90, False)])
def test_only_the_targets_voice_from_their_direction_permits_speed(log_ratio, bearing_deg, is_match):
    update_gate(gate := VoiceGate(), log_ratio, bearing_deg)
    assert (gate.compute_max_speed(LIMITS) > MIN_SPEED_MPS) == is_match


def test_robot_covers_a_quarter_of_the_range_while_another_voice_continues():
    update_gate(gate := VoiceGate(), 5)
    distance_m = 0
    while (speed_mps := gate.compute_max_speed(LIMITS)) > MIN_SPEED_MPS:
        update_gate(gate, 0, speed_mps=speed_mps)
        distance_m += speed_mps * CONTROL_PERIOD_S
    assert distance_m == pytest.approx(0.25 * 2.2, abs=0.05)


def test_arrival_waits_for_a_match_until_the_timeout():
    update_gate(gate := VoiceGate(), 5)
    is_allowed = []
    for _ in range(40):
        update_gate(gate, 0)
        is_allowed.append(gate.allows_arrival)
    assert is_allowed == [True] * 4 + [False] * 27 + [True] * 9
