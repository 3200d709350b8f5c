"""Fit the follower's constants on recorded episodes of the furnished world, with the real localizer and encoder.

    python scripts/fit_follower.py record episodes.pickle --voices VOICES --sounds SOUNDS
    python scripts/fit_follower.py evidence episodes.pickle
    python scripts/fit_follower.py filter episodes.pickle voice_weight=0.5 stationary_weight=0.2,unrest_weight=1

`evidence` fits the calibration of `TargetSelectionConfig`, and prints the error rates of each confirmation threshold.
`filter` scores changes to `ParticleFilterConfig` and `ScanFusionConfig` by the log probability of the target's true
position. Use validation voices, never test voices. Record again after a change of the localizer or the encoder.
"""

import argparse
import pickle
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import optimize

from earwise import Command, InputError, LaserScan, Localizer, RobotLimits, Voiceprints
from earwise.acoustics.streaming_renderer import BLOCK_SAMPLES
from earwise.arrays.loading import load_array
from earwise.navigation.following.behavior import BehaviorConfig, FollowBehavior, PerceptionStep
from earwise.navigation.following.laser_scan import ProjectedScan
from earwise.navigation.following.odometry_fusion import OdometryFusion
from earwise.navigation.following.particle_filter import FREE_PARTICLE_COUNT, WEIGHT, SpeakerParticleFilter
from earwise.navigation.following.robot_model import CONTROL_PERIOD_S
from earwise.navigation.following.safety import limit_velocity
from earwise.navigation.following.scan_fusion import ScanFusion, ScanFusionConfig
from earwise.navigation.following.scan_navigation import ScanMap, steer_to_goal
from earwise.navigation.following.simulation.furnished_world import FurnishedPopulationConfig, FurnishedWorld
from earwise.navigation.following.simulation.motor_noise import MotorNoiseRenderer
from earwise.navigation.following.simulation.source_playback import SourceAudioCache
from earwise.navigation.following.target_selection import TargetSelector

POPULATIONS = {
    "furnished": FurnishedPopulationConfig(furniture=7),
    "crowd": FurnishedPopulationConfig(talkers=6, other_sounds=2, silent_people=0, furniture=4),
    "walking": FurnishedPopulationConfig(walking=1.0, silent_people=0, furniture=4),
    "called": FurnishedPopulationConfig(talkers=2, target_extra_pause_s=10.0),
}
STANDING_STEPS, DRIVING_STEPS = 188, 25
LIMITS, CONFIG, ENCODER = RobotLimits(), BehaviorConfig(), Voiceprints().encoder


@dataclass
class Episode:
    population: str
    names: list[str]  # of the sources, the target first
    reference: np.ndarray
    steps: list[tuple[PerceptionStep, LaserScan, np.ndarray]]  # with the true source positions in the odometry frame


def record_episode(population, seed, array, voices, sounds):
    """The robot stands, and then drives to the true position of the target."""
    world = FurnishedWorld(1, POPULATIONS[population])
    world.seed([seed])
    world.reset(0)
    renderer = MotorNoiseRenderer(world, array, voices, sounds)
    reference = Voiceprints().embed_clips(renderer.reset(0))
    episode = Episode(population, renderer.source_names[0], reference, [])
    fusion, scan_map = (
        OdometryFusion(Localizer(array, talkers=True), ENCODER.embedding_size),
        ScanMap(LIMITS, CONFIG.safety),
    )
    audio, command = np.zeros((1, BLOCK_SAMPLES, array.mic_count), np.float32), Command()
    for step in range(STANDING_STEPS + DRIVING_STEPS):
        velocity = world.step(command.action[None].astype(float))[1][0]
        renderer.render_block(np.arange(1), audio)
        ((perception, _),) = fusion.push(audio[0], *velocity.tolist())
        robot, scan = perception.robot, world.render_scan(0)
        rotation = np.exp(1j * np.radians(robot.heading_deg - world.headings_deg[0]))
        sources_m = robot.position_m + rotation * (world.source_positions_m[0] - world.robot_positions_m[0])
        episode.steps.append((perception, scan, sources_m))
        if step >= STANDING_STEPS:
            scan_map.update(ProjectedScan(scan, robot, LIMITS.radius_m))
            discs = scan_map.compute_keep_out_discs(robot.time_s)
            steering = steer_to_goal(
                scan_map.grid, discs, robot, complex(sources_m[0]), LIMITS.stop_distance_m, LIMITS
            ) or (0.0, 0.0)
            command = Command(*limit_velocity(*steering, command, robot, discs, LIMITS))
    return episode


