# The light under which a hypothesis sees its model: a gain for each RGB channel, relative to the
# light during learning. Scalar Kalman filters estimate it from the samples.

from libc.string cimport memcpy

from evidence.colours cimport convert_to_hsv, convert_to_rgb
from evidence.surfaces cimport COLOUR, COLOUR_VARIANCE, FIELD_COUNT, Noise, compute_feature_cost
from evidence.vectors cimport HALF, ONE, TWO, ZERO, clip_above, clip_below

cdef extern from *:
    const float SHADING_VARIANCE "0.01f"  # of the relative brightness, from sample to sample
    const float MAX_HUE_RESIDUAL "0.25f"
    const float MAX_LIGHT_UPDATE_COST "5.0f"  # a costlier sample is an outlier


cdef struct Light:  # all zeros is the prior
    float brightness  # the common gain, minus 1
    float[3] cast  # each channel's own gain, minus 1
    float brightness_information, cast_information  # the inverse variances that samples added


cdef inline bint estimates_light(const Noise* noise) noexcept nogil:
    return noise.brightness_variance + noise.cast_variance > ZERO


cdef inline float _clip_gain(float gain_offset, float limit) noexcept nogil:
    return clip_below(clip_above(gain_offset, limit - ONE), ONE / limit - ONE)


cdef inline float score_and_update_light(
    Light* light, const Noise* noise, const float* sample, const float* point, bint can_update,
    float* hue_residual
) noexcept nogil:
    """Return the feature cost of `sample` at `point` under `light`, then refine `light`.

    `hue_residual` receives the signed error of hue, weighted to 0 where the model's hue is vague.
    """
    cdef float[FIELD_COUNT] lit_point
    cdef float[3] rgb, target_hsv, target
    cdef Noise posterior = noise[0]
    cdef float share
    cdef int i
    if not (sample[COLOUR + 2] >= -ONE and point[COLOUR + 2] >= ZERO):  # no colour
        return compute_feature_cost(noise, sample, point, 0, 1)
    memcpy(lit_point, point, sizeof(lit_point))
    convert_to_rgb(point + COLOUR, rgb)
    for i in range(3):
        rgb[i] = clip_above(rgb[i] * (ONE + light.brightness) * (ONE + light.cast[i]), ONE)
    convert_to_hsv(rgb, &lit_point[COLOUR])
    cdef float brightness_variance = noise.brightness_variance / (
        ONE + noise.brightness_variance * light.brightness_information
    )
    cdef float cast_variance = noise.cast_variance / (
        ONE + noise.cast_variance * light.cast_information
    )
    posterior.brightness_variance = brightness_variance + SHADING_VARIANCE
    posterior.cast_variance = cast_variance
    cdef float cost = compute_feature_cost(&posterior, sample, lit_point, 0, 1)
    if not can_update:
        return cost
    cdef float variance = noise.colour * noise.colour + point[COLOUR_VARIANCE]
    cdef float value = lit_point[COLOUR + 2], saturation = lit_point[COLOUR + 1]
    cdef float hue_error = sample[COLOUR] - lit_point[COLOUR]
    hue_error -= <int>(hue_error + <float>1.5) - 1
    cdef float colourfulness = clip_above(saturation, TWO * value * saturation)
    hue_residual[0] = (
        clip_below(clip_above(hue_error, MAX_HUE_RESIDUAL), -MAX_HUE_RESIDUAL)
        * clip_above(clip_below(<float>3 * colourfulness - HALF, ZERO), ONE)
        * noise.colour * noise.colour / variance
    )
    if cost > MAX_LIGHT_UPDATE_COST:
        return cost

    cdef float value_variance = variance + SHADING_VARIANCE * value * value
    cdef float step = (sample[COLOUR + 2] - value) * brightness_variance * value / (
        value_variance + brightness_variance * value * value
    )
    light.brightness = _clip_gain(light.brightness + step * (ONE + light.brightness), 4)
    light.brightness_information += value * value / value_variance

    # A cast hardly changes a saturated hue, so most of that hue's error is attributed to noise.
    target_hsv[0] = sample[COLOUR] - hue_error * clip_above(<float>1.6 * saturation, <float>0.8)
    target_hsv[0] -= <int>(target_hsv[0] + ONE) - 1
    target_hsv[1] = sample[COLOUR + 1]
    target_hsv[2] = ONE
    convert_to_rgb(target_hsv, target)
    for i in range(3):
        share = rgb[i] / clip_below(value, <float>1e-3)
        step = (target[i] - share) * cast_variance * share / (
            variance + cast_variance * share * share
        )
        light.cast[i] = _clip_gain(light.cast[i] + step * (ONE + light.cast[i]), 1.45)
    light.cast_information += <float>0.25 * (ONE - HALF * saturation) / variance
    return cost
