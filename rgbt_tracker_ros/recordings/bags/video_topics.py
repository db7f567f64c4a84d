"""Decoding topics of video packets: `FFMPEGPacket`, Foxglove's `CompressedVideo`, and `CompressedImage` with H.264."""

from __future__ import annotations

import heapq
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from ...cameras.image import CameraImage
from ...core.errors import InputError
from ...core.frame import Camera
from ..recording import SkippedFrames
from ..video_frames import FrameConverter, import_av

log = logging.getLogger(__name__)

# A message names either its codec or its encoder, such as libx264 or hevc_nvenc.
_DECODERS = {r"[hx]\.?264": "h264", r"[hx]\.?265|hevc": "hevc", "vp9": "vp9", "vp8|libvpx": "vp8", "av1": "libdav1d"}
_MAX_REORDER_DEPTH = 16
"""The number of frames by which decoding order can differ from presentation order in H.264 and H.265."""


def get_encoding(message: Any) -> str:
    """Return the `encoding` or `format` field of `message`, which is an image or a video packet."""
    return str(getattr(message, "encoding", None) or getattr(message, "format", ""))


def find_decoder_name(message: Any) -> str | None:
    """Return the name of the FFmpeg decoder for `message`, or None if it names no known video codec."""
    codec = get_encoding(message).split(";")[0].lower()
    return next((name for pattern, name in _DECODERS.items() if re.search(pattern, codec)), None)


def sort_by_presentation(stamps_ns: Iterable[int]) -> Iterator[int]:
    """Yield the packet stamps `stamps_ns` in presentation order, which differs if the video has B-frames."""
    heap: list[int] = []
    for stamp_ns in stamps_ns:
        heapq.heappush(heap, stamp_ns)
        if len(heap) > _MAX_REORDER_DEPTH:
            yield heapq.heappop(heap)
    yield from sorted(heap)


class VideoTopicDecoder:
    """Decodes the packets of `camera` on `topic`, starting at any packet, into images in order of stamp.

    `first_message` names the codec. With `is_reference`, each undecodable packet produces a `SkippedFrames`.
    `is_after_seek` suppresses the warning about packets before the first key frame.
    """

    def __init__(self, camera: Camera, topic: str, first_message: Any, is_reference: bool, is_after_seek: bool) -> None:
        self._av = import_av()
        try:
            self._codec_context = self._av.CodecContext.create(find_decoder_name(first_message) or "", "r")
        except ValueError:
            raise InputError(
                f"{topic} is video marked {get_encoding(first_message)!r}, which cannot be decoded; "
                "H.264, H.265, VP8, VP9 and AV1 are supported if PyAV was built with them"
            ) from None
        # Frame threading would delay the output.
        self._codec_context.thread_count = 1
        self._converter = FrameConverter(is_thermal=camera == "thermal")
        self._camera = camera
        self._topic = topic
        self._is_reference = is_reference
        self._is_after_seek = is_after_seek
        self._has_key_frame = False
        self._has_warned = False
        self._packet_count = 0
        self._pending_packets: dict[int, tuple[int, str]] = {}
        """The stamp and the frame id of each packet that has not produced an image, by packet index."""

    def decode_message(self, message: Any, stamp_ns: int) -> list[CameraImage | SkippedFrames]:
        """Decode `message`, stamped `stamp_ns`. With B-frames, the returned images belong to earlier messages."""
        packet = self._av.Packet(bytes(message.data))
        packet.pts = self._packet_count
        self._pending_packets[packet.pts] = stamp_ns, getattr(message, "header", message).frame_id
        self._packet_count += 1
        # An empty packet would signal the end of the stream.
        return self._decode_packet(packet) if packet.size else []

    def flush(self) -> list[CameraImage | SkippedFrames]:
        """Return the images that are still buffered at the end of the topic."""
        return [*self._decode_packet(None), *self._skip_packets(list(self._pending_packets))]

    def _decode_packet(self, packet: Any) -> list[CameraImage | SkippedFrames]:
        items: list[CameraImage | SkippedFrames] = []
        pending = self._pending_packets
        with suppress(self._av.FFmpegError):
            for frame in self._codec_context.decode(packet):
                # Before the first key frame, some decoders output the residuals on a gray background.
                self._has_key_frame |= bool(frame.key_frame)
                if self._has_key_frame and frame.pts in pending:
                    stamp_ns, frame_id = pending.pop(frame.pts)
                    items += self._skip_packets([index for index in pending if pending[index][0] < stamp_ns])
                    pixels = self._converter.convert_frame(frame)
                    items.append(CameraImage(self._camera, stamp_ns, pixels, frame_id, self._topic))
                    self._is_after_seek = False
        return items

    def _skip_packets(self, indices: list[int]) -> list[SkippedFrames]:
        if indices and not self._is_after_seek and not self._has_warned:
            self._has_warned = True
            log.warning("%s has frames that cannot be decoded, such as any before its first key frame", self._topic)
        stamps_ns = sorted(self._pending_packets.pop(index)[0] for index in indices)
        return [SkippedFrames(1, stamp_ns) for stamp_ns in stamps_ns if self._is_reference]
