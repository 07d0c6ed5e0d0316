"""Pictures against OpenCV, and LogMel against kaldi-native-fbank."""

import cv2
import kaldi_native_fbank as kaldi
import numpy as np
import pytest

import neonrpc
from boxes import raw_head
from speech import vowels

here = neonrpc.local()


def distance(got, expected):
    assert got.shape == (1, *expected.shape)
    return np.abs(got[0].astype(int) - expected).max()


@pytest.mark.parametrize("order", ["RGB", "BGR"])
@pytest.mark.parametrize("format", ["NV12", "I420", "YUYV"])
def test_colours(random, format, order):
    frame = random.bytes(90, 134, 2) if format == "YUYV" else random.bytes(135, 134)
    expected = cv2.cvtColor(frame, getattr(cv2, f"COLOR_YUV2{order}_{format}"))
    assert distance(here.load(neonrpc.Decode(format, order=order))(frame), expected) <= 1


@pytest.mark.parametrize("sampling", ["411", "420", "422", "440", "444"])
def test_jpeg(random, sampling):
    factor = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling}")
    _, file = cv2.imencode(
        ".jpg", random.bytes(45, 70, 3), [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factor]
    )
    got = here.load(neonrpc.Decode("jpeg", order="BGR"))(file)
    assert distance(got, cv2.imdecode(file, cv2.IMREAD_COLOR)) <= 1


@pytest.mark.parametrize("size", [(720, 1280), (333, 200), (40, 31), (320, 448), (1, 900)])
def test_letterbox(random, size):
    x, scale = random.bytes(*size, 3), min(160 / size[0], 224 / size[1])
    height, width = (max(round(extent * scale), 1) for extent in size)
    top, left = (160 - height) // 2, (224 - width) // 2
    sides = top, 160 - height - top, left, 224 - width - left
    expected = cv2.copyMakeBorder(
        cv2.resize(x, (width, height)), *sides, cv2.BORDER_CONSTANT, value=(114,) * 3
    )
    assert distance(here.load(neonrpc.Letterbox((160, 224)))(x[None]), expected) <= 1


@pytest.mark.parametrize("head", ["yolov8", "yolov5", "yolox"])
def test_suppression(random, head):
    x, rows = raw_head(random, head, (256, 256), classes=4)
    boxes = np.hstack([rows[:, :2], rows[:, 2:4] - rows[:, :2]])
    kept = cv2.dnn.NMSBoxesBatched(boxes, rows[:, 4], rows[:, 5].astype(int), 0.3, 0.2)
    assert 100 < len(kept) < (rows[:, 4] > 0.3).sum()
    got = here.load(neonrpc.Detections(head, score=0.3, overlap=0.2, most=5000))(x)
    np.testing.assert_allclose(got, rows[kept], atol=1e-3)


@pytest.mark.parametrize(
    ("bins", "like", "rate"),
    [(80, "kaldi", 16000), (100, "kaldi16", 16000), (23, "kaldi", 8000), (64, "kaldi16", 44100)],
)
def test_log_mel(bins, like, rate):
    hop, options = rate // 100, kaldi.FbankOptions()
    x = np.int16(32767 * vowels(rate, 300 * hop).clip(-1, 1))
    options.frame_opts.dither, options.frame_opts.samp_freq = 0, rate
    options.mel_opts.num_bins = bins
    bank = kaldi.OnlineFbank(options)
    bank.accept_waveform(
        rate, np.pad(x, (rate // 40 - hop, 0)) / (1 if like == "kaldi16" else 32768)
    )
    expected = [bank.get_frame(index) for index in range(bank.num_frames_ready)]
    got, _ = here.load(neonrpc.LogMel(bins, like=like, rate=rate))(x)
    np.testing.assert_allclose(got, expected, rtol=0, atol=5e-3)
