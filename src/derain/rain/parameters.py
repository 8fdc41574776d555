"""Rain parameters: immutable data that determines every pixel of a rendering."""

from dataclasses import dataclass

TEXTURE_SIZE = 256  # the period of every tileable texture, in pixels


@dataclass(frozen=True, kw_only=True)
class Streaks:
    """A tileable texture of vertical streaks. `length` and `width` are medians, in pixels."""

    length: float
    width: float
    coverage: float  # total streak area / texture area; above 1, most streaks overlap
    size_sigma: float  # standard deviation of log length and log width between streaks
    brightness_sigma: float  # standard deviation of log brightness between streaks
    taper: float  # 0: blunt ends; 1: fades from the center
    flicker: float = 0  # amplitude of the brightness oscillation along a streak
    gain: float  # applied before clipping at 1, so a high gain gives flat tops
    seed: int
    roughness: float = 0.0  # amplitude of the brightness noise along a streak
    highlights: int = 0  # specular highlights per streak
    in_focus: bool = False  # a sharp-edged cross section instead of a Gaussian one
    chain_length: int = 1  # streaks per vertical line, as when water drips from one point


@dataclass(frozen=True)
class Layer:
    """A streak texture and its placement on the image."""

    streaks: Streaks
    angle: float  # degrees from vertical
    brightness: float
    scale: float = 1.0
    stretch: float = 1.0  # additional scale along the streaks
    bend: float = 0.0  # amplitude of the lateral displacement, in pixels
    patchiness: float = 0.0  # 0: uniform brightness; 1: some regions fade to zero
    veil: float = 0.0  # the fraction of the mean brightness that stays in the target as haze
    offset: tuple[float, float] = (0.0, 0.0)


@dataclass(frozen=True, kw_only=True)
class NearStreaks:
    """Streaks close to the lens, too varied to tile. `length` and `width` are medians, in pixels."""

    length: float
    width: float
    coverage: float  # total streak area / image area
    opacity: float  # the median at a streak's center
    angle: float  # degrees from vertical
    angle_spread: float  # its standard deviation between streaks
    roughness: float  # amplitude of the width and brightness noise along a streak
    curvature: float  # standard deviation of the path's quadratic coefficient, in 1 / pixels
    wobble: float  # amplitude of the lateral oscillation, relative to the width
    defocus: float  # the fraction of streaks with a Gaussian cross section instead of sharp edges
    max_blur: float  # the largest factor by which defocus widens a streak
    rim_probability: float  # the fraction of sharp streaks whose edges are brighter than their center
    chain_length: int  # streaks per line, as when water drips from one point
    seed: int


@dataclass(frozen=True)
class Camera:
    """The camera pipeline. It is applied after the rain, to both the rainy image and the target."""

    sharpen: float = 0.0  # unsharp-mask amount; a negative value blurs
    noise: float = 0.0  # standard deviation of the monochrome Gaussian noise
    jpeg_quality: int | None = None
    seed: int = 0
    upscale_factor: float = 1.0  # the image is downsampled by this factor, then upsampled again
    video_step: float | None = None  # a video codec's quantization step in 8-bit units; replaces JPEG
    halos: float = 0.0  # amount of wide-radius luma sharpening, which gives streaks a dark outline


@dataclass(frozen=True)
class Drops:
    """Raindrops on glass in front of the lens. Sizes are fractions of the image's short side."""

    radius: float
    coverage: float  # total drop area / image area
    defocus: float  # radius of the circle of confusion
    view: float  # field of view of the inverted scene inside a drop
    sky: float  # brightness of the sky, which a drop refracts into its lower part
    glints: float  # the fraction of drops with a specular highlight
    seed: int
    glare: tuple[float, float, float] = (0.5, 0.5, 0.5)  # median linear RGB of a highlight after defocus
    blades: int = 0  # aperture blades, which shape the highlights; 0 for a circular aperture
    mist: float = 0.0  # coverage of much smaller droplets
    trickles: float = 0.0  # coverage of vertically elongated drops
    toe: float = 0.0  # toe of the camera's tone curve, which clips faint light to black


@dataclass(frozen=True)
class Veil:
    """The haze of distant rain, in the atmospheric scattering model."""

    transmission: float
    airlight: float  # relative to the scene's mean brightness
    warmth: float  # red gain and blue attenuation of the airlight
    slope: float  # transmission at the bottom minus that at the top, which is usually farther away


@dataclass(frozen=True)
class Ripples:
    """A tileable texture for wet ground. `swell` to `crowns` are amplitudes relative to the ripples'."""

    size: float  # a ripple's half-width, in pixels
    aspect_ratio: float  # width / height
    coverage: float  # above 0.3, ripples merge into a noise-like texture
    sign_bias: float  # -1: every ripple is dark; 1: every ripple is bright
    swell: float  # waves of lower frequency
    pits: float  # circular dents and bubbles
    rings: float
    crowns: float  # splash crowns
    seed: int


@dataclass(frozen=True)
class Ground:
    """Wet ground, composited over the bottom of the scene. It stays in the target."""

    edge: float  # its top edge, as a fraction of the height from the top
    edge_slope: float
    edge_noise: float
    color: tuple[float, float, float]
    gloss: float  # blend weight of the scene's reflection
    reflection_blur: float  # width of the reflection's finest detail, in pixels
    texture_contrast: float
    ripples: Ripples
    ripple_amplitude: float
    perspective: float  # ripple size at the bottom of the image / ripple size at the top
    offset: tuple[float, float]
    streak_attenuation: float  # the ground is near, so less rain lies between it and the camera
    seed: int
    splash_fraction: float = 0.0  # the fraction of faint ripples' amplitude that the target omits


@dataclass(frozen=True)
class Storm:
    """All rain parameters for one image. The default renders no rain."""

    layers: tuple[Layer, ...] = ()
    colour: tuple[float, float, float] = (1.0, 1.0, 1.0)
    opacity: float = 0.0  # 0: streaks are additive; 1: they are alpha-blended with `colour`
    lamplight: float = 0.0  # how much the scene's local brightness modulates the streaks, from 0 to 1
    camera: Camera | None = None
    veil: Veil | None = None
    drops: Drops | None = None
    ground: Ground | None = None
    near_streaks: NearStreaks | None = None

    @property
    def has_streaks(self) -> bool:
        return bool(self.layers or self.near_streaks)
