"""Runs `earwise.Pipeline`, and publishes its results."""

import logging
from contextlib import ExitStack
from typing import Any

import numpy as np
from rclpy.node import Node
from std_msgs.msg import Header

from earwise.arrays.geometry import MicArray
from earwise.pipeline.pipeline import Pipeline, PipelineResult
from earwise.transcription.transcriber import Transcriber
from earwise_ros.audio_topic import AudioBlock
from earwise_ros.parameters import ModelParameters
from earwise_ros.source_publisher import SourcePublisher
from earwise_ros.stamps import AudioTimeline, create_header

logger = logging.getLogger("earwise.ros")


class Listener:
    def __init__(
        self, node: Node, parameters: ModelParameters, frame_id: str, timeline: AudioTimeline, resources: ExitStack
    ) -> None:
        self._frame_id, self._timeline = frame_id, timeline
        self._transcriber = self._voices = None
        if parameters.transcribe:
            transcriber = Transcriber(parameters.transcribe, language=parameters.language or None)
            self._transcriber = resources.enter_context(transcriber)
        self._sources = SourcePublisher(node)
        try:
            from earwise_ros.voice_publisher import VoicePublisher

            self._voices = VoicePublisher(node)
        except ImportError as error:
            logger.info("the REP-155 topics are not published: %s", error)

    def start_stream(self, array: MicArray, origin_m: np.ndarray, rate_hz: int, options: dict[str, Any]) -> None:
        """Create the pipeline. `options` are the keyword arguments of `Localizer`."""
        self._sources.origin_m = origin_m
        self.pipeline = Pipeline(array, rate_hz, **options)

    def process(self, block: AudioBlock, heading_deg: float, reference: np.ndarray | None) -> None:
        self.publish_result(self.pipeline.process(block.samples, heading_deg, reference))

    def publish_result(self, result: PipelineResult) -> None:
        """Publish `result`, and the transcripts that have been completed."""
        for frame in result.frames:
            header = self._create_header(frame.time_s)
            self._sources.publish_frame(frame, header)
            if self._voices:
                self._voices.publish_frame(frame, header)
        if self._voices:
            for chunk in result.chunks:
                self._voices.publish_chunk(chunk)
        for utterance in self._transcriber.process(result.utterances) if self._transcriber else result.utterances:
            header = self._create_header(utterance.start_s)
            self._sources.publish_utterance(utterance, header)
            if self._voices:
                self._voices.publish_utterance(utterance, header)

    def _create_header(self, time_s: float) -> Header:
        return create_header(self._timeline.compute_stamp_ns(time_s), self._frame_id)
