"""Every limit by which a capture is judged, with its reason.

Most are ratios to the image's own skin, so that they hold on any sensor. A cell is 4×4 pixels of an ROI of 128×128.
The figures for real captures come from ten sensors, visible and infrared.
"""

from typing import NamedTuple


class Limits(NamedTuple):
    # An empty frame. The slope is the power of long waves (20 to 45 pixels) over that of short ones (under 13), and the
    # contrast is the amplitude of the long waves over the level. Palms have a slope over 5 and a contrast over 0.017.
    noise_slope: float = 1.6  # white noise has 1
    noise_evenness: float = 3  # the 90th percentile of its steps over the 30th; a noisy cover on skin has more
    shade_contrast: float = 0.007  # a smooth shade has less, even when it is rounded to whole grey levels
    noisy_shade: tuple[float, float] = (0.015, 3.5)  # the most contrast and slope of a shade with noise
    compressed_shade: tuple[float, float] = (0.022, 9)  # the same after compression, which leaves blocks
    compressed_grain: float = 0.4  # grey levels; compression takes the grain away

    # A whole hand.
    hand_contrast: float = 1.7  # the level of the hand over that of the ground, or the reverse
    hand_share: tuple[float, float] = (0.04, 0.8)  # of the frame
    ground_spread: float = 0.13  # its median deviation, over the contrast; a shaded part of a palm varies more
    ground_detail: float = 0.7  # over the hand's; the skin around a bright cover has more
    hand_border: float = 0.5  # of the frame's border; the wrist and some fingers may reach it
    least_palm: float = 0.25  # its radius, over the root of the hand's area; a bar or a line is thinner
    finger_gap: float = 0.18  # the depth of a gap, in the same unit; a cover seldom cuts two so deep
    fist_contrast: float = 3  # a hand with no gaps is known only on a dark ground
    fist_share: float = 0.63  # of the frame; a round window leaves more
    fist_border: float = 0.27  # of the border; only the wrist reaches it
    fist_solidity: float = 0.76  # of its convex hull; a cover cuts a deeper notch
    fist_squareness: float = 0.9  # of the rectangle around it; a frame leaves a full one

    # A plain cover.
    dark: float = 0.3  # of the skin's level; lines and veins are brighter, or else too thin to count
    clipped: float = 252  # a cell's mean grey level, past which the sensor shows nothing
    flat: float = 0.2  # of the skin's step between pixels; even blurred skin keeps the sensor's grain
    edge: float = 6  # times the skin's step; a line of the hand is softer
    least_edge: float = 20  # grey levels, for a sensor whose steps are nearly all 0 or 1
    fewest_edge_cells: int = 16  # half a side; a crease can be as sharp, but not for so long
    most_ground: float = 0.2  # of the cells: a dark part that fades in from the border is the hand's own outline
    least_smoothed: float = 0.05  # of the cells; the edge of a smaller cover disturbs few others

    # Other marks show in the energy of a cell, which is the root mean square response of six Gabor filters.
    frequency: float = 0.085  # in cycles a pixel. These are the filters of `elastic`.
    sigma: float = 6
    loud: float = 4.6  # times the median energy; only the deepest creases reach it
    loud_contrast: float = 0.0225  # of the skin's level; a crease does not darken the skin so much
    strong_skin: float = 0.006  # the median over the level; past it the contrast was stretched, which deepens creases
    very_loud: float = 8  # times the median; this counts at any contrast
    fewest_loud_cells: int = 3
    loud_flank: float = 2.4  # times the median; a mark's response spreads as far as a filter reaches
    faint: float = 0.15  # times the median; skin is that faint only in single cells
    certain: float = 1.2  # times as loud; a fill changes every distance of its image, so a deep crease must not get one
    least_masked: float = 0.06  # of the cells; strangers cannot match through less
    most_masked: float = 0.7  # with less skin, mates no longer match

    # The texture of what is left.
    usual_redundancy: float = 6.8  # palms of every sensor have a median of 6.1 to 6.7, and nearly all under 7.5
    most_redundancy: float = 1.2  # times that; blur and stripes raise it
    blurred_slope: float = 44  # blur takes the short waves away, and stripes do not
    vein_contrast: float = 0.0034  # energy over level; dorsal veins are as smooth as a blurred palm, but stronger
    least_variation: float = 0.375  # the energy's deviation over its mean; lines stand out, and a mere texture has 0.36
    most_tone: float = 0.19  # 1 / √(the number of waves that a filter sees); palms have 0.12, and veins 0.14
    least_slope: float = 6.5  # rings and gratings have less
    most_falloff: float = 1.6  # the ratio of the level's 30th, 60th and 90th percentiles; real captures have under 1.45
    most_noise: float = 0.017  # grain over level, times the share of the short waves that such grain would explain
    most_ties: float = 0.5  # of the pixels equal the next; real captures have under 0.4, and ties get one code
    pixelated_ties: float = 0.85  # so many ties are large pixels, if there are steps between them
    pixelated_step: float = 8  # grey levels; a dark image has as many ties, but smaller steps
    dim_level: float = 50  # under this grey level, ties are due to the lack of light


LIMITS = {
    "palm": Limits(),
    # Dorsal veins are wider, smoother and far stronger than palm lines, so a cover stands out less, and noise more.
    "vein": Limits(
        frequency=0.065,
        sigma=9,
        usual_redundancy=12.8,
        most_redundancy=1.24,
        edge=5,
        loud=4.3,
        strong_skin=0.015,
        most_noise=0.012,  # real veins have under 0.008
    ),
}
