"""Evaluate a localizer on a dataset: a directory in which each NAME.wav has its labels in NAME.csv.

The label columns are start_s,end_s,source,azimuth_deg,kind, and optionally elevation_deg. 'earwise record' and
'earwise simulate' write such directories. SSLR, DCASE and LOCATA data are read without conversion; for LOCATA,
--array selects benchmark2, dicit, dummy or eigenmike.

Examples:
  earwise evaluate localizer office --array respeaker-usb --plot office.png
  earwise evaluate localizer office --predictions results
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from earwise.cli.options.common import add_array_arguments, load_array_from_args, parse_finite_float
from earwise.cli.options.localizer import add_localizer_arguments, create_localizer_config
from earwise.cli.text_table import print_table
from earwise.datasets.dataset import ARRAY_NAME, open_dataset_with_array
from earwise.dsp.stft import SAMPLE_RATE_HZ
from earwise.errors import InputError
from earwise.evaluation.dataset_evaluation import create_file_predictor, create_stream_predictor, evaluate_recordings
from earwise.evaluation.metrics import TOLERANCE_DEG, Metrics
from earwise.reports.plots import check_plot_path, write_precision_recall


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path, metavar="DATASET", help=f"without --array, its {ARRAY_NAME} is used")
    parser.add_argument(
        "--tolerance",
        type=parse_finite_float,
        default=TOLERANCE_DEG,
        metavar="DEG",
        help="maximum azimuth error of a correct detection (default: %(default)g)",
    )
    parser.add_argument(
        "--predictions", type=Path, metavar="DIR", help="score NAME.jsonl or NAME.csv (also DCASE) from any system"
    )
    parser.add_argument(
        "--speech-classes",
        type=int,
        nargs="+",
        metavar="N",
        help="the DCASE classes that are speech, for speech metrics",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="plot precision against recall (.png, .svg or .pdf)")
    add_array_arguments(parser, required=False)
    add_localizer_arguments(parser)


def run(args: argparse.Namespace) -> None:
    if not 0 < args.tolerance <= 180:
        raise InputError(f"--tolerance is {args.tolerance:g}; expected degrees above 0 and up to 180")
    recordings, args.array = open_dataset_with_array(args.dataset, args.array, args.speech_classes)
    # A device that is not yet adapted can resemble a wrong channel order, and must still get its score.
    array, config = load_array_from_args(args), replace(create_localizer_config(args), check_order=False)
    if args.plot:
        check_plot_path(args.plot)
    if args.predictions:
        if args.model or args.noise or args.threshold is not None or args.method != "network":
            raise InputError("--predictions runs no localizer; omit --model, --method, --threshold and --noise")
        predictor, method, threshold = create_file_predictor(args.predictions), "predictions", None
    else:
        localizer = config.create_localizer(array, SAMPLE_RATE_HZ)
        predictor = create_stream_predictor(partial(config.create_localizer, array, curves=True))
        array, method, threshold = localizer.array, args.method, localizer.threshold
    accumulator = evaluate_recordings(recordings, array, predictor, args.tolerance)
    metrics = {"format_version": 1, "method": method, "threshold": threshold} | accumulator.compute_metrics()
    if not metrics["frames"]:
        raise InputError(f"no frame of {args.dataset} has every source clearly on or off; labels need to last 0.2 s")
    if args.json:
        print(json.dumps(metrics))
    else:
        print_table(_format_rows(metrics), "<<")
    if args.plot:
        write_precision_recall(args.plot, accumulator, f"{args.dataset.resolve().name}: {method}")


def _format_rows(metrics: Metrics) -> Iterator[tuple[str, str]]:
    yield "Frames", f"{metrics['frames']} scored, {metrics['frames_left_out']} excluded at label boundaries"
    threshold = "" if metrics["threshold"] is None else f", threshold {metrics['threshold']:g}"
    yield "Method", f"{metrics['method']}{threshold}, tolerance {metrics['tolerance_deg']:g}°"
    if metrics["unknown_count"]:
        yield "Localization, count unknown", _format_detection(metrics["unknown_count"])
    if known := metrics["known_count"]:
        by_count = {f"- {count} simultaneous": errors for count, errors in known["by_count"].items()}
        for name, errors in ({"Localization, count known": known} | by_count).items():
            yield name, f"accuracy {errors['accuracy']:.3f}, mean error {errors['mae_deg']:.1f}°"
    yield "Source count accuracy", f"{metrics['count_accuracy']:.1%} of frames"
    if metrics["identity_switches"] is not None:
        yield "Identity switches", str(metrics["identity_switches"])
    if metrics["false_alarms"] is not None:
        yield "False alarms", f"{metrics['false_alarms']:.2%} of silent frames"
    if metrics["front_back"] is not None:
        yield "Front/back accuracy", f"{metrics['front_back']:.1%} of frames with a detected source"
    if metrics["speech_accuracy"] is not None:
        detected = metrics["speech_accuracy_of_found"]
        suffix = "" if detected is None else f", {detected:.3f} on detected sources"
        yield "Speech classification", f"accuracy {metrics['speech_accuracy']:.3f} at the true directions{suffix}"
    if metrics["speech_localization"]:
        yield "Speech localization", _format_detection(metrics["speech_localization"])
    if elevation := metrics["elevation"]:
        baseline = (
            f"a constant {elevation['constant_guess_deg']:.0f}° gives {elevation['constant_guess_error_deg']:.1f}°"
        )
        yield "Elevation", f"median error {elevation['median_error_deg']:.1f}° ({baseline})"


def _format_detection(metrics: Metrics) -> str:
    return (
        f"F1 {metrics['f1']:.3f}, precision {metrics['precision'] or 0:.3f}, recall {metrics['recall']:.3f} "
        f"(raw peaks: best F1 {metrics['best_f1']:.3f} at threshold {metrics['best_threshold']:g})"
    )