def record_episodes(args):
    array, episodes = load_array(args.array), []
    voices, sounds = SourceAudioCache(args.voices, args.speakers), SourceAudioCache(args.sounds)
    for seed in range(args.episodes):
        try:
            episodes.append(record_episode(list(POPULATIONS)[seed % len(POPULATIONS)], seed, array, voices, sounds))
        except InputError as error:
            print(f"episode {seed} is skipped: {error}")
        args.file.write_bytes(pickle.dumps(episodes))


def collect_trials(episodes):
    """Score each speaker of the standing robot against every episode's reference. Return one row for each score."""
    references, rows = np.array([episode.reference for episode in episodes]), []
    for index, episode in enumerate(episodes):
        behavior = FollowBehavior(ENCODER.embedding_size, ENCODER.compute_log_odds, None, LIMITS)
        is_absent = np.array([other.names[0] not in episode.names for other in episodes])
        columns = np.append(index, np.flatnonzero(is_absent))
        for step, (perception, scan, sources_m) in enumerate(episode.steps[:STANDING_STEPS]):
            behavior.add_scan(scan, perception.robot)
            behavior.step(perception)
            particle_filter = behavior.particle_filter
            speakers = particle_filter.speakers[0]
            speakers["is_retained"] = speakers["peak_score"] > CONFIG.selection.existence_score
            if step % 2:
                continue
            log_ratios = ENCODER.compute_log_odds(particle_filter.embeddings[0], references[columns])
            log_priors = behavior.selector.compute_log_priors(speakers)
            for slot in np.flatnonzero(speakers["score"]):
                errors_rad = np.abs(
                    np.angle(particle_filter.samples_m[0, slot, :, None] / sources_m[: len(episode.names)])
                )
                is_target = np.median(errors_rad, axis=0).argmin() == 0
                shared = index, step * CONTROL_PERIOD_S, speakers["frame_count"][slot], log_priors[slot]
                trials = np.column_stack([np.tile(shared, (len(columns), 1)), columns, log_ratios[slot]])
                rows.append(trials[0 if is_target else 1 :])
    return np.vstack(rows).T


def fit_evidence(args):
    episodes = pickle.loads(args.file.read_bytes())
    episode_indices, times_s, frame_counts, log_priors, reference_indices, log_ratios = collect_trials(episodes)
    is_target, is_established = episode_indices == reference_indices, log_priors > np.log(0.5)
    names = ["short_scale", "long_scale", "short_offset", "long_offset"]

    def calibrate(values):
        selector = TargetSelector(1, replace(CONFIG.selection, **dict(zip(names, values, strict=True))))
        return selector.calibrate_log_ratios(log_ratios, frame_counts)

    def compute_loss(values):  # cross-entropy at a prior near the operating point
        log_odds, prior = calibrate(values) - 3, 1 / (1 + np.exp(3))
        misses = np.logaddexp(0, -log_odds[is_target & is_established]).mean()
        return 100 * (prior * misses + (1 - prior) * np.logaddexp(0, log_odds[~is_target & is_established]).mean())

    current = [getattr(CONFIG.selection, name) for name in names]
    fitted = optimize.minimize(compute_loss, current, tol=1e-3).x
    pairs, pair_indices = np.unique(episode_indices * len(episodes) + reference_indices, return_inverse=True)
    pair_episodes, pair_references = np.divmod(pairs.astype(int), len(episodes))
    for values in (current, fitted):
        print(dict(zip(names, np.round(values, 2).tolist(), strict=True)), f"loss {compute_loss(values):.3f}")
        evidence = calibrate(values) + log_priors
        for threshold in np.arange(0.5, 4.1, 0.5):
            first_s = np.full(len(pairs), np.inf)
            np.minimum.at(first_s, pair_indices[evidence > threshold], times_s[evidence > threshold])
            cells = []
            for population in POPULATIONS:
                is_member = np.array([episode.population == population for episode in episodes])
                delays_s = first_s[is_member[pair_episodes] & (pair_episodes == pair_references)]
                false_rate = np.isfinite(first_s[is_member[pair_episodes] & (pair_episodes != pair_references)]).mean()
                hit_rate = np.isfinite(delays_s).sum() / is_member.sum()
                cells.append(f"{population} {hit_rate:.2f} in {np.median(delays_s):4.1f} s, false {false_rate:.3f}")
            print(f"  {threshold:.1f}:", " | ".join(cells))


