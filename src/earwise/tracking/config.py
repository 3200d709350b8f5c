"""Parameters of tracking."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrackerConfig:
    # Track lifetime
    sustain_threshold_fraction: float = 0.8  # an active track continues on weaker peaks than are needed to start one
    timeout_per_hit_s: float = 1.0
    max_timeout_s: float = 20.0
    # Motion model
    measurement_std_deg: float = 4.0  # above the true error, because consecutive errors are correlated
    initial_velocity_std_dps: float = 10.0
    velocity_noise_dps: float = 1.5  # the standard deviation of the velocity's change in one second
    max_velocity_dps: float = 90.0
    maneuver_residual_deg: float = 9.0  # a larger residual raises the variances,
    maneuver_gain: float = 0.3  # by this fraction of its square
    max_coast_s: float = 3.5  # a silent source is assumed to keep its velocity for this long
    min_velocity_dps: float = 3.0  # a slower source counts as stationary
    # Association. A cost of 1 is a residual of `max_gate_deg`.
    initial_gate_deg: float = 13.0
    gate_growth_dps: float = 8.0
    max_gate_deg: float = 24.0
    inactive_cost: float = 0.1
    tentative_cost: float = 1.5  # divided by the square root of the track's hit count
    stop_cost: float = 0.5  # of assuming that a moving source stopped where it was last detected
    # Crossings
    min_crossing_velocity_dps: float = 7.0  # of one track relative to the other
    min_crossing_z_score: float = 2.5  # that velocity divided by its standard deviation
    merge_distance_deg: float = 12.0  # a source this close to a peak may be part of it
    merged_measurement_std_deg: float = 15.0
    max_occlusion_s: float = 2.5
    max_concurrent_pause_s: float = 0.6  # two tracks that are detected within this time are active together
    # Verification by speaker embeddings
    encounter_distance_deg: float = 15.0
    verification_s: float = 4.0  # after the two tracks separate
    swap_log_odds: float = 3.0
    embedding_decay: float = 0.99  # per detection
