"""Deaths from long-term exposure to PM2.5."""

from typing import Any

import numpy as np

# GEMM for non-communicable diseases and lower respiratory infections, age 25 and over.
THETA, THETA_ERROR = 0.1430, 0.01807
_ALPHA, _MU, _NU, _HARMLESS = 1.6, 15.5, 36.8, 2.4
# The study's own count of those deaths in China, over its whole population.
CHINA_DEATH_RATE = 8_281_405.52 / 1_383_471_404


def gemm_deaths(pm25: Any, baseline_deaths: Any, *, theta: float = THETA) -> Any:
    """Deaths a year that an annual mean PM2.5 (µg/m³) causes, for numbers or arrays.

    With z = max(0, PM2.5 − 2.4), ln HR = θ ln(1 + z/α) / (1 + exp((μ − z)/ν)), and deaths are
    baseline × (1 − 1/HR) (Burnett et al., PNAS 115, 9592, 2018). The study's interval is
    θ ± 2 THETA_ERROR. Its case of China:

    >>> round(gemm_deaths(58, 8_281_405.52))
    2633489
    """
    if np.any(np.less(pm25, 0)) or np.any(np.less(baseline_deaths, 0)):
        raise ValueError("PM2.5 and the baseline deaths must be 0 or more.")
    z = np.maximum(np.subtract(pm25, _HARMLESS), 0)
    log_hazard = theta * np.log1p(z / _ALPHA) / (1 + np.exp((_MU - z) / _NU))
    return np.multiply(baseline_deaths, -np.expm1(-log_hazard))
