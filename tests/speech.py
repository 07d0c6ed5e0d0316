"""A sound that a voice detector takes for speech, so that no recording need be kept."""

import numpy as np

FORMANTS = [(730, 1090, 2440), (270, 2290, 3010), (570, 840, 2410), (530, 1840, 2480)]


def vowels(rate, count):
    """Two seconds of syllables, then two of faint noise, and so on."""
    time = np.arange(count) / rate
    pitch = 120 + 25 * np.sin(2 * np.pi * 0.9 * time) + 6 * np.sin(2 * np.pi * 5 * time)
    phase, syllable = 2 * np.pi * np.cumsum(pitch) / rate, time * 4
    formants = [
        np.interp(syllable % 4, range(5), [*track, track[0]]) for track in np.transpose(FORMANTS)
    ]
    voice = sum(
        np.sin(k * phase) / k * sum(1 / (1 + ((k * pitch - f) / 90) ** 2) for f in formants)
        for k in range(1, 26)
    )
    loudness = abs(np.sin(np.pi * syllable)) ** 0.7 * (time % 4 < 2)
    return np.float32(0.4 * voice * loudness + np.random.default_rng(0).normal(0, 0.002, count))
