"""Parameters of echo cancellation."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EchoConfig:
    """A field named `*_noise` is the process noise of a Kalman filter, per block."""

    # Delay search and supervision. A gain is the ratio of the output's power to the input's.
    max_delay_s: float = 0.32  # 250 ms of buffering, the acoustic path, and room for drift
    correlation_decay: float = 0.7  # per frame
    min_z_score: float = 9.5  # unrelated signals stay below this GCC-PHAT peak
    precursor_s: float = 0.003  # the filter starts this long before the strongest arrival
    delay_tolerance_s: float = 0.002  # a larger change of the delay replaces the filter
    reset_z_score: float = 12.0  # an output that correlates this well with the reference indicates a path change,
    min_reset_gain: float = 0.2  # unless the gain is below this
    max_reset_variance: float = 0.3  # relative to the power of the response
    divergence_z_score: float = 20.0  # above this and the next, the filter has diverged, and is replaced
    min_divergence_gain: float = 0.5
    max_gain: float = 2.0  # a frame with a higher gain is passed unchanged
    min_harmful_gain: float = 1.01
    max_harmful_s: float = 0.8  # of such gains since the echo was last detected, after which the filter is discarded
    offset_frames: int = 100  # the time constant of the DC offsets
    # Room response
    filter_length_s: float = 0.24
    pre_emphasis: float = 0.8
    max_path_gain: float = 1e6
    prior_scale: float = 2.5  # the first partition's variance, relative to the observed power gain of the path
    tail_prior: float = 0.02  # the second partition's variance, relative to the first
    tail_prior_decay: float = 0.35  # for each further partition
    response_noise: float = 2e-6  # relative to the power of the response
    covariance_step: float = 0.5  # the fraction of each FFT that holds new samples
    smoothing_bins: int = 9
    iteration_threshold: float = 0.2  # a block is used twice while the mean Kalman gain exceeds this
    convergence_threshold: float = 0.15  # below this gain, every second block is skipped
    momentum_decay: float = 0.9  # of the mean gradient, per block
    min_correlation: float = 0.05  # of a gradient with the mean, above which the variances grow
    adaptation_rate: float = 3.0  # nepers per block and unit of correlation
    max_variance: float = 0.3  # up to which they grow, relative to the power of the response
    # Loudspeaker
    clipping_knots: tuple[float, ...] = (0.2, 0.35, 0.5)  # amplitudes at which the distortion's slope may change
    square_prior: float = 0.03  # the variances of the distortion's coefficients
    cube_prior: float = 0.3
    hinge_prior: float = 0.05
    gain_noise: float = 1e-4
    distortion_noise: float = 1e-4
    delay_noise: float = 1e-4  # in squared samples
    drift_prior_ppm: float = 100.0
    drift_noise_ppm: float = 0.2
    min_drift_ppm: float = 8.0
    max_state_variance: float = 0.3
    max_gain_transfer: float = 0.002  # per block, from the loudspeaker to the responses
    # Residual echo
    distortion_error: float = 0.1  # the unmodeled distortion's power, relative to the modeled one's
    distortion_spread: float = 0.03  # the fraction of the echo's mean power that may appear in any bin
    reverberation_decay: float = 0.7  # per hop
    envelope_frames: float = 25.0  # the time constant of the echo's mean spectrum and steering vector
    parallel_discount: float = 0.95  # of the power that has the loudspeaker's steering vector
    misalignment_margin: float = 1.5
    leakage_margin: float = 4.0
    leakage_quantile: float = 0.3
    leakage_step: float = 0.5  # nepers per hop
    initial_leakage: float = 0.01
    min_leakage: float = 1e-4
    max_leakage: float = 0.3
