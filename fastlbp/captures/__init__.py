"""From a capture to the pixels that a method scores: decoding, the ROI, and the judgement of its quality."""

PRESETS = ("palm", "vein")
ROI_MODES = ("none", "palm", "centroid")
