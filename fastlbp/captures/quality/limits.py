"""Every limit by which a capture is judged, with its reason.

Most limits are ratios to the image's own skin, so that they hold on any sensor. The figures for real captures come from
ten sensors, visible and infrared. These terms are used:

- A cell is 4×4 pixels of an ROI of 128×128. Its level is its mean grey level, its step is the largest difference
  between neighbouring pixels, and its energy is the root mean square response of six Gabor filters.
- The slope of an image is the power of its long waves (20 to 45 pixels) divided by that of its short ones (under 13).
  Its contrast is the amplitude of the long waves divided by its level. Palms have over 5 and over 0.017.
- The grain is the sensor's noise in grey levels. A tie is a pixel that equals the next one.
"""

from typing import NamedTuple


class Limits(NamedTuple):
    # An empty frame.
    noise_slope: float = 1.6  # white noise has 1
    noise_evenness: float = 3  # the steps' 90th percentile divided by their 30th; a noisy cover on skin has more
    shade_contrast: float = 0.007  # smooth shading has less, even when it is rounded to whole grey levels
    noisy_shade: tuple[float, float] = (0.015, 3.5)  # the highest contrast and slope of shading with noise
    compressed_shade: tuple[float, float] = (0.022, 9)  # the same after compression, which leaves blocks
    compressed_grain: float = 0.4  # an image with less grain has been compressed

    # A whole hand.
    hand_contrast: float = 1.7  # the ratio of the hand's level to the background's, or the reverse
    hand_share: tuple[float, float] = (0.04, 0.8)  # the share of the frame that the hand covers
    background_spread: float = 0.13  # its median deviation, as a share of the step to the hand; shaded skin has more
    background_detail: float = 0.7  # as a share of the hand's detail; the skin around a bright cover has more
    hand_border: float = 0.5  # the share of the frame's border that the wrist and some fingers may cover
    least_palm: float = 0.25  # the palm's radius, divided by the root of the hand's area; a bar or a line is thinner
    finger_gap: float = 0.18  # the depth of a gap, in the same unit; a cover seldom makes two gaps so deep
    fist_contrast: float = 3  # a hand with no gaps is recognised only on a dark background
    fist_share: float = 0.63  # the share of the frame that a fist covers; skin behind a round window covers more
    fist_border: float = 0.27  # the share of the border that it covers, where only the wrist reaches
    fist_solidity: float = 0.76  # the share of its convex hull that it fills; a cover cuts a deeper notch
    fist_squareness: float = 0.9  # the share of the rectangle around it; skin inside a frame fills all of it

    # A plain cover.
    dark: float = 0.3  # as a share of the skin's level; lines and veins are brighter, or else too thin to count
    clipped: float = 252  # above this level, the sensor shows nothing
    flat: float = 0.2  # as a share of the skin's step; even blurred skin keeps the sensor's grain
    edge: float = 6  # times the skin's step; a line of the hand is softer
    least_edge: float = 20  # grey levels, for a sensor whose steps are nearly all 0 or 1
    fewest_edge_cells: int = 16  # this is half a side; a crease can be as sharp, but not for so long
    most_background: float = 0.2  # as a share of the cells; a smaller shadow at the border is the hand's own outline
    least_smoothed: float = 0.05  # as a share of the cells; the edge of a smaller cover disturbs few others

    # Other marks, which show in the energy.
    frequency: float = 0.085  # in cycles per pixel. These are the filters of `elastic`.
    sigma: float = 6
    mark: float = 4.6  # times the median energy; only the deepest creases reach it
    mark_contrast: float = 0.0225  # times the skin's level; a crease does not darken the skin so much
    strong_skin: float = 0.006  # median energy divided by level; more means stretched contrast, and so deeper creases
    strong_mark: float = 8  # times the median energy; such a mark counts at any contrast
    fewest_mark_cells: int = 3
    mark_flank: float = 2.4  # times the median energy; a mark's response spreads as far as a filter reaches
    faint: float = 0.15  # times the median energy; skin is that faint only in single cells
    certain: float = 1.2  # a mark must be this much stronger to be filled, since a fill changes all its distances
    least_masked: float = 0.06  # as a share of the cells; a smaller flaw cannot make strangers match
    most_masked: float = 0.7  # with less skin, images of the same hand no longer match

    # The texture of the remaining skin.
    usual_redundancy: float = 6.8  # palms of every sensor have a median of 6.1 to 6.7, and nearly all are under 7.5
    most_redundancy: float = 1.2  # times the usual one; blur and stripes raise it
    blurred_slope: float = 44  # blur takes the short waves away, and stripes do not
    vein_contrast: float = 0.0034  # energy divided by level; veins are as smooth as a blurred palm, but stronger
    least_variation: float = 0.375  # the energy's deviation divided by its mean; a texture with no lines has 0.36
    most_tone: float = 0.19  # 1 / √(the number of waves that a filter sees); palms have 0.12, and veins 0.14
    least_slope: float = 6.5  # rings and gratings have less
    most_falloff: float = 1.6  # the ratios of the level's 30th, 60th and 90th percentiles; real ones are under 1.45
    most_noise: float = 0.017  # grain divided by level, times the share of the short waves that the grain explains
    most_ties: float = 0.5  # as a share of the pixels; real captures have under 0.4, and all ties get the same code
    pixelated_ties: float = 0.85  # so many ties mean enlarged pixels, if there are steps between them
    pixelated_step: float = 8  # grey levels; a dark image has as many ties, but smaller steps
    dim_level: float = 50  # below this level, the ties come from a lack of light


LIMITS = {
    "palm": Limits(),
    # Dorsal veins are wider, smoother and far stronger than palm lines, so a cover stands out less, and noise more.
    "vein": Limits(
        frequency=0.065,
        sigma=9,
        usual_redundancy=12.8,
        most_redundancy=1.24,
        edge=5,
        mark=4.3,
        strong_skin=0.015,
        most_noise=0.012,  # real veins have under 0.008
    ),
}
