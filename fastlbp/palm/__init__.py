"""From a picture of a whole hand to its palm's region of interest."""

from fastlbp.palm.drawing import stages, with_square
from fastlbp.palm.frames import PalmRois, palm_roi
from fastlbp.palm.landmarks_file import read_landmarks
from fastlbp.palm.locating import Located, locate
from fastlbp.palm.square import cut

__all__ = ["Located", "PalmRois", "cut", "locate", "palm_roi", "read_landmarks", "stages", "with_square"]
