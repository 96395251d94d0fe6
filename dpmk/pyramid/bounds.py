"""The paper's analysis: how far projection can distort a match, and the k that errs least.

A projected pair's L1 distance is its L2 distance times Z(k), the sum of k values |N(0, 1)|.
The tails of Z(k) come from convolution, since sampling is too noisy to tell neighbouring k apart.
"""

import math
import numbers
from functools import lru_cache
from itertools import count, pairwise

import numpy as np
from scipy import fft, special

from dpmk.checks import whole_number
from dpmk.errors import InputError
from dpmk.pyramid.grids.uniform import MAX_COMPONENTS

LEAST_RISK = 1e-6
LEAST_TAIL = 1e-12  # below it, the rounding of a Fourier transform shows
_LEAST_STEPS = 4096
_STEPS_PER_UNIT = 16


def distortion_bound(n_components: int, set_size: int, risk: float = 0.01) -> float:
    """The paper's wu / wl, the spread of a feature's projected distance to its nearest match.

    It holds with confidence 1 - 2 * risk, for sets of up to `set_size` features of any dimension.

    >>> round(distortion_bound(30, 256), 1)
    2.6
    """
    k = whole_number(n_components, "The number of components", 1, MAX_COMPONENTS)
    size = whole_number(set_size, "The size of a set", 1)
    if not isinstance(risk, numbers.Real) or not LEAST_RISK <= float(risk) < 0.5:
        raise InputError(f"The risk must be at least {LEAST_RISK} and under 0.5, not {risk!r}.")
    if (tail := float(risk) / size) < LEAST_TAIL:
        raise InputError(f"The risk over the set's size must be at least {LEAST_TAIL}, not {tail}.")
    return quantile_of_z(k, 1 - float(risk)) / quantile_of_z(k, tail)


def best_n_components(set_size: int, risk: float = 0.01) -> int:
    """The k that minimises k * wu / wl, which bounds the kernel's whole error (the paper's Eq. 10).

    The pyramid errs far less than its bound, so in practice a larger k, such as 30, does better.

    >>> best_n_components(50)
    10
    """
    errors = (k * distortion_bound(k, set_size, risk) for k in count(1))
    # The error falls, and then rises for good.
    return next(k for k, (error, later) in enumerate(pairwise(errors), 1) if error <= later)


@lru_cache(maxsize=1024)
def quantile_of_z(k: int, probability: float) -> float:
    """Z(k) is below this with the given probability."""
    span = k * math.sqrt(2 / math.pi) + 6 * math.sqrt(k)
    while True:
        places, below = _distribution(k, span)
        past = int(np.argmax(below >= probability))
        if past > len(places) // 4:
            around = slice(past - 1, past + 1)
            return float(np.interp(probability, below[around], places[around]))
        span = 2 * places[past + 1]  # too few steps lie below the quantile: look closer


def _distribution(k: int, span: float) -> tuple[np.ndarray, np.ndarray]:
    """Places up to `span`, and the chance that Z(k) is below each. Larger terms play no part."""
    n_steps = max(_LEAST_STEPS, math.ceil(span * _STEPS_PER_UNIT))
    places = (np.arange(n_steps) + 0.5) * (span / n_steps)
    term = np.diff(special.erf(places / math.sqrt(2)), prepend=0)  # each rounded to a whole step
    total = term
    for bit in f"{k:b}"[1:]:
        total = _add(total, total)
        if bit == "1":
            total = _add(total, term)
    return places, np.cumsum(total)


def _add(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The distribution of a sum, on the same steps."""
    length = fft.next_fast_len(2 * len(one), real=True)
    return fft.irfft(fft.rfft(one, length) * fft.rfft(other, length), length)[: len(one)]