def apply_changes(config, changes):
    return replace(config, **{name: value for name, value in changes.items() if hasattr(config, name)})


def score_filters(args):
    """All candidates run side by side on one scan map."""
    episodes = pickle.loads(args.file.read_bytes())
    pairs = [[], *([change.split("=") for change in text.split(",")] for text in args.changes)]
    candidates = [{name: float(value) for name, value in changes} for changes in pairs]
    probabilities = np.zeros((len(candidates), len(episodes), STANDING_STEPS + DRIVING_STEPS))
    for index, episode in enumerate(episodes):
        scan_map = ScanMap(LIMITS, CONFIG.safety)
        filters = [
            SpeakerParticleFilter(1, ENCODER.embedding_size, apply_changes(CONFIG.scan_filter, c)) for c in candidates
        ]
        fusions = [ScanFusion(apply_changes(ScanFusionConfig(), changes)) for changes in candidates]
        selectors = [TargetSelector(1, apply_changes(CONFIG.selection, changes)) for changes in candidates]
        for step, ((robot, detections, embeddings, recent), scan, sources_m) in enumerate(episode.steps):
            scan_map.update(projected := ProjectedScan(scan, robot, LIMITS.radius_m))
            for row, (particle_filter, fusion, selector) in enumerate(zip(filters, fusions, selectors, strict=True)):
                sums, counts = particle_filter.embeddings[0], np.array([len(detections)])
                particle_filter.update(
                    detections[None], embeddings[None], ENCODER.compute_log_odds(recent, sums)[None], counts
                )
                fusion.update_anchors(scan_map.tracker)
                fusion.update_weights(particle_filter, scan_map.grid, projected, True)
                particle_filter.resample()
                anchored = particle_filter.particles[:, :, WEIGHT, FREE_PARTICLE_COUNT:].sum(axis=2)
                log_ratios = ENCODER.compute_log_odds(sums, episode.reference[None]).T
                selector.update(particle_filter.speakers, log_ratios, anchored)
                is_near = np.abs(particle_filter.samples_m[0] - sources_m[0]) < CONFIG.mode_radius_m
                probabilities[row, index, step] = selector.probabilities[0] @ is_near.mean(axis=1)
    scores = np.log(0.02 + probabilities[..., 20:]).mean(axis=2)
    for text, row, final in zip(["current", *args.changes], scores, probabilities[..., -1], strict=True):
        error = (row - scores[0]).std() / np.sqrt(len(row))
        print(f"{row.mean():.3f} +- {error:.3f}, final probability {final.mean():.3f}: {text}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = {"record": record_episodes, "evidence": fit_evidence, "filter": score_filters}
    parser.add_argument("command", choices=commands)
    parser.add_argument("file", type=Path, help="a pickle that `record` writes; load only your own")
    parser.add_argument("changes", nargs="*", help="for `filter`: NAME=VALUE[,NAME=VALUE...] of each candidate")
    parser.add_argument("--voices", type=Path)
    parser.add_argument("--speakers", nargs="+")
    parser.add_argument("--sounds", type=Path)
    parser.add_argument("--array", default="respeaker-usb")
    parser.add_argument("--episodes", type=int, default=80)
    arguments = parser.parse_args()
    commands[arguments.command](arguments)
