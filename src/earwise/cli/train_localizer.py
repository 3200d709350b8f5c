"""Train a localizer on rooms simulated during training: for any array, or with --array for that array only.

After an interruption, the same command resumes from its last checkpoint. --network selects one of the networks of
He, Motlicek and Odobez; those require --array and, on a CPU, a --width of 0.25 or less.

Examples:
  earwise train localizer --array pepper --network multitask --width 0.25 --out pepper.onnx
  earwise train localizer --voices LibriSpeech/train-clean-100 --array my-robot.json --out my-robot.onnx
"""

import argparse
import math
from pathlib import Path

from earwise.cli.options.common import add_array_arguments, add_count_argument, add_seed_argument, load_array_from_args
from earwise.cli.options.corpus import add_training_corpus_arguments, open_training_corpus_indexes
from earwise.cli.options.training import add_device_argument, add_width_argument, open_distributed_context
from earwise.datasets.source_corpus import SourceCorpus
from earwise.errors import InputError, require_extra
from earwise.localization.idiap.config import NETWORKS, IdiapConfig
from earwise.utils.atomic_files import check_writable
from earwise.utils.output_kinds import OutputKind


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="output model")
    add_training_corpus_arguments(parser)
    add_count_argument(parser, "--updates", "gradient updates", 13_000)
    add_count_argument(parser, "--speech-updates", "gradient updates of the speech classifier", "half of --updates")
    parser.add_argument("--initial-model", type=Path, metavar="FILE", help="the model to fine-tune")
    add_seed_argument(parser)
    add_device_argument(parser)
    add_array_arguments(parser, required=False)
    group = parser.add_argument_group("the networks of He, Motlicek and Odobez")
    group.add_argument("--network", choices=NETWORKS, help="default: Earwise's own network")
    add_width_argument(group)
    group.add_argument("--raw-stft", action="store_true", help="use the published input, which converges much slower")
    group.add_argument("--end-to-end", action="store_true", help="skip pretraining of the first stage")


def run(args: argparse.Namespace) -> None:
    array = load_array_from_args(args) if args.array else None
    if args.network and array is None:
        raise InputError(f"--network {args.network} is specific to one array; name it with --array")
    if not args.network and (args.width or args.end_to_end or args.raw_stft):
        raise InputError("--width, --end-to-end and --raw-stft apply to the published networks; add --network")
    if args.initial_model and (args.width or args.raw_stft):
        raise InputError("--initial-model determines the width and the input; omit --width and --raw-stft")
    if args.network and args.speech_updates:
        raise InputError("--speech-updates applies to Earwise's own network; omit it or --network")
    voices, sounds = open_training_corpus_indexes(args)
    check_writable(args.out, OutputKind.LOCALIZER_MODEL, [args.initial_model])
    with require_extra("train"):
        from earwise.training.idiap.train import train_idiap
        from earwise.training.localization.train import TrainingConfig, train_localizer

    with open_distributed_context(args) as context:
        corpus = SourceCorpus.load(voices, sounds)
        if args.network and array:
            config = IdiapConfig(args.network, array, args.width or 1.0, args.raw_stft)
            options = {"end_to_end": args.end_to_end, "seed": args.seed, "initial_model": args.initial_model}
            train_idiap(corpus, config, args.updates, args.out, context=context, **options)
        else:
            speech_updates = args.speech_updates or math.ceil(args.updates / 2)
            training_config = TrainingConfig(args.updates, speech_updates, args.seed)
            train_localizer(corpus, array, training_config, args.out, context, args.initial_model)
    if context.is_main:
        print(args.out)
