"""From a capture to the pixels that a method scores: decoding, the ROI, and the judgement of its quality."""

PRESETS = ("palm", "vein")
ROI_MODES = ("none", "palm", "photo", "centroid")


def usual_preset(roi: str | None) -> str:
    """Give the preset for images that do not come from a known database."""
    return "vein" if roi == "centroid" else "palm"
