# Conversion between RGB and HSV. All channels are from 0 to 1.

from libc.math cimport fabsf

from evidence.vectors cimport ONE, TWO, ZERO, clip_above, clip_below


cdef inline void convert_to_rgb(const float* hsv, float* rgb) noexcept nogil:
    cdef float sector = <float>6 * hsv[0]
    cdef float[3] pure = [
        fabsf(sector - <float>3) - ONE, TWO - fabsf(sector - TWO), TWO - fabsf(sector - <float>4)
    ]
    cdef int i
    for i in range(3):
        rgb[i] = hsv[2] * (ONE - hsv[1] * (ONE - clip_above(clip_below(pure[i], ZERO), ONE)))


cdef inline void convert_to_hsv(const float* rgb, float* hsv) noexcept nogil:
    cdef float value = clip_below(clip_below(rgb[0], rgb[1]), rgb[2])
    cdef float chroma = value - clip_above(clip_above(rgb[0], rgb[1]), rgb[2])
    cdef float difference = rgb[0] - rgb[1], sector = 4
    if value == rgb[0]:
        difference = rgb[1] - rgb[2]
        sector = 6 if difference < ZERO else 0
    elif value == rgb[1]:
        difference = rgb[2] - rgb[0]
        sector = 2
    hsv[0] = (sector + difference / clip_below(chroma, <float>1e-6)) * <float>(1.0 / 6)
    hsv[1] = chroma / clip_below(value, <float>1e-6)
    hsv[2] = value
