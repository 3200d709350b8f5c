"""Train the speaker encoder on rooms simulated during training.

It needs hundreds of speakers, or preferably thousands. Every tenth is held out for score calibration. After an
interruption, the same command resumes from its last checkpoint. Use the result with `locate --voice-model`; existing
voiceprint files stay valid.

With --calibrate, the network of an existing model is kept and only its scores are calibrated again, on speakers that it
was not trained on. Give one --voices directory per corpus.

Examples:
  earwise train voices --voices LibriSpeech/train-clean-360 --out voices.onnx
  earwise train voices --calibrate voices.onnx --voices office/ visitors/ --out calibrated.onnx
"""

import argparse
from pathlib import Path

from earwise.cli.options.common import add_count_argument, add_seed_argument
from earwise.cli.options.corpus import add_training_corpus_arguments, open_training_corpus_indexes
from earwise.cli.options.training import add_device_argument, open_distributed_context
from earwise.datasets.source_corpus import SourceCorpus
from earwise.utils.atomic_files import check_writable
from earwise.utils.output_kinds import OutputKind


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="output model")
    add_training_corpus_arguments(parser)
    add_count_argument(parser, "--updates", "gradient updates", 6000)
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--initial-model", type=Path, metavar="FILE", help="the model to fine-tune")
    group.add_argument("--calibrate", type=Path, metavar="MODEL", help="calibrate this model instead of training")
    parser.add_argument("--teacher", type=Path, metavar="FILE", help="a pretrained ONNX speaker model to distill")
    add_seed_argument(parser)
    add_device_argument(parser)


def run(args: argparse.Namespace) -> None:
    voices, sounds = open_training_corpus_indexes(args)
    check_writable(args.out, OutputKind.VOICES_MODEL, [args.initial_model, args.teacher])
    with open_distributed_context(args) as context:
        from earwise.training.speaker_id.train import recalibrate_encoder, train_speaker_encoder

        if args.calibrate:
            corpora = [SourceCorpus.load([index], sounds) for index in voices]
            recalibrate_encoder(args.calibrate, corpora, args.out, args.seed)
        else:
            corpus = SourceCorpus.load(voices, sounds)
            train_speaker_encoder(corpus, args.updates, args.out, args.seed, context, args.initial_model, args.teacher)
    if context.is_main:
        print(args.out)
