import os

import cv2
import numpy as np
import pytest
from skimage import data

from bapps.photos.video import measure_video, read_trio, why_no_motion


def pan(photo, steps, speed=2):
    return [photo[50:178, 40 + speed * step : 200 + speed * step] for step in steps]


def write_video(path, frames, codec="mp4v"):
    size = frames[0].shape[1::-1]
    writer = cv2.VideoWriter(os.fsencode(path), cv2.VideoWriter.fourcc(*codec), 25, size)
    for frame in frames:
        writer.write(np.ascontiguousarray(frame[..., ::-1]))
    writer.release()
    return path


@pytest.mark.parametrize("codec", ["mp4v", "MJPG"])
def test_only_frames_within_steady_motion_can_be_interpolated(tmp_path, codec):
    black = [np.zeros((128, 160, 3), np.uint8)]
    # Frames 5 to 13 are alike, and include a key frame. Frame 17 begins another shot.
    first = pan(data.astronaut(), [0, 1, 2, 3, *[4] * 9, 5, 6, 7])
    frames = black + first + pan(data.coffee(), range(4))
    path = write_video(tmp_path / "clip.avi", frames, codec)
    reasons = {at: why_no_motion(read_trio(path, at)) for at in range(1, len(frames) - 1)}
    assert [at for at, reason in reasons.items() if reason is None] == [2, 3, 4, 14, 15, 18, 19]
    assert all("cut" in reasons[at] for at in (1, 16, 17))
    assert all("repeated" in reasons[at] for at in range(6, 13))


def test_a_quick_pan_and_a_small_ball_are_motion():
    assert why_no_motion(pan(data.astronaut(), range(3), speed=8)) is None
    balls = [
        cv2.circle(data.coffee().copy(), (90 + 5 * at, 60), 6, (0, 255, 0), -1) for at in range(3)
    ]
    assert why_no_motion(balls) is None


def test_a_name_that_is_not_utf8(tmp_path):
    path = write_video(tmp_path / os.fsdecode(b"caf\xe9.avi"), pan(data.coffee(), range(5)))
    assert measure_video(path) == (5, (160, 128))
