"""Time Earwise beside its peers, and print a Markdown table of medians with their ranges.

make bench                          # the default groups
make bench CASES="localizer ppo"    # only these; CASES=all adds the slow ones
"""

import argparse
import sys
import time
from collections.abc import Sequence
from contextlib import chdir
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.speed import commands, inputs, navigation, perception, ppo
from benchmarks.speed.harness import TIME_UNITS, Row

DEFAULT_GROUPS = (
    perception.benchmark_localizer,
    perception.benchmark_pipeline,
    perception.benchmark_voiceprints,
    perception.benchmark_reading,
    perception.benchmark_idiap,
    navigation.benchmark_rooms,
    navigation.benchmark_speakers,
    navigation.benchmark_following,
    ppo.benchmark_ppo,
    commands.benchmark_start,
    commands.benchmark_locate,
    commands.benchmark_many,
    commands.benchmark_recordings,
    commands.benchmark_live,
    commands.benchmark_datasets,
    commands.benchmark_evaluation,
    commands.benchmark_training,
    commands.benchmark_adaptation,
    commands.benchmark_corpora,
)
SLOW_GROUPS = (
    perception.benchmark_slowest_frame,
    commands.benchmark_ranks,
    commands.benchmark_corpus_training,
    commands.benchmark_long_trainings,
)
GROUPS = {group.__name__.removeprefix("benchmark_"): group for group in DEFAULT_GROUPS + SLOW_GROUPS}
HEADER = "| Case | Earwise | Peak MB | Peer | Peer result | Peer peak MB | Speedup |\n" + "|---" * 7 + "|"


def format_number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.10g}"


def format_spread(values: Sequence[float]) -> str:
    """Return the median, with the range if there are several values."""
    spread = f" ({format_number(min(values))}-{format_number(max(values))})" if len(values) > 1 else ""
    return format_number(median(values)) + spread


def format_cells(repeats: Sequence[Row]) -> list[str]:
    """Summarize the repeats of one case. A speedup compares measurements of the same repeat."""
    first = repeats[0]
    values, peaks_mb = zip(*(row.result for row in repeats), strict=True)
    columns = [first.case, f"{format_spread(values)} {first.unit}", f"{median(peaks_mb):,.0f}"]
    if first.peer_result is None:
        return [*columns, "", "", "", ""]
    peer_values, peer_peaks_mb = zip(*(row.peer_result for row in repeats), strict=True)
    exponent = -1 if first.unit in TIME_UNITS else 1
    speedups = [(value / peer_value) ** exponent for value, peer_value in zip(values, peer_values, strict=True)]
    return [
        *columns,
        first.peer_name,
        format_spread(peer_values),
        f"{median(peer_peaks_mb):,.0f}",
        format_spread(speedups),
    ]


def run_group(name: str) -> list[Row]:
    """Run a group in a new directory, since commands refuse to replace some outputs."""
    for write_input in (inputs.write_recording, inputs.write_voice_clip, inputs.write_corpus):
        write_input.cache_clear()
    with TemporaryDirectory(prefix="earwise-bench-") as directory, chdir(directory):
        return list(GROUPS[name]())


def main() -> int:
    parser = argparse.ArgumentParser("make bench", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("groups", nargs="*", metavar="CASES", help=f"from: all, {', '.join(GROUPS)}")
    parser.add_argument("--repeats", type=int, default=3, help="default: %(default)s")
    args = parser.parse_args()
    names = args.groups or [name for name, group in GROUPS.items() if group in DEFAULT_GROUPS]
    if unknown := set(names) - {"all", *GROUPS}:
        parser.error(f"there is no group {min(unknown)!r}; choose from all, {', '.join(GROUPS)}")
    status = 0
    print(HEADER)
    for name in GROUPS if "all" in names else dict.fromkeys(names):
        start_s = time.monotonic()
        try:
            # Repeating the whole group interleaves Earwise and its peers, so drifting load affects both.
            for repeats in zip(*(run_group(name) for _ in range(args.repeats)), strict=True):
                print(f"| {' | '.join(format_cells(repeats))} |", flush=True)
        except RuntimeError as error:
            print(error, file=sys.stderr)
            status = 1
        print(f"{name} took {time.monotonic() - start_s:.0f} s", file=sys.stderr)
    return status


sys.exit(main())
